//! The floor for streams: a one-to-one ring of packed slots and a cursor, with no lengths and no
//! crash safety.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::Result;

use super::slots::Slots;
use super::{Lane, Lease, Receiver, Sender, Transport};
use crate::scratch::Scratch;

/// A receiver that finds fewer bytes than this waiting, but more than one message, is on the heels
/// of a stream. It then keeps off the cursor for some pauses, since each look costs the sender a
/// cache miss.
const CLOSE_BEHIND_BYTES: u64 = 16 << 10;
const PAUSES_WHEN_CLOSE: usize = 64;

/// Either end of the ring.
pub struct CursorRing {
    slots: Slots,
    len: usize,
    close_behind: bool,
}

fn stride(lane: &Lane) -> usize {
    lane.needs.max_len.next_multiple_of(8)
}

impl Transport for CursorRing {
    type Sender = Self;
    type Receiver = Self;

    fn suits(lane: &Lane) -> bool {
        !(lane.needs.mixed_lengths || lane.needs.many_to_many || lane.needs.sleeping)
    }

    fn prepare(lane: &mut Lane, _: &Scratch) -> Result<Lease> {
        Slots::prepare(lane, stride(lane))
    }

    fn sender(lane: &Lane) -> Result<Self> {
        Ok(Self {
            slots: Slots::open(lane, stride(lane))?,
            len: lane.needs.max_len,
            close_behind: false,
        })
    }

    fn receiver(lane: &Lane) -> Result<Self> {
        Self::sender(lane)
    }
}

impl CursorRing {
    #[inline(always)]
    fn write(&mut self, fill: impl FnOnce(&mut [u8])) {
        self.slots.wait_for_room();
        // SAFETY: `len` fits a slot. The receiver has released this one, and stays out until the
        // cursor passes it.
        fill(unsafe { slice::from_raw_parts_mut(self.slots.current(), self.len) });
        self.slots.position += 1;
    }

    #[inline(always)]
    fn publish(&self) {
        self.slots.sent().store(self.slots.position, Release);
    }

    #[inline(always)]
    fn wait_for_messages(&mut self) {
        let slots = &mut self.slots;
        if self.close_behind {
            (0..PAUSES_WHEN_CLOSE).for_each(|_| std::hint::spin_loop());
        }
        // Pairs with the store in `publish`.
        slots.limit = slots
            .polling
            .until(|| Some(slots.sent().load(Acquire)).filter(|&sent| sent != slots.position));
        let waiting = slots.limit - slots.position;
        self.close_behind = waiting > 1 && waiting * (self.len as u64) < CLOSE_BEHIND_BYTES;
    }
}

impl Sender for CursorRing {
    #[inline(always)]
    fn send(&mut self, _len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        self.write(fill);
        self.publish();
        Ok(())
    }

    #[inline(always)]
    fn send_batch(
        &mut self,
        count: usize,
        _len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        for index in 0..count {
            if self.slots.position == self.slots.limit {
                self.publish(); // Room can only come back for what the receiver has seen.
            }
            self.write(|message| fill(index, message));
        }
        self.publish();
        Ok(())
    }
}

impl Receiver for CursorRing {
    #[inline(always)]
    fn recv(&mut self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        if self.slots.position == self.slots.limit {
            self.wait_for_messages();
        }
        // SAFETY: `len` fits a slot. The cursor has passed this one, and the sender stays out until
        // it is released.
        visit(unsafe { slice::from_raw_parts(self.slots.current(), self.len) });
        self.slots.release();
        Ok(())
    }
}
