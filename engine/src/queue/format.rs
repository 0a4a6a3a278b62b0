//! Format 1 of a queue's memory, whole. `docs/queue-format.md` explains it.
//!
//! A file is a [`Header`], a table of [`Entry`] words, a table of [`State`] words and the payload
//! ring. Messages have sequence numbers; number `seq` uses word `seq % table_len` of both tables,
//! in lap `seq / table_len`. Zeroed tables read as a finished lap 0, so messages start in lap 1.

use bytemuck::{Pod, Zeroable};

use super::ring::sync::{Futex, Word};
use super::{Capacity, Role};
use crate::segment::named::MAX_NAME_BYTES;

pub(super) const MAGIC: [u8; 8] = *b"corelane";
pub(super) const VERSION: u32 = 1;
pub(super) const KIND_QUEUE: u32 = 1;
pub(super) const MAX_SCHEMA_BYTES: usize = 128;
/// Bit of [`Identity::flags`].
pub(super) const TRANSIENT: u32 = 1;
/// Handles on each side.
pub(super) const SLOTS: usize = if cfg!(loom) { 3 } else { 500 };
/// Each part of the file is a multiple of the largest page size.
const GRANULE: u64 = 64 << 10;
const MIN_TABLE_LEN: u64 = if cfg!(loom) { 4 } else { 64 };
const HEADER_BYTES: u64 = 128 << 10;
/// The most messages that one intent of a receiver covers. They lie in one lap.
pub(super) const MAX_RUN: u64 = 256;
/// The alignment of every payload, and the space of an empty one.
pub(super) const NARROW: u64 = 8;
/// The alignment of a payload whose entry has [`Entry::WIDE`].
pub(super) const WIDE: u64 = 64;

/// The first bytes of the file. Written once, before anyone else can open it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Identity {
    pub magic: [u8; 8],
    pub version: u32,
    pub kind: u32,
    pub messages: u64,
    pub bytes: u64,
    pub token: [u8; 16],
    pub flags: u32,
    pub name_len: u16,
    pub schema_len: u16,
    pub name: [u8; MAX_NAME_BYTES],
    pub schema: [u8; MAX_SCHEMA_BYTES],
    /// 64-bit FNV-1a of the bytes before it.
    pub checksum: u64,
}

/// A value with a pair of cache lines to itself.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub(super) struct Padded<T>(pub T);

#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Header {
    /// The [`Identity`], which is read from the file and never through the mapping.
    _identity: [Padded<Word>; 4],
    pub progress: Padded<Progress>,
    /// Indexed by [`Role`].
    pub sides: [Side; 2],
    /// The sum of the oldest and the next sequence number when a sender last found no room.
    pub refused_at: Padded<Word>,
    pub notes: Padded<Notes>,
    _reserved: [Padded<Word>; 11],
    /// Indexed by [`Role`], then by owner. Byte `role * SLOTS + owner` of the file is its lease.
    pub slots: [[Slot; SLOTS]; 2],
}

/// Read for every message and seldom written.
#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Progress {
    /// All entries of earlier laps are claimed, and none of later laps.
    pub lap: Word,
    /// Not zero once someone has begun to close the queue.
    pub closing: Word,
    /// Raised after a message has become due for redelivery.
    pub redo_generation: Word,
    /// Word `generation % 8` has that generation's low 24 bits above the low 40 of its message's
    /// number. It only shortens the search, and all ones stand for any message.
    pub redo_log: [Word; 8],
}

/// What the senders, or the receivers, have in common.
#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Side {
    /// A [`Mode`].
    pub mode: Padded<Word>,
    /// Senders sleep on theirs for room, receivers on theirs for messages.
    pub bell: Padded<Bell>,
    pub watch: Padded<Watch>,
}

#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Bell {
    /// A counter in bits 4 to 31, above the four flags.
    pub word: Futex,
    /// Rings in a row that found no sleeper.
    pub quiet: Word,
    /// One more than the CPU from which a sleeper was last woken.
    pub waker_cpu: Word,
}

