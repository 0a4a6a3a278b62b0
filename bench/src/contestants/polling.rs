//! How every contestant that has no wait of its own passes the time between two polls.

use std::{hint, thread};

use super::Lane;

/// A few microseconds. An end that polls a stream without rest takes from the other the very cache
/// lines that it is writing, which costs some transports most of their speed.
const PAUSES_IN_A_STREAM: usize = 200;

/// Spins on a CPU of its own, and gives way on a shared one.
#[derive(Clone, Copy)]
pub struct Polling {
    crowded: bool,
    pauses: usize,
}

impl Polling {
    /// The manner that suits `lane`.
    pub fn on(lane: &Lane) -> Self {
        Self {
            crowded: lane.needs.crowded,
            pauses: if lane.needs.streaming { PAUSES_IN_A_STREAM } else { 1 },
        }
    }

    /// Lets a moment pass.
    #[inline(always)]
    pub fn pause(self) {
        if self.crowded {
            thread::yield_now()
        } else {
            (0..self.pauses).for_each(|_| hint::spin_loop())
        }
    }

    /// Polls until `attempt` gives a value.
    #[inline(always)]
    pub fn until<T>(self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            self.pause();
        }
    }
}
