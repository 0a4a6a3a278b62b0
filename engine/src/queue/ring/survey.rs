//! Looking at a queue from outside: its depth, its counters, and who is in the way.

use super::Ring;
use crate::queue::format::{Entry, SLOTS, State};
use crate::queue::{Damaged, Role};

/// Counts that are exact while nobody sends or receives.
#[derive(Debug, Clone, Copy)]
pub(in crate::queue) struct Tally {
    /// Committed, and waiting for a receiver.
    pub queued: u64,
    pub drafts: u64,
    pub sent: u64,
    /// Handed out at least once.
    pub received: u64,
    /// The first message that no receiver has taken, and the first that no sender has claimed.
    untaken: u64,
    head: u64,
}

impl Ring {
    /// Reads only the part of the tables in which drafts were aborted or messages given back.
    pub fn tally(&self) -> Result<Tally, Damaged> {
        let notes = &self.header().notes.0;
        let untaken = self.first_untaken(0)?;
        let head = self.head(0)?.seq;
        let from = untaken.max(self.released_before(head));

        let has_status = |seq: u64, status| self.entry(seq).status() == status;
        let voids = (from..head.min(notes.voids_end.load()))
            .filter(|&seq| has_status(seq, Entry::VOID))
            .count() as u64;
        let is_drafting = |&sender: &usize| {
            let seq = self.slot(Role::Sender, sender).intent_seq.load();
            (from..head).contains(&seq)
                && has_status(seq, Entry::DRAFT)
                && self.entry(seq).owner() == sender
        };
        let drafts = self.tenants(Role::Sender).filter(is_drafting).count() as u64;
        let (mut redos, mut put_back) = (0, 0);
        for (_, state) in self.outstanding(0, untaken.min(notes.redos_end.load())) {
            redos += u64::from(state.status() == State::REDO);
            put_back += u64::from(state.deliveries() == 0);
        }

        let new = head.saturating_sub(from).saturating_sub(voids + drafts);
        let sent =
            head.saturating_sub(self.first_seq() + drafts).saturating_sub(notes.aborted.load());
        Ok(Tally {
            queued: new + redos,
            drafts,
            sent,
            received: sent.saturating_sub(new + put_back),
            untaken,
            head,
        })
    }

    /// The messages that receivers hold and have not acknowledged.
    pub fn held(&self, tally: &Tally) -> u64 {
        self.count(tally.untaken, State::HELD)
    }

    /// How many messages before `end` have this status.
    pub(super) fn count(&self, end: u64, status: u64) -> u64 {
        self.outstanding(0, end).filter(|(_, state)| state.status() == status).count() as u64
    }

    /// The part of the byte capacity that cannot be used now.
    pub fn used_bytes(&self, tally: &Tally) -> u64 {
        self.bytes_in(self.oldest(tally.head), tally.head).min(self.geometry().bytes)
    }

    fn bytes_in(&self, oldest: u64, head: u64) -> u64 {
        if oldest < head { self.bytes_between(oldest, self.entry(head - 1).end()) } else { 0 }
    }

    /// Both numbers only grow, so their sum stays the same exactly while the refusal stands.
    pub(super) fn note_refusal(&self, oldest: u64, head: u64) {
        let refused_at = &self.header().refused_at.0;
        if refused_at.load() != oldest + head {
            refused_at.store(oldest + head);
        }
    }

    /// Whether there is no room for any message, or none for one that a sender has tried.
    pub(super) fn is_full(&self, oldest: u64, head: u64) -> bool {
        let geometry = self.geometry();
        oldest < head
            && (head - oldest >= geometry.messages
                || self.bytes_in(oldest, head) >= geometry.bytes
                || self.header().refused_at.0.load() == oldest + head)
    }

    /// The message that keeps `waiter`'s side waiting, if someone's draft or hold could be why.
    pub fn obstacle(&self, waiter: Role, tally: &Tally) -> Option<u64> {
        match waiter {
            Role::Sender => {
                Some(self.oldest(tally.head)).filter(|&oldest| self.is_full(oldest, tally.head))
            }
            Role::Receiver => (tally.untaken..tally.head)
                .find(|&seq| self.entry(seq).status() != Entry::VOID)
                .filter(|&seq| self.entry(seq).status() == Entry::DRAFT),
        }
    }

    /// The slot of whoever is writing or reading message `seq`, which has been claimed.
    pub fn holder(&self, seq: u64) -> Result<Option<(Role, usize)>, Damaged> {
        let (entry, state, lap) = (self.entry(seq), self.state(seq), self.lap(seq));
        let holder = if state == State::untaken(lap) {
            (entry.is_in(lap) && entry.status() == Entry::DRAFT)
                .then_some((Role::Sender, entry.owner()))
        } else if state == State::free(lap)
            || (state.laps_after(lap) == 0 && state.status() == State::REDO)
            || (state.laps_after(lap) > 0 && self.header().progress.0.lap.load() > lap)
        {
            None
        } else if state.laps_after(lap) == 0 && state.is_in_use() {
            Some((Role::Receiver, state.owner()))
        } else {
            return Err(Damaged("a message's state is not valid"));
        };
        match holder {
            Some((_, SLOTS..)) => Err(Damaged("a message's holder is out of range")),
            _ => Ok(holder),
        }
    }

    /// For how many milliseconds message `seq` has been known to hold up `waiter`'s side.
    pub fn note_stall(&self, waiter: Role, seq: u64, now_ms: u64) -> u64 {
        const TIME: u64 = (1 << 40) - 1;
        let stall = &self.side(waiter).watch.0.stall;
        let noted = stall.load();
        if noted != 0 && noted & !TIME == seq << 40 {
            return (now_ms & TIME).saturating_sub(noted & TIME);
        }
        stall.store(seq << 40 | now_ms & TIME);
        0
    }
}
