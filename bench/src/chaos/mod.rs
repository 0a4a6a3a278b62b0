//! `corelane-bench chaos`: kills and stops senders and receivers at random, and accounts for every
//! message.
//!
//! A run is a series of [`storm`]s, each on a new queue of another shape. Every [`sender`] and
//! [`receiver`] writes what it does in a [`ledger`] that lies outside the queue, and the ledger
//! names any [`fault`].

mod fault;
mod ledger;
mod receiver;
mod sender;
mod storm;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use corelane::queue::{Queue, WaitStrategy};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use self::ledger::{Ledger, Page, Totals};
use self::storm::Storm;
use crate::scratch::Scratch;
use crate::shared_file::Mapping;

/// How much chaos to make.
#[derive(Args)]
pub struct Options {
    /// How many processes to kill
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    kills: u64,
    /// Repeats a run's choices of queues, sizes and victims, though not its timing [default:
    /// random]
    #[arg(long)]
    seed: Option<u64>,
}

/// Runs the whole command.
pub fn run(options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    writeln!(io::stdout(), "seed {seed}")?;
    let scratch = Scratch::new()?;
    let progress = crate::progress_bar(options.kills)?;
    let began = Instant::now();
    let mut seeds = Rng::with_seed(seed);
    let (mut kills, mut stops, mut queues, mut totals) = (0, 0, 0, Totals::default());
    while kills < options.kills {
        queues += 1;
        let mut storm = Storm::new(seeds.fork(), &scratch)?;
        let place = format!("in queue {queues} of seed {seed}, {}", storm.shape());
        totals += storm.blow(options.kills - kills, &progress).context(place.clone())?;
        kills += storm.kills;
        stops += storm.stops;
        storm.clear_away().context(place)?;
    }
    progress.finish_and_clear();
    let Totals { released, redeliveries, never_sent } = totals;
    Ok(writeln!(
        io::stdout(),
        "{kills} kills and {stops} stops on {queues} queues in {:.1?}\n\
         {released} messages verified, {redeliveries} redeliveries explained, {never_sent} unfinished sends unseen\n\
         no faults",
        began.elapsed()
    )?)
}

/// Which end of the queue a process has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Side {
    Sender,
    Receiver,
}

/// How a process finds the queue.
#[derive(Clone, Serialize, Deserialize)]
enum Address {
    Name(String),
    Id(String),
}

/// One process's part in a storm.
#[derive(Serialize, Deserialize)]
pub struct Job {
    side: Side,
    /// Its number in the ledger, which no other process of the storm has.
    process: u32,
    seed: u64,
    queue: Address,
    ledger: String,
    max_len: usize,
}

/// Why a process gave up a handle.
#[derive(PartialEq, Eq)]
enum Leaving {
    /// To come back with a new one, so that the others see it go and join.
    ToReturn,
    ForGood,
}

impl Job {
    /// Sends or receives until the queue ends.
    pub fn run(self) -> Result<()> {
        // With the lowest priority, busy processes do not hold up the harness or each other's
        // start.
        rustix::process::nice(19)?;
        let mapping = Mapping::lazy(&self.ledger)?;
        let ledger = Ledger::new(mapping.words());
        self.work(ledger.page_of(self.process)).inspect_err(|_| {
            // A kill may come before the exit status does, so the harness is told through the
            // ledger too.
            ledger.raise_alarm();
        })
    }

    fn work(&self, mut page: Page) -> Result<()> {
        let mut random = Rng::with_seed(self.seed);
        // Not `Spin`: with more processes than CPUs, spinners would leave little time for anything
        // else.
        let wait = if random.u8(..4) == 0 { WaitStrategy::Sleep } else { WaitStrategy::default() };
        let builder = Queue::builder().wait_strategy(wait);
        let queue = match &self.queue {
            Address::Name(name) => builder.open(name)?,
            Address::Id(id) => builder.attach(&id.parse()?)?,
        };
        loop {
            let leaving = match self.side {
                Side::Sender => sender::work(&queue, &page, &mut random, self.max_len)?,
                Side::Receiver => receiver::work(&queue, &mut page, &mut random)?,
            };
            if leaving == Leaving::ForGood {
                return Ok(());
            }
        }
    }
}

/// How many operations a handle is used for: now and then a few, and mostly more than its process
/// lives to do.
fn handle_lifetime(random: &mut Rng) -> u32 {
    1 << random.u32(4..24)
}
