//! Counts how often a loop wakes while nothing happens, by its thread's context switches.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use corelane::event_loop::EventLoop;
use corelane::queue::{Capacity, Queue};
use serde::{Deserialize, Serialize};

use super::Job;
use super::bystanders::Bystanders;
use crate::child::answer;
use crate::{Role, turn, usage};

/// The wake-ups of two loops over the same time.
#[derive(Serialize)]
pub struct WakeUps {
    pub watched_s: f64,
    pub without_queue: u64,
    /// The queue is empty, and has a live sender.
    pub with_queue: u64,
}

/// A process whose loop waits in vain.
#[derive(Serialize, Deserialize)]
pub struct Idler {
    watches_queue: bool,
}

/// Watches both loops from when they have gone to sleep.
pub fn measure(time: Duration) -> Result<WakeUps> {
    let roles = [false, true].map(|watches_queue| Role::Loop(Job::Idle(Idler { watches_queue })));
    let mut idlers = turn::start_team(roles)?;
    let mut switches = || -> Result<Vec<u64>> {
        let counts = idlers.iter_mut().map(|idler| {
            let process = idler.process();
            ensure!(process.status()?.is_none(), "an idle loop has ended");
            usage::await_sleep(process.id())?;
            usage::context_switches(process.id())
        });
        counts.collect()
    };
    let (before, start) = (switches()?, Instant::now());
    thread::sleep(time);
    let after = switches()?;
    Ok(WakeUps {
        watched_s: start.elapsed().as_secs_f64(),
        without_queue: after[0] - before[0],
        with_queue: after[1] - before[1],
    })
}

impl Idler {
    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        let mut event_loop: EventLoop = EventLoop::new()?;
        let _bystanders = Bystanders::join(&mut event_loop)?;
        let queue = Queue::anonymous(Capacity::new(16, 4096))?;
        let _sender = queue.sender()?;
        if self.watches_queue {
            event_loop.watch_queue(queue.receiver()?)?;
        }
        answer(&())?;
        event_loop.run(|_, event| bail!("an idle loop reported {event:?}"))
    }
}