impl Bell {
    /// Someone has prepared to sleep since the last wake-up.
    pub const ARMED: u32 = 1;
    /// A wake-up may have left other sleepers.
    pub const CROWDED: u32 = 2;
    /// Ringers must use a real fence.
    pub const FENCED: u32 = 4;
    /// Every ringer has seen `FENCED`, so sleepers need no `membarrier`.
    pub const SETTLED: u32 = 8;
    pub const TICK: u32 = 16;
}

/// Times are milliseconds of `CLOCK_MONOTONIC_COARSE`.
#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Watch {
    /// No slot from this one on has ever been used.
    pub slots_used: Word,
    /// When this side was last searched for dead handles that hold something.
    pub patrolled_at: Word,
    /// When it was last searched for any dead handle.
    pub swept_at: Word,
    /// The low 24 bits of the sequence number that holds this side up, above 40 bits of since when.
    pub stall: Word,
}

#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Notes {
    /// Every message before this one has been released. It may lag.
    pub oldest: Word,
    /// No entry from this one on is void.
    pub voids_end: Word,
    /// No message from this one on is due for redelivery.
    pub redos_end: Word,
    pub aborted: Word,
    pub redelivered: Word,
    pub deaths: Word,
    /// The length of the shortest message for which a sender has waited, with its bits inverted.
    pub shortest_blocked: Word,
}

/// One sender or receiver. Only the holder of its lease writes to it, except to end a dead tenancy.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub(super) struct Slot {
    /// Raised by one at every arrival and departure, so odd while occupied.
    pub tenancy: Word,
    /// The message that the handle last set out to claim.
    pub intent_seq: Word,
    /// For a sender, the [`Entry`] of that claim, but for its status. For a receiver, the end of the
    /// last run of messages that it set out to take.
    pub intent: Word,
    /// A receiver's borrowed messages, counted from before the claim until after the release.
    pub borrowed: Word,
    /// The same for its owned messages, which any thread may release.
    pub owned: Word,
    /// When a receiver that is not alone last asked for a message.
    pub seen_at: Word,
    pub pid: Word,
    /// The inode of the PID namespace in which `pid` counts.
    pub pid_namespace: Word,
}

#[cfg(not(loom))]
const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Identity>() == 392 && offset_of!(Identity, name) == 56);
    assert!(offset_of!(Header, progress) == 512 && offset_of!(Header, sides) == 640);
    assert!(size_of::<Side>() == 384 && offset_of!(Bell, quiet) == 8);
    assert!(offset_of!(Header, refused_at) == 1408 && offset_of!(Header, notes) == 1536);
    assert!(offset_of!(Header, slots) == 3072 && size_of::<Slot>() == 128);
    assert!(size_of::<Header>() as u64 == HEADER_BYTES);
};

/// The senders' word about one message. From the top: the [position](Geometry) of its end (48
/// bits), its lap (3), its sender (9), `WIDE` (1) and a status (3).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(pub u64);

impl Entry {
    /// Aborted. Its space is skipped.
    pub const VOID: u64 = 0;
    /// Being written.
    pub const DRAFT: u64 = 1;
    /// No message, but the end of a closed queue.
    pub const END: u64 = 2;
    /// Committed, as are the two after it.
    pub const READY: u64 = 4;
    /// Truncated: its length stands in the last aligned word of its space.
    pub const SHORT: u64 = 5;
    /// Of no length.
    pub const EMPTY: u64 = 6;
    pub const WIDE: u64 = 8;

    #[inline(always)]
    pub fn new(end: u64, lap: u64, owner: usize, flags: u64) -> Self {
        Self(end << 16 | (lap & 7) << 13 | (owner as u64) << 4 | flags)
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        self.0 >> 16
    }

    #[inline(always)]
    pub fn is_in(self, lap: u64) -> bool {
        (self.0 >> 13 ^ lap) & 7 == 0
    }

