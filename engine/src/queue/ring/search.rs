//! Finding how far the senders and the receivers have got. No counter says so: the tables do.
//!
//! Others move on meanwhile, so each answer was true at some moment and may lag.

use super::Ring;
use crate::queue::Damaged;
use crate::queue::format::{Entry, State};

/// The senders' end of the queue.
#[derive(Debug, Clone, Copy)]
pub(super) struct Head {
    /// The first message that nobody has claimed, or the end mark.
    pub seq: u64,
    /// Where the message before it ends. Meaningless once `seq` is claimed.
    pub end: u64,
    pub is_closed: bool,
}

impl Ring {
    /// The first sequence number that a queue uses.
    pub(super) fn first_seq(&self) -> u64 {
        self.geometry().table_len
    }

    /// Prepares zeroed memory.
    pub fn initialise(&self) {
        self.header().progress.0.lap.store(1);
    }

    /// The first sequence number of the senders' lap.
    fn lap_start(&self) -> Result<u64, Damaged> {
        match self.header().progress.0.lap.load().checked_mul(self.geometry().table_len) {
            Some(seq @ 1..0x8000_0000_0000_0000) => Ok(seq),
            _ => Err(Damaged("its lap counter is out of range")),
        }
    }

    /// Lets `seq` be claimed. Everything before it must be.
    pub(super) fn open_lap(&self, seq: u64) {
        let lap = &self.header().progress.0.lap;
        if lap.load() < self.lap(seq) {
            lap.raise_to(self.lap(seq));
        }
    }

    /// The old entry that a claim of `seq` would replace, or `None` if `seq` is claimed.
    #[inline(always)]
    pub(super) fn unclaimed(&self, seq: u64) -> Result<Option<Entry>, Damaged> {
        let (entry, lap) = (self.entry(seq), self.lap(seq));
        // Three bits cannot tell this lap from the eighth after it. The counter, read second, can.
        if entry.is_in(lap) || self.header().progress.0.lap.load() > lap {
            Ok(None)
        } else if entry.is_in(lap.wrapping_sub(1)) {
            Ok(Some(entry))
        } else {
            Err(Damaged("an entry is from the wrong lap"))
        }
    }

    /// Searches from `from`, before which everything is known to be claimed.
    pub(super) fn head(&self, mut from: u64) -> Result<Head, Damaged> {
        loop {
            let lap_start = self.lap_start()?;
            let lap_end = lap_start + self.geometry().table_len;
            if from > lap_end {
                return Err(Damaged("its lap counter has gone back"));
            }
            let seq =
                first_false(from.max(lap_start), lap_end, |seq| self.unclaimed(seq) == Ok(None));
            let before = self.entry(seq - 1);
            if before.is_in(self.lap(seq - 1)) && before.status() != Entry::END {
                return Ok(Head { seq, end: before.end(), is_closed: false });
            }
            let is_head = self.unclaimed(seq)?.is_some();
            if is_head && before.is_in(self.lap(seq - 1)) {
                return Ok(Head { seq: seq - 1, end: before.end(), is_closed: true });
            }
            // Only senders that moved on while we looked can explain the word.
            if is_head || (seq >= lap_end && self.lap_start()? <= lap_start) {
                return Err(Damaged("its newest entry is from the wrong lap"));
            }
            from = seq;
        }
    }

    /// The first message that no receiver has taken. Everything before `from` is known to be taken.
    pub(super) fn first_untaken(&self, from: u64) -> Result<u64, Damaged> {
        let (lap_start, table_len) = (self.lap_start()?, self.geometry().table_len);
        let from = from.max(lap_start - table_len).max(self.first_seq());
        Ok(first_false(from, lap_start + table_len, |seq| {
            self.state(seq).laps_after(self.lap(seq)) >= 0
        }))
    }

    /// Whether `seq` is old enough for its words to be in use by a later message.
    pub(super) fn is_long_gone(&self, seq: u64) -> bool {
        self.lap(seq) + 1 < self.header().progress.0.lap.load()
    }

    /// Every message before this one had been released when `seq - 1` was claimed.
    pub(super) fn released_before(&self, seq: u64) -> u64 {
        seq.saturating_sub(self.geometry().messages).max(self.first_seq())
    }

    /// The first message before `end` that has not been released, or `end`.
    pub(super) fn oldest(&self, end: u64) -> u64 {
        let note = &self.header().notes.0.oldest;
        let from = note.load().max(self.released_before(end)).min(end);
        let oldest = (from..end).find(|&seq| !self.is_released(seq)).unwrap_or(end);
        if oldest > note.load() {
            note.raise_to(oldest);
        }
        oldest
    }

    #[inline(always)]
    pub(super) fn is_untaken(&self, seq: u64) -> bool {
        self.state(seq) == State::untaken(self.lap(seq))
    }

    #[inline(always)]
    pub(super) fn is_released(&self, seq: u64) -> bool {
        let (state, lap) = (self.state(seq), self.lap(seq));
        state == State::free(lap) || state.laps_after(lap) > 0
    }

    /// The messages from `from` on that are taken and not released, up to `end`, with their states.
    pub(super) fn outstanding(&self, from: u64, end: u64) -> impl Iterator<Item = (u64, State)> {
        (from.max(self.oldest(end))..end).map(|seq| (seq, self.state(seq))).filter(
            |&(seq, state)| state.laps_after(self.lap(seq)) == 0 && state.status() != State::FREE,
        )
    }

    /// The bytes from the start of message `oldest` up to the position `end`.
    pub(super) fn bytes_between(&self, oldest: u64, end: u64) -> u64 {
        let geometry = self.geometry();
        let start =
            geometry.start_after(self.entry(oldest - 1).end(), self.entry(oldest).is_wide());
        geometry.distance(start, geometry.start_after(end, false))
    }
}

/// The first number in `from..end` that fails `test`, or `end`, where the passing ones come first.
/// The cost grows with the logarithm of the distance from `from`.
fn first_false(mut from: u64, mut end: u64, test: impl Fn(u64) -> bool) -> u64 {
    let mut stride = 0;
    while from < end {
        let probe = from + stride.min((end - from) / 2);
        if test(probe) {
            (from, stride) = (probe + 1, stride.saturating_mul(2) | 1);
        } else {
            end = probe;
        }
    }
    from
}
