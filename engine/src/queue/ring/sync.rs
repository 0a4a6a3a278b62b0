//! The atomics, fences and futex calls of the ring. The model checker swaps in `model/sync.rs`.

use std::sync::atomic::Ordering;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::{Error, crash};

/// Defines an atomic in shared memory. Loads acquire and writes release, which costs nothing on
/// x86-64 and leaves only store-then-load orders to argue, at the fences below.
macro_rules! shared_atomic {
    ($name:ident, $atomic:ty, $int:ty) => {
        #[derive(Default)]
        #[repr(transparent)]
        pub(in crate::queue) struct $name($atomic);

        #[allow(dead_code, reason = "each width uses a part of these")]
        impl $name {
            #[inline(always)]
            pub fn load(&self) -> $int {
                self.0.load(Ordering::Acquire)
            }

            #[inline(always)]
            pub fn store(&self, value: $int) {
                crash::point();
                #[cfg(not(loom))]
                self.0.store(value, Ordering::Release);
                // The checker lets a store come between a racing compare-and-swap's read and its
                // write, which no hardware does. It keeps the order of two exchanges.
                #[cfg(loom)]
                self.0.swap(value, Ordering::Release);
            }

            /// Compare-and-swap. On failure, gives what was there.
            #[inline(always)]
            pub fn replace(&self, old: $int, new: $int) -> Result<$int, $int> {
                crash::point();
                self.0.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
            }

            /// Gives the value from before.
            pub fn add(&self, amount: $int) -> $int {
                crash::point();
                self.0.fetch_add(amount, Ordering::AcqRel)
            }

            pub fn raise_to(&self, floor: $int) {
                crash::point();
                self.0.fetch_max(floor, Ordering::AcqRel);
            }

            /// Gives the value from before.
            pub fn set_bits(&self, bits: $int) -> $int {
                crash::point();
                self.0.fetch_or(bits, Ordering::AcqRel)
            }
        }
    };
}

#[cfg(not(loom))]
mod real {
    use std::sync::atomic::{self, AtomicU32, AtomicU64};
    use std::time::Duration;

    use rustix::thread::{futex, sched_getcpu};

    use super::*;

    shared_atomic!(Word, AtomicU64, u64);
    shared_atomic!(Futex, AtomicU32, u32);

    impl Futex {
        /// Sleeps unless the value has changed. May return early for any reason.
        pub fn wait(&self, expected: u32, limit: Duration) {
            let limit = limit.try_into().expect("naps are short");
            let _ = futex::wait(&self.0, futex::Flags::empty(), expected, Some(&limit));
        }

        /// Wakes up to `count` sleepers, and says whether there were any.
        pub fn wake(&self, count: i32) -> bool {
            crash::point();
            futex::wake(&self.0, futex::Flags::empty(), count as u32) != Ok(0)
        }
    }

    /// Orders a store before a later load. Pairs with itself.
    #[inline(always)]
    pub fn fence() {
        atomic::fence(Ordering::SeqCst);
    }

    /// Does the same at no cost, but pairs only with [`heavy_fence`].
    #[inline(always)]
    pub fn light_fence() {
        atomic::compiler_fence(Ordering::SeqCst);
    }

    /// Makes every running thread of every [registered](register) process pass a full fence.
    pub fn heavy_fence() {
        membarrier(MembarrierCommand::GlobalExpedited).expect("membarrier worked at registration");
    }

    /// A heavy fence on which more depends than a prompt wake-up.
    ///
    /// Linux can pass over a running thread: each CPU keeps a copy of its process's registration,
    /// which goes stale if the CPU idles in between. That thread's stores then need the few
    /// microseconds in which they leave its core unaided. The unexpedited `membarrier` has no such
    /// fault, but `nohz_full` kernels lack it, and a spinning real-time thread can hold it up.
    pub fn sure_heavy_fence() {
        heavy_fence();
        std::thread::sleep(Duration::from_millis(1));
    }

    pub fn current_cpu() -> u64 {
        sched_getcpu() as u64
    }
}

#[cfg(loom)]
#[path = "model/sync.rs"]
mod modelled;

#[cfg(loom)]
pub(in crate::queue) use modelled::*;
#[cfg(not(loom))]
pub(in crate::queue) use real::*;

/// Makes this process heed heavy fences. The first call takes some milliseconds if it has threads.
pub(in crate::queue) fn register() -> Result<(), Error> {
    membarrier(MembarrierCommand::RegisterGlobalExpedited)
        .map_err(|e| Error::os("membarrier, which a seccomp filter must allow,", e))
}
