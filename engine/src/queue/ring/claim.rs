//! One sender's steps: find room, claim the next entry, then commit or abort it.

use super::mode::Solitude;
use super::{Ring, Span};
use crate::queue::format::{Entry, Geometry, NARROW, State};
use crate::queue::{Damaged, Role};

/// Room is worked out for at most this many messages ahead. That bounds the pause for it, and
/// keeps a cached limit within the range in which positions compare.
const HORIZON: u64 = 256;
/// How far past its payload a sender asks for cache lines.
const WRITE_AHEAD: u64 = 1024;

/// Why a claim failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::queue) enum NoClaim {
    Full,
    Closed,
    Damaged(Damaged),
}

impl From<Damaged> for NoClaim {
    fn from(damage: Damaged) -> Self {
        Self::Damaged(damage)
    }
}

/// Space that one sender may write until it commits or aborts.
#[derive(Debug, Clone, Copy)]
pub(in crate::queue) struct Claim {
    seq: u64,
    entry: Entry,
    pub space: Span,
}

pub(in crate::queue) struct Claimer {
    ring: Ring,
    me: usize,
    solitude: Solitude,
    /// The next message. Exact while this sender is alone, and otherwise a lower bound.
    seq: u64,
    /// Where message `seq - 1` ends.
    end: u64,
    /// Everything before this message has been released. May be stale.
    oldest: u64,
    /// Messages before this one fit, as far as their number goes. May be stale.
    seq_limit: u64,
    /// Payloads that end by this position fit. May be stale, and is never in a later turn than `end`.
    end_limit: u64,
}

impl Claimer {
    /// For the sender that has arrived in slot `me`.
    pub fn new(ring: Ring, me: usize) -> Self {
        Self {
            ring,
            me,
            solitude: Solitude::new(),
            seq: 0,
            end: 0,
            oldest: 0,
            seq_limit: 0,
            end_limit: 0,
        }
    }

    #[inline(always)]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Claims `len` bytes if the cached cursor and limits suffice. The last claim must be finished.
    #[inline(always)]
    pub fn claim_quickly(&mut self, len: u64, wide: bool) -> Option<Claim> {
        let claim = self.plan(len, wide).filter(|claim| self.fits(claim))?;
        self.stake(claim).then_some(claim)
    }

    /// Claims `len` bytes (at most the byte capacity) if there is room. The last claim must be finished.
    pub fn claim(&mut self, len: u64, wide: bool) -> Result<Claim, NoClaim> {
        loop {
            self.solitude.seek(&self.ring, Role::Sender, self.me);
            let head = self.ring.head(self.seq)?;
            if head.is_closed || self.ring.is_closing() {
                self.ring.close()?;
                return Err(NoClaim::Closed);
            }
            (self.seq, self.end) = (head.seq, head.end);
            let claim = self.plan(len, wide).ok_or(Damaged("an entry ends outside the ring"))?;
            if (self.fits(&claim) || self.find_room(&claim)?) && self.stake(claim) {
                return Ok(claim);
            }
            // Another sender was first, unless the entry is damaged.
            self.ring.unclaimed(claim.seq)?;
        }
    }

    #[inline(always)]
    fn plan(&self, len: u64, wide: bool) -> Option<Claim> {
        // An empty message takes a word too, so that no entry ever equals an earlier one.
        let len = if len == 0 { NARROW } else { len };
        let start = self.ring.geometry().start_after(self.end, wide);
        let space = self.ring.span(start, len)?;
        let flags = Entry::DRAFT | if wide { Entry::WIDE } else { 0 };
        let entry = Entry::new(start + len, self.ring.lap(self.seq), self.me, flags);
        Some(Claim { seq: self.seq, entry, space })
    }

    #[inline(always)]
    fn fits(&self, claim: &Claim) -> bool {
        let spare = Geometry::difference(claim.entry.end(), self.end_limit);
        claim.seq < self.seq_limit && spare <= self.ring.geometry().bytes
    }

    /// Makes a planned claim, unless another sender was first.
    #[inline(always)]
    fn stake(&mut self, claim: Claim) -> bool {
        let slot = self.ring.slot(Role::Sender, self.me);
        slot.intent_entry.store(claim.entry.0);
        slot.intent_seq.store(claim.seq);
        // While alone, the intent is the claim. Receivers poll the entry, so it is written once.
        if !self.solitude.covers_intent(&self.ring, Role::Sender) {
            if !self.ring.install_entry(claim.seq, claim.entry) {
                return false;
            }
            if self.solitude.seek(&self.ring, Role::Sender, self.me) {
                self.seq_limit = 0; // Those who left may have moved the head.
            }
        }
        (self.seq, self.end) = (claim.seq + 1, claim.entry.end());
        self.ring.prefetch_payload::<true>(self.end, WRITE_AHEAD);
        true
    }

