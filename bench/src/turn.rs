//! A contestant's turn, as the harness orders it and as its processes take it.

use std::io;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Role;
use crate::child::{Dialogue, answer};

/// How long past its turn a process may stay silent.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The order to take a turn.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Turn {
    pub warm_up: Duration,
    pub measured: Duration,
}

impl Turn {
    /// The turn of this round. The first warm-up also faults memory in. Later ones refill the
    /// caches after the others' turns.
    pub fn new(round: u64, measured: Duration) -> Self {
        Self { warm_up: if round == 0 { measured * 3 } else { measured / 4 }, measured }
    }

    /// Has a team take the turn, and returns each member's outcome.
    pub fn give<T: DeserializeOwned>(self, team: &mut [Dialogue]) -> Result<Vec<T>> {
        team.iter_mut().try_for_each(|member| member.tell(&self))?;
        Dialogue::hear_all(team, self.warm_up + self.measured + PATIENCE)
    }
}

/// Starts a process for each role, and waits until all are ready.
pub fn start_team(roles: impl IntoIterator<Item = Role>) -> Result<Vec<Dialogue>> {
    let team: Result<Vec<_>> = roles.into_iter().map(|role| Dialogue::start(&role)).collect();
    let mut team = team?;
    Dialogue::hear_all::<()>(&mut team, PATIENCE)?;
    Ok(team)
}

/// A member's side: says that it is ready, then answers each turn with its outcome.
pub fn serve<T: Serialize>(mut take: impl FnMut(Turn) -> Result<T>) -> Result<()> {
    answer(&())?;
    io::stdin().lines().try_for_each(|line| answer(&take(serde_json::from_str(&line?)?)?))
}

/// One stretch of work, which all of a team's workers start together.
#[derive(Clone, Copy)]
pub struct Pass {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Pass {
    /// A pass whose senders stop after `length`.
    pub fn new(start_ns: u64, length: Duration) -> Self {
        Self { start_ns, end_ns: start_ns + length.as_nanos() as u64 }
    }
}
