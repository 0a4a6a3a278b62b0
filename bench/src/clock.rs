//! Time as plain nanoseconds, which mean the same in every process of a run.

use rustix::time::{ClockId, clock_gettime};

/// The monotonic clock.
#[inline]
pub fn now_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

/// The CPU time that all threads of this process have used.
pub fn cpu_ns() -> u64 {
    read_ns(ClockId::ProcessCPUTime)
}

/// What one call of [`now_ns`] takes, at best.
pub fn cost_ns() -> u64 {
    const READS: u64 = 1000;
    let trial = |_| {
        let start = now_ns();
        (0..READS).fold(start, |_, _| now_ns()) - start
    };
    (0..10).map(trial).min().unwrap_or(0) / READS
}

#[inline]
fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