    /// Renews the limits until `claim` fits. `false` means that the cursor is stale.
    fn find_room(&mut self, claim: &Claim) -> Result<bool, NoClaim> {
        let (ring, seq) = (&self.ring, self.seq);
        let geometry = ring.geometry();
        // Padding can take the claim into the next turn, where `end_limit` does not reach.
        let next = geometry.start_after(self.end, false);
        let start = geometry.start_after(self.end, claim.entry.is_wide());
        let needed = geometry.distance(next, start) + claim.space.len() as u64;
        ring.open_lap(seq);
        self.oldest = self.oldest.max(ring.released_before(seq));
        // A message far behind the oldest is too many turns away to measure from.
        let mut scan_len = if seq <= self.seq_limit { 2 * HORIZON } else { geometry.messages };
        loop {
            let scan_end =
                seq.min(self.oldest + std::mem::replace(&mut scan_len, geometry.messages));
            let stuck =
                (self.oldest..scan_end).find(|&old| !ring.is_released(old) && !ring.skip_void(old));
            self.oldest = stuck.unwrap_or(scan_end);
            let is_empty = self.oldest >= seq;
            let used = if is_empty { 0 } else { ring.bytes_between(self.oldest, self.end) };
            // The entries just read are reused only after `seq` has been claimed.
            if ring.unclaimed(seq)?.is_none() {
                return Ok(false);
            }
            if used > geometry.ring_len && stuck.is_none() {
                continue;
            } else if used > geometry.ring_len {
                return Err(Damaged("its messages take more room than there is").into());
            }
            let lap_end = (seq | (geometry.table_len - 1)) + 1;
            self.seq_limit = (self.oldest + geometry.messages).min(seq + HORIZON).min(lap_end);
            self.end_limit = (next + geometry.bytes).wrapping_sub(used);
            // The oldest message's padding is free, so one of the whole capacity always fits.
            if is_empty || (seq < self.seq_limit && used + needed <= geometry.bytes) {
                return Ok(true);
            }
            if stuck.is_some() {
                ring.note_refusal(self.oldest, seq);
                return Err(NoClaim::Full);
            }
        }
    }

    /// Shows a claim to others, so that they can name this sender while they wait for it.
    #[inline(always)]
    pub fn announce(&self, claim: Claim) {
        self.ring.entry_word(claim.seq).store(claim.entry.0);
    }

    /// Hands the first `len` bytes of a claim to the receivers.
    #[inline(always)]
    pub fn commit(&self, claim: Claim, len: usize) {
        let entry = if len == claim.space.len() {
            claim.entry.with_status(Entry::READY)
        } else {
            self.truncate(claim, len)
        };
        self.ring.entry_word(claim.seq).store(entry.0);
        self.ring.bell(Role::Receiver).ring();
    }

    /// The next message may have been placed already, so the claim's last word stays its last.
    #[inline]
    fn truncate(&self, claim: Claim, len: usize) -> Entry {
        let (space, word) = (claim.space.len(), NARROW as usize);
        if len.div_ceil(word) == space.div_ceil(word) {
            return claim.entry.shortened((space - len) as u64).with_status(Entry::READY);
        }
        self.ring.write_trailer(claim.space, len);
        claim.entry.with_status(Entry::SHORT)
    }

    #[cold]
    pub fn abort(&self, claim: Claim) {
        self.announce(claim);
        self.ring.void(claim.seq, claim.entry);
    }

    /// After a refusal: whether enough has been released to try again. In a deep queue it looks
    /// some way ahead, which keeps it off the cache line that the receiver is writing.
    #[inline(always)]
    pub fn is_promising(&self) -> bool {
        self.ring.is_released(self.oldest + (self.seq.saturating_sub(self.oldest) / 8).min(HORIZON))
    }

    /// After a refusal: the message that stood in the way.
    pub fn obstacle(&self) -> u64 {
        self.oldest
    }
}

impl Ring {
    /// Claims `seq` with `entry`. True also if someone has done so on the claimant's behalf.
    #[inline(always)]
    pub(super) fn install_entry(&self, seq: u64, entry: Entry) -> bool {
        let swapped = matches!(self.unclaimed(seq), Ok(Some(old)) if self.entry_word(seq).replace(old.0, entry.0).is_ok());
        swapped || self.entry(seq) == entry
    }

    /// Aborts a draft, unless that has been done.
    pub(super) fn void(&self, seq: u64, draft: Entry) {
        let notes = &self.header().notes.0;
        notes.voids_end.raise_to(seq.wrapping_add(1));
        if self.entry_word(seq).replace(draft.0, draft.with_status(Entry::VOID).0).is_ok() {
            notes.aborted.add(1);
        }
        self.ring_both_sides();
    }

    /// Releases `seq` if it is void, and says whether it is released now. All before it are taken.
    pub(super) fn skip_void(&self, seq: u64) -> bool {
        let (entry, lap) = (self.entry(seq), self.lap(seq));
        if !entry.is_in(lap) || entry.status() != Entry::VOID {
            return false;
        }
        let _ = self.state_word(seq).replace(State::free(lap - 1).0, State::free(lap).0);
        self.is_released(seq)
    }

    pub fn ring_both_sides(&self) {
        Role::BOTH.into_iter().for_each(|role| self.bell(role).ring_for_all());
    }
}