    pub fn owner(self) -> usize {
        (self.0 >> 4 & 511) as usize
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        self.0 & Self::WIDE != 0
    }

    #[inline(always)]
    pub fn status(self) -> u64 {
        self.0 & 7
    }

    /// Whether a committed entry's payload is less than its space.
    #[inline(always)]
    pub fn is_cut(self) -> bool {
        self.0 & 3 != 0
    }

    /// The same entry with its end moved on within its turn, modulo 2^64.
    #[inline(always)]
    pub fn extended(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes << 16))
    }

    /// How far its end lies past that of `ready`, if it is committed and in the same lap.
    #[inline(always)]
    pub fn end_after(self, ready: Self) -> Option<u64> {
        let difference = self.0.wrapping_sub(ready.0);
        (difference & (7 << 13 | Self::READY) == 0).then_some(difference >> 16)
    }

    #[inline(always)]
    pub fn with_status(self, status: u64) -> Self {
        Self(self.0 & !7 | status)
    }
}

/// The receivers' word about one message. From the top: its lap (40 bits), its deliveries so far
/// (12), its receiver (9), `OWNED` (1) and a status (2). Until a receiver takes the message, the
/// word is the `FREE` of the lap before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct State(pub u64);

impl State {
    /// Released. Only the lap is set.
    pub const FREE: u64 = 0;
    pub const HELD: u64 = 1;
    /// Due for redelivery.
    pub const REDO: u64 = 2;
    /// Acknowledged, and still being read.
    pub const ACKED: u64 = 3;
    /// Held through an owned message, which another thread may release.
    pub const OWNED: u64 = 4;
    /// Counts above this one go round, so that a word does not soon come back.
    pub const MAX_DELIVERIES: u64 = 1000;

    #[inline(always)]
    pub fn free(lap: u64) -> Self {
        Self(lap << 24)
    }

    #[inline(always)]
    pub fn new(lap: u64, deliveries: u64, owner: usize, flags: u64) -> Self {
        Self(lap << 24 | deliveries << 12 | (owner as u64) << 3 | flags)
    }

    #[inline(always)]
    pub fn untaken(lap: u64) -> Self {
        Self::free(lap.wrapping_sub(1))
    }

    pub fn first_hold(lap: u64, owner: usize) -> Self {
        Self::new(lap, 1, owner, Self::HELD)
    }

    /// How many laps after `lap` this word was written; negative if before.
    #[inline(always)]
    pub fn laps_after(self, lap: u64) -> i64 {
        self.0.wrapping_sub(lap << 24) as i64 >> 24
    }

    #[inline(always)]
    pub fn released(self) -> Self {
        Self(self.0 >> 24 << 24)
    }

    pub fn deliveries(self) -> u64 {
        self.0 >> 12 & 4095
    }

    pub fn next_delivery(self) -> u64 {
        if self.deliveries() == 4095 { Self::MAX_DELIVERIES } else { self.deliveries() + 1 }
    }

    pub fn owner(self) -> usize {
        (self.0 >> 3 & 511) as usize
    }

    pub fn status(self) -> u64 {
        self.0 & 3
    }

    /// Whether a receiver is reading the message.
    pub fn is_in_use(self) -> bool {
        matches!(self.status(), Self::HELD | Self::ACKED)
    }

    pub fn is_owned(self) -> bool {
        self.0 & Self::OWNED != 0
    }

    pub fn with_status(self, status: u64) -> Self {
        Self(self.0 & !3 | status)
    }
}

/// How a side claims messages. From the top: a generation (48 bits), an owner (14) and a kind (2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode(pub u64);

impl Mode {
    /// Everyone claims by compare-and-swap.
    pub const SHARED: u64 = 0;
    /// The owner claims with plain stores.
    pub const ALONE: u64 = 1;
    /// The owner has been told to stop, and may be in the middle of a plain claim.
    pub const REVOKING: u64 = 2;
    /// Equal to no mode that is ever stored.
    pub const NONE: Self = Self(3);

