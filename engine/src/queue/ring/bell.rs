//! Sleeping and waking, with no system call and as a rule no fence while nobody sleeps.
//!
//! A ringer makes its change and then reads the bell; a sleeper arms the bell and then looks for
//! the change. Both need a fence in between. A heavy fence by the sleeper would do for both, but
//! stalls every core, so the first sleeper also asks ringers to fence for themselves from then on.
//! They stop after a long run without a sleeper.

use std::time::Duration;

use super::sync::{current_cpu, fence, heavy_fence, light_fence};
use crate::queue::format::Bell;

/// How many rings without a sleeper end the fencing.
const QUIET_RINGS: u64 = if cfg!(loom) { 1 } else { 1024 };

impl Bell {
    /// Wakes one sleeper, if there is any. It passes the wake-up on if there is more to do.
    #[inline(always)]
    pub fn ring(&self) {
        light_fence(); // Pairs with the heavy fence in `arm`.
        if self.word.load() & Self::FENCED != 0 {
            self.ring_fenced(1);
        }
    }

    pub fn ring_for_all(&self) {
        light_fence(); // As in `ring`.
        if self.word.load() & Self::FENCED != 0 {
            self.ring_fenced(i32::MAX);
        }
    }

    #[cold]
    fn ring_fenced(&self, count: i32) {
        fence(); // Pairs with the plain fence in `arm`.
        let mut word = self.word.load();
        while word & (Self::ARMED | Self::CROWDED) != 0 {
            // The tick turns back those who are about to sleep.
            let rung = (word & !Self::ARMED | Self::CROWDED).wrapping_add(Self::TICK);
            match self.word.replace(word, rung) {
                Ok(_) => return self.wake(rung, count),
                Err(current) => word = current,
            }
        }
        // Ringers may lose each other's counts, which only makes the fencing last longer.
        let quiet = self.quiet.load().wrapping_add(1);
        self.quiet.store(quiet);
        if quiet >= QUIET_RINGS {
            let _ = self
                .word
                .replace(word, (word & !(Self::FENCED | Self::SETTLED)).wrapping_add(Self::TICK));
        }
    }

    fn wake(&self, rung: u32, count: i32) {
        self.quiet.store(0);
        self.waker_cpu.store(current_cpu() + 1);
        if !self.word.wake(count) || count > 1 {
            // Nobody is left, unless someone has armed the bell again, and then this fails.
            let _ = self.word.replace(rung, rung & !Self::CROWDED);
        }
    }

    /// Sleeps for at most `limit`, unless `look` finds something. A ring that follows a change
    /// which `look` missed ends the sleep.
    pub fn sleep_unless<T>(&self, limit: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let armed = self.arm();
        let found = look();
        if found.is_none() {
            self.word.wait(armed, limit);
        }
        found
    }

    /// Gives the value on which to sleep, after one more look.
    pub fn arm(&self) -> u32 {
        let armed = self.word.set_bits(Self::ARMED | Self::FENCED) | Self::ARMED | Self::FENCED;
        if armed & Self::SETTLED != 0 {
            fence();
            return armed;
        }
        heavy_fence();
        self.word.replace(armed, armed | Self::SETTLED).map_or(armed, |_| armed | Self::SETTLED)
    }

    /// Whether the last waker ran on the caller's CPU, so that spinning would only keep it out.
    pub fn waker_shares_cpu(&self) -> bool {
        self.waker_cpu.load() == current_cpu() + 1
    }
}
