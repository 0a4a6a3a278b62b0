//! shaq's many-to-many and one-to-one queues, written and read in place. Their message size is
//! fixed at compile time.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use shaq::{mpmc, spsc};

use super::polling::Polling;
use super::{Lane, Lease, Receiver, Sender, Task, Transport};
use crate::scratch::Scratch;
use crate::shared_file::{self, SharedFile};

/// Runs `task` with the queue for its message size. At any other size, that queue says that it does
/// not suit.
pub fn apply<K: Task>(task: K, many_to_many: bool) -> K::Output {
    fn at_size<K: Task, const LEN: usize>(task: K, many_to_many: bool) -> K::Output {
        if many_to_many { task.run::<ManyToMany<LEN>>() } else { task.run::<OneToOne<LEN>>() }
    }
    match task.needs().max_len {
        1024 => at_size::<K, 1024>(task, many_to_many),
        4096 => at_size::<K, 4096>(task, many_to_many),
        65_536 => at_size::<K, 65_536>(task, many_to_many),
        1_048_576 => at_size::<K, 1_048_576>(task, many_to_many),
        _ => at_size::<K, 64>(task, many_to_many),
    }
}

struct ManyToMany<const LEN: usize>;
struct OneToOne<const LEN: usize>;

#[repr(C, align(64))]
struct Slot<const LEN: usize>([u8; LEN]);

struct End<H> {
    handle: H,
    polling: Polling,
    slots: usize,
}

/// The two queues are made and joined alike, but share no trait.
macro_rules! transport {
    ($name:ident, $queue:ident, many_to_many: $many_to_many:expr) => {
        impl<const LEN: usize> Transport for $name<LEN> {
            type Sender = End<$queue::Producer<Slot<LEN>>>;
            type Receiver = End<$queue::Consumer<Slot<LEN>>>;

            fn suits(lane: &Lane) -> bool {
                let needs = lane.needs;
                let sharing_suits = $many_to_many || !needs.many_to_many;
                sharing_suits && needs.max_len == LEN && !needs.mixed_lengths && !needs.sleeping
            }

            fn prepare(lane: &mut Lane, _: &Scratch) -> Result<Lease> {
                let file = SharedFile::new(0)?;
                let len = $queue::minimum_file_size::<Slot<LEN>>(lane.slots(LEN));
                // SAFETY: the file is new and nobody else has it yet, so this is its only
                // initialisation.
                unsafe { $queue::Producer::<Slot<LEN>>::create(file.file(), len) }?;
                lane.address = file.path();
                Ok(Box::new(file))
            }

            fn sender(lane: &Lane) -> Result<Self::Sender> {
                // SAFETY: `prepare` made the queue for this slot type, which is plain bytes, and
                // dropped its own end. Only a many-to-many lane gets a second sender.
                let handle = unsafe { $queue::Producer::join(&shared_file::open(&lane.address)?) }?;
                Ok(End { handle, polling: Polling::on(lane), slots: lane.slots(LEN) })
            }

            fn receiver(lane: &Lane) -> Result<Self::Receiver> {
                // SAFETY: `prepare` made the queue for this slot type, which is plain bytes. Only a
                // many-to-many lane gets a second receiver.
                let handle = unsafe { $queue::Consumer::join(&shared_file::open(&lane.address)?) }?;
                Ok(End { handle, polling: Polling::on(lane), slots: lane.slots(LEN) })
            }
        }
    };
}

transport!(ManyToMany, mpmc, many_to_many: true);
transport!(OneToOne, spsc, many_to_many: false);

#[inline(always)]
fn bytes<const LEN: usize>(slot: &mut MaybeUninit<Slot<LEN>>) -> &mut [u8] {
    // SAFETY: the slot lies in a mapped file, whose bytes all have values, and any bytes make a
    // `Slot`.
    unsafe { &mut slot.assume_init_mut().0 }
}

impl<const LEN: usize> Sender for End<mpmc::Producer<Slot<LEN>>> {
    #[inline(always)]
    fn send(&mut self, _len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        // SAFETY: the slot is initialised when the guard publishes it, whatever `fill` does: see
        // `bytes`.
        let mut guard = self.polling.until(|| unsafe { self.handle.try_reserve_write() });
        fill(bytes(guard.as_mut()));
        Ok(())
    }

    #[inline(always)]
    fn send_batch(
        &mut self,
        count: usize,
        _len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        let mut sent = 0;
        while let Some(part) = NonZeroUsize::new((count - sent).min(self.slots)) {
            // SAFETY: the slots are initialised when the batch publishes them, whatever `fill`
            // does: see `bytes`.
            let mut batch =
                self.polling.until(|| unsafe { self.handle.try_reserve_write_batch(part) });
            for index in 0..part.get() {
                // SAFETY: the batch has `part` slots.
                fill(sent + index, bytes(unsafe { batch.as_mut(index) }));
            }
            sent += part.get();
        }
        Ok(())
    }
}

impl<const LEN: usize> Receiver for End<mpmc::Consumer<Slot<LEN>>> {
    #[inline(always)]
    fn recv(&mut self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        visit(&self.polling.until(|| self.handle.try_reserve_read()).as_ref().0);
        Ok(())
    }

    #[inline(always)]
    fn recv_batch(&mut self, max: usize, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let max = NonZeroUsize::new(max).context("a batch cannot be empty")?;
        for slot in &self.polling.until(|| self.handle.try_reserve_read_batch(max)) {
            visit(&slot.0);
        }
        Ok(())
    }
}

impl<const LEN: usize> Sender for End<spsc::Producer<Slot<LEN>>> {
    #[inline(always)]
    fn send(&mut self, _len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        loop {
            let mut batch = self.handle.write_batch();
            // SAFETY: the slot is initialised when the batch publishes it, whatever `fill` does:
            // see `bytes`.
            if let Some(slot) = unsafe { batch.try_as_mut() } {
                fill(bytes(slot));
                return Ok(());
            }
            self.polling.pause();
        }
    }

    #[inline(always)]
    fn send_batch(
        &mut self,
        count: usize,
        _len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        let mut batch = self.handle.write_batch();
        for index in 0..count {
            loop {
                // SAFETY: the slot is initialised when the batch publishes it, whatever `fill`
                // does: see `bytes`.
                if let Some(slot) = unsafe { batch.try_as_mut() } {
                    fill(index, bytes(slot));
                    break;
                }
                drop(batch);
                self.polling.pause();
                batch = self.handle.write_batch();
            }
        }
        Ok(())
    }
}

impl<const LEN: usize> Receiver for End<spsc::Consumer<Slot<LEN>>> {
    #[inline(always)]
    fn recv(&mut self, visit: impl FnMut(&[u8])) -> Result<()> {
        self.recv_batch(1, visit)
    }

    #[inline(always)]
    fn recv_batch(&mut self, max: usize, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let max = NonZeroUsize::new(max).context("a batch cannot be empty")?;
        self.polling.until(|| {
            let batch = self.handle.try_reserve_read_batch(max)?;
            (&batch).into_iter().for_each(|slot| visit(&slot.0));
            Some(())
        });
        Ok(())
    }
}
