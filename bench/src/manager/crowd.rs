//! Clients that connect and then say nothing. Each crowd has a process, and so a descriptor limit,
//! of its own.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Job;
use super::wire::{self, Client};
use crate::child::Dialogue;
use crate::{Role, turn};

/// A process that holds many connections.
#[derive(Serialize, Deserialize)]
pub struct Crowd {
    socket: String,
    count: u64,
}

impl Crowd {
    /// Returns once the server has accepted them all.
    pub fn gather(socket: &str, count: u64) -> Result<Dialogue> {
        let crowd = Self { socket: socket.to_owned(), count };
        Ok(turn::start_team([Role::Manager(Job::Crowd(crowd))])?.remove(0))
    }

    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        let clients: Result<Vec<_>> =
            (0..self.count).map(|_| Client::connect(&self.socket)).collect();
        let mut clients =
            clients.context("cannot make the crowd; lower --idle-clients or raise `ulimit -Hn`")?;
        // Connections are accepted in order, so an answer on the last vouches for all.
        clients.last_mut().context("the crowd is empty")?.exchange(&[wire::register_new()])?;
        turn::serve(|_| Ok(()))
    }
}
