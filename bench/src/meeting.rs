//! The page on which a team's workers wait for each other, and on which they probe how far apart
//! their CPUs are.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{hint, thread};

use anyhow::Result;

use crate::clock::now_ns;
use crate::shared_file::Mapping;

/// Word indexes, each in its own pair of cache lines.
const ARRIVALS: usize = 0;
const START_NS: usize = 32;
const BALL: usize = 64;

const PROBE_BATCHES: usize = 9;
const TRIPS_PER_BATCH: u64 = 100;

/// One worker's view of the page.
pub struct Meeting {
    mapping: Mapping,
    workers: u64,
    /// The last start time that this worker saw.
    start_ns: u64,
    /// How many probe trips there have been.
    trips: u64,
}

impl Meeting {
    /// The size of the shared file.
    pub const BYTES: usize = 4096;

    /// Joins a meeting of `workers` processes.
    pub fn join(path: &str, workers: usize) -> Result<Self> {
        Ok(Self {
            mapping: Mapping::populated(path)?,
            workers: workers as u64,
            start_ns: 0,
            trips: 0,
        })
    }

    /// Waits for all workers, and returns to each the time at which the last one came. It never
    /// sleeps, since a virtual CPU that goes idle may wake in another place.
    pub fn gather(&mut self) -> u64 {
        if (self.word(ARRIVALS).fetch_add(1, AcqRel) + 1).is_multiple_of(self.workers) {
            self.word(START_NS).store(now_ns().max(self.start_ns + 1), Release);
        }
        while self.word(START_NS).load(Acquire) == self.start_ns {
            thread::yield_now();
        }
        self.start_ns = self.word(START_NS).load(Acquire);
        self.start_ns
    }

    /// Waits for the other of two workers, and then probes.
    pub fn gather_and_probe_ns(&mut self, serves: bool) -> u64 {
        self.gather();
        self.probe_ns(serves)
    }

    /// Bounces one cache line between two workers, of which one `serves`. Returns the median round
    /// trip.
    pub fn probe_ns(&mut self, serves: bool) -> u64 {
        let mut batches_ns = [0; PROBE_BATCHES];
        for batch_ns in &mut batches_ns {
            let ball = self.word(BALL);
            let start = now_ns();
            for trip in self.trips..self.trips + TRIPS_PER_BATCH {
                let my_turn = 2 * trip + u64::from(!serves);
                while ball.load(Relaxed) != my_turn {
                    hint::spin_loop();
                }
                ball.store(my_turn + 1, Relaxed);
            }
            *batch_ns = now_ns() - start;
            self.trips += TRIPS_PER_BATCH;
        }
        batches_ns.sort_unstable();
        batches_ns[PROBE_BATCHES / 2] / TRIPS_PER_BATCH
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.mapping.words()[index]
    }
}
