//! The memory of a bare ring: a page of cursors, then equal slots. Also the return of room, which
//! both rings share.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::Result;

use super::polling::Polling;
use super::{Lane, Lease};
use crate::shared_file::{Mapping, SharedFile};

const CURSOR_PAGE: usize = 4096;
/// Byte offsets in that page, each in its own pair of cache lines.
const SENT: usize = 0;
const RELEASED: usize = 256;

/// One end's view of a ring.
pub struct Slots {
    mapping: Mapping,
    stride: usize,
    /// The number of slots, a power of two, less one.
    mask: u64,
    /// The receiver tells of its progress when `position` has none of these bits: eight times a
    /// lap.
    release_mask: u64,
    /// How many messages this end has sent or received. Exact.
    pub position: u64,
    /// How far this end may go without looking at the other's cursor. May be stale.
    pub limit: u64,
    /// How this end waits.
    pub polling: Polling,
}

impl Slots {
    /// Makes the file of a ring whose slots lie `stride` bytes apart.
    pub fn prepare(lane: &mut Lane, stride: usize) -> Result<Lease> {
        let file = SharedFile::new(CURSOR_PAGE + lane.slots(stride) * stride)?;
        lane.address = file.path();
        Ok(Box::new(file))
    }

    /// Maps what [`Slots::prepare`] made with the same `stride`.
    pub fn open(lane: &Lane, stride: usize) -> Result<Self> {
        let mask = lane.slots(stride) as u64 - 1;
        let mapping = Mapping::populated(&lane.address)?;
        assert_eq!(size_of_val(mapping.words()), CURSOR_PAGE + (mask as usize + 1) * stride);
        Ok(Self {
            mapping,
            stride,
            mask,
            release_mask: mask / 8,
            position: 0,
            limit: 0,
            polling: Polling::on(lane),
        })
    }

    /// The start of the slot at this end's position; `stride` bytes from there lie in the mapping.
    #[inline(always)]
    pub fn current(&self) -> *mut u8 {
        self.mapping
            .base()
            .wrapping_add(CURSOR_PAGE + (self.position & self.mask) as usize * self.stride)
    }

    /// How many messages were sent, in a ring that tells this by a cursor.
    #[inline(always)]
    pub fn sent(&self) -> &AtomicU64 {
        self.cursor(SENT)
    }

    /// For the sender: waits until the receiver has finished with the current slot.
    #[inline(always)]
    pub fn wait_for_room(&mut self) {
        if self.position == self.limit {
            self.limit = self.polling.until(|| {
                // Pairs with the store in `release`.
                let limit = self.cursor(RELEASED).load(Acquire) + self.mask + 1;
                (limit != self.position).then_some(limit)
            });
        }
    }

    /// For the receiver: moves on from the current slot.
    #[inline(always)]
    pub fn release(&mut self) {
        self.position += 1;
        if self.position & self.release_mask == 0 {
            self.cursor(RELEASED).store(self.position, Release);
        }
    }

    #[inline(always)]
    fn cursor(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both offsets are aligned and inside the first page, which is only ever used as
        // atomics.
        unsafe { AtomicU64::from_ptr(self.mapping.base().add(offset).cast()) }
    }
}
