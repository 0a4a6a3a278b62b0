//! The ring's primitives as the model checker sees them.

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use loom::sync::atomic::{self, AtomicU32, AtomicU64};
use loom::sync::{Condvar, Mutex};

use super::*;

shared_atomic!(Word, AtomicU64, u64);
shared_atomic!(Futex, AtomicU32, u32);

#[derive(Default)]
struct Kernel {
    /// The futex address and the thread of each sleeper.
    sleepers: Mutex<Vec<(usize, usize)>>,
    woken: Condvar,
    /// One for each thread. Its light fences and all heavy fences are ordered through it, so a
    /// light fence pairs with a heavy one and with nothing else.
    interrupts: [AtomicU32; loom::MAX_THREADS],
    threads: AtomicUsize,
}

loom::lazy_static! {
    static ref KERNEL: Kernel = Kernel::default();
}

loom::thread_local! {
    static THREAD: usize = KERNEL.threads.fetch_add(1, Ordering::Relaxed);
}

impl Futex {
    /// Has no time limit, so a lost wake-up shows as a deadlock.
    pub fn wait(&self, expected: u32, _limit: Duration) {
        let me = (std::ptr::from_ref(self).addr(), THREAD.with(|id| *id));
        let mut sleepers = KERNEL.sleepers.lock().unwrap();
        // The kernel reads the newest value, as only a read-modify-write does here.
        if self.replace(expected, expected).is_ok() {
            sleepers.push(me);
            while sleepers.contains(&me) {
                sleepers = KERNEL.woken.wait(sleepers).unwrap();
            }
        }
    }

    pub fn wake(&self, count: i32) -> bool {
        let address = std::ptr::from_ref(self).addr();
        let mut sleepers = KERNEL.sleepers.lock().unwrap();
        let woken = sleepers.extract_if(.., |(at, _)| *at == address).take(count as usize).count();
        KERNEL.woken.notify_all();
        woken > 0
    }
}

pub fn fence() {
    atomic::fence(Ordering::SeqCst);
}

pub fn light_fence() {
    THREAD.with(|id| KERNEL.interrupts[*id].fetch_add(1, Ordering::AcqRel));
}

pub fn heavy_fence() {
    fence();
    for interrupt in &KERNEL.interrupts {
        interrupt.fetch_add(1, Ordering::AcqRel);
    }
    fence();
}

pub use heavy_fence as sure_heavy_fence;

pub fn current_cpu() -> u64 {
    0
}
