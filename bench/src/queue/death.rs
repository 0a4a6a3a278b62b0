//! Times how long the death of a holder keeps the others waiting.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use corelane::queue::{Capacity, Queue};
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use crate::child::{Dialogue, answer};
use crate::clock::now_ns;
use crate::statistics::{self, Latency};
use crate::{Role, pattern};

const LEN: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);
/// A victim holds on for a random time up to this, so that deaths fall anywhere between the
/// survivor's checks.
const MAX_HOLD_US: u64 = 25_000;

/// From just before `SIGKILL` until a waiting receiver has the message that the victim held up.
#[derive(Serialize)]
pub struct Recovery {
    /// The victim had a draft open, with the message queued behind it.
    pub sender_ns: Latency,
    /// The victim held the message itself.
    pub receiver_ns: Latency,
}

/// A process that takes hold of part of a queue, and kills itself.
#[derive(Serialize, Deserialize)]
pub struct Victim {
    queue: String,
    sends: bool,
}

impl Victim {
    /// Says when it has a hold, then says the time of its death.
    pub fn run(self) -> Result<()> {
        let queue = Queue::attach(&self.queue.parse()?)?;
        let die = || {
            answer(&())?;
            thread::sleep(Duration::from_micros(fastrand::u64(..MAX_HOLD_US)));
            answer(&now_ns())?;
            Ok(kill_process(getpid(), Signal::KILL)?)
        };
        if self.sends {
            let mut sender = queue.sender()?;
            let _draft = sender.reserve(LEN)?;
            die()
        } else {
            let receiver = queue.receiver()?;
            let _message = receiver.recv()?;
            die()
        }
    }
}

/// Has `deaths` senders die, and as many receivers.
pub fn measure(capacity: Capacity, deaths: u64) -> Result<Recovery> {
    Ok(Recovery {
        sender_ns: survive(capacity, deaths, true)?,
        receiver_ns: survive(capacity, deaths, false)?,
    })
}

fn survive(capacity: Capacity, deaths: u64, victim_sends: bool) -> Result<Latency> {
    let queue = Queue::anonymous(capacity)?;
    let (mut sender, receiver) = (queue.sender()?, queue.receiver()?);
    let mut delays = statistics::histogram()?;
    for tag in 0..deaths {
        let mut send = || sender.send_with(LEN, |message| pattern::fill(message, tag));
        if !victim_sends {
            send()?;
        }
        let mut victim = [Dialogue::start(&Role::Victim(Victim {
            queue: queue.id().to_string(),
            sends: victim_sends,
        }))?];
        Dialogue::hear_all::<()>(&mut victim, PATIENCE)?;
        if victim_sends {
            send()?;
        }
        let message = receiver.recv_timeout(PATIENCE).context("the queue did not recover")?;
        let resumed_ns = now_ns();
        ensure!(pattern::check(&message) == Some(tag), "the wrong message came after a death");
        let delay_ns = resumed_ns.checked_sub(victim[0].hear()?);
        delays.saturating_record(delay_ns.context("a live holder's claim was taken from it")?);
    }
    Ok((&delays).into())
}
