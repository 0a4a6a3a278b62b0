//! The buffers into which the kernel receives, shared by all of a loop's connections.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering::Release};

use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::Error;

/// One mapping: the ring of free buffers that the kernel reads, then the buffers. A page takes
/// memory only once it has been used.
pub(super) struct Buffers {
    start: NonNull<u8>,
    /// A power of two.
    count: u16,
    len: usize,
    /// How many buffers have ever been offered.
    tail: Cell<u16>,
}

/// Received bytes. Dropping them offers their buffer to the kernel again.
pub(super) struct Filled<'a> {
    buffers: &'a Buffers,
    id: u16,
    len: usize,
}

impl Buffers {
    pub fn new(count: u16, len: usize) -> Result<Self, Error> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start = unsafe {
            mmap_anonymous(std::ptr::null_mut(), mapping_len(count, len), access, MapFlags::PRIVATE)
        }
        .map_err(|e| Error::os("mapping its receive buffers", e))?;
        let buffers = Self {
            start: NonNull::new(start.cast()).expect("mmap avoids page 0"),
            count,
            len,
            tail: Cell::new(0),
        };
        (0..count).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    pub fn ring_address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    pub fn count(&self) -> u16 {
        self.count
    }

    /// The `len` bytes that a completion has reported in buffer `id`. Call it once for each.
    pub fn filled(&self, id: u16, len: usize) -> Filled<'_> {
        assert!(id < self.count && len <= self.len, "the kernel fills only what it was offered");
        Filled { buffers: self, id, len }
    }

    fn buffer(&self, id: u16) -> *mut u8 {
        let ring_len = usize::from(self.count) * size_of::<BufRingEntry>();
        self.start.as_ptr().wrapping_add(ring_len + usize::from(id) * self.len)
    }

    fn offer(&self, id: u16) {
        let (ring, tail) = (self.start.cast::<BufRingEntry>(), self.tail.get());
        self.tail.set(tail.wrapping_add(1));
        // SAFETY: the masked index is inside the ring, at an entry that the kernel has used up, since
        // there are as many entries as buffers. The setters leave the first entry's tail field
        // alone, which only this thread writes.
        unsafe {
            let entry = ring.add(usize::from(tail & (self.count - 1))).as_mut();
            entry.set_addr(self.buffer(id).addr() as u64);
            entry.set_len(self.len as u32);
            entry.set_bid(id);
            AtomicU16::from_ptr(BufRingEntry::tail(ring.as_ptr()).cast_mut())
                .store(self.tail.get(), Release);
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range, and the ring drops its share only when it is drained.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), mapping_len(self.count, self.len)) };
    }
}

impl Filled<'_> {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `filled` checked the bounds, and the kernel leaves the buffer alone until `drop`.
        unsafe { std::slice::from_raw_parts(self.buffers.buffer(self.id), self.len) }
    }
}

impl Drop for Filled<'_> {
    fn drop(&mut self) {
        self.buffers.offer(self.id);
    }
}

fn mapping_len(count: u16, len: usize) -> usize {
    usize::from(count) * (size_of::<BufRingEntry>() + len)
}