    pub fn kind(self) -> u64 {
        self.0 & 3
    }

    pub fn owner(self) -> usize {
        (self.0 >> 2 & 0x3fff) as usize
    }

    pub fn next(self, kind: u64, owner: usize) -> Self {
        Self((self.0 >> 16).wrapping_add(1) << 16 | (owner as u64) << 2 | kind)
    }
}

/// Rounds a position or an offset up to [`NARROW`] or [`WIDE`].
#[inline(always)]
pub(super) fn align(position: u64, alignment: u64) -> u64 {
    (position + (alignment - 1)) & !(alignment - 1)
}

/// The byte of the file whose lease proves a slot's tenant alive.
pub(super) fn lease_byte(role: Role, owner: usize) -> usize {
    role as usize * SLOTS + owner
}

/// The sizes that follow from a capacity, and the arithmetic of positions.
///
/// A position is a count of turns around the payload ring, above an offset, modulo 2^48. The
/// offset has room for twice the ring: the ring is mapped twice, so a payload that starts near its
/// end just runs on, and the next one starts in the next turn.
#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    pub messages: u64,
    pub bytes: u64,
    /// A power of two, and at least two more than `messages`: the entry before the oldest message
    /// gives that message's start, and a full queue can still be closed.
    pub table_len: u64,
    lap_shift: u32,
    pub ring_len: u64,
    offset_mask: u64,
}

impl Geometry {
    const POSITION_MASK: u64 = (1 << 48) - 1;

    /// `capacity` must be within its limits.
    pub fn new(capacity: Capacity) -> Self {
        let (messages, bytes) = (capacity.messages() as u64, capacity.bytes() as u64);
        let table_len = (messages + 2).max(MIN_TABLE_LEN).next_power_of_two();
        let ring_len = bytes.next_multiple_of(if cfg!(loom) { NARROW } else { GRANULE });
        let offset_mask = (2 * ring_len).next_power_of_two() - 1;
        Self { messages, bytes, table_len, lap_shift: table_len.ilog2(), ring_len, offset_mask }
    }

    pub fn entries_offset(&self) -> u64 {
        HEADER_BYTES
    }

    pub fn states_offset(&self) -> u64 {
        HEADER_BYTES + 8 * self.table_len
    }

    pub fn ring_offset(&self) -> u64 {
        (HEADER_BYTES + 16 * self.table_len).next_multiple_of(GRANULE)
    }

    pub fn file_len(&self) -> u64 {
        self.ring_offset() + self.ring_len
    }

    #[inline(always)]
    pub fn lap(&self, seq: u64) -> u64 {
        seq >> self.lap_shift
    }

    #[inline(always)]
    pub fn offset(&self, position: u64) -> u64 {
        position & self.offset_mask
    }

    /// The position at which the turn of `position` begins.
    pub fn turn(&self, position: u64) -> u64 {
        position & !self.offset_mask
    }

    /// Where a payload starts if the one before ends at `end`.
    #[inline(always)]
    pub fn start_after(&self, end: u64, wide: bool) -> u64 {
        let start = align(end, if wide { WIDE } else { NARROW });
        if self.offset(start) < self.ring_len { start } else { self.in_next_turn(start) }
    }

    #[cold]
    fn in_next_turn(&self, position: u64) -> u64 {
        // Alignment can take the longest payload's end to exactly twice the ring.
        let turns = if self.offset(position) == 2 * self.ring_len { 2 } else { 1 };
        position + turns * self.gap()
    }

    /// The positions that each turn leaves out; at least `ring_len`.
    fn gap(&self) -> u64 {
        self.offset_mask + 1 - self.ring_len
    }

    /// The bytes between two starts that are at most one turn apart.
    pub fn distance(&self, from: u64, to: u64) -> u64 {
        let difference = to.wrapping_sub(from) & Self::POSITION_MASK;
        difference.checked_sub(self.gap()).unwrap_or(difference)
    }
}
