//! Closing: a flag that says it has begun, then an end mark in place of the next message.

use super::Ring;
use crate::queue::format::Entry;
use crate::queue::{Damaged, Role};

impl Ring {
    /// Whoever sees this calls [`Self::close`], since the one who began may be dead or stopped.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.header().progress.0.closing.load() != 0
    }

    /// Closes the queue, or finishes doing so, and gives the number of the end mark.
    pub fn close(&self) -> Result<u64, Damaged> {
        if !self.is_closing() {
            self.header().progress.0.closing.store(1);
        }
        self.share(Role::Sender);
        let mut head = self.head(0)?;
        while !head.is_closed {
            self.open_lap(head.seq);
            if !self
                .install_entry(head.seq, Entry::new(head.end, self.lap(head.seq), 0, Entry::END))
            {
                self.unclaimed(head.seq)?;
            }
            head = self.head(head.seq)?;
        }
        self.ring_both_sides();
        Ok(head.seq)
    }
}
