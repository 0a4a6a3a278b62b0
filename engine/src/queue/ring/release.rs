//! What becomes of a message that was taken: it is released, acknowledged or given back.

use super::Ring;
use crate::queue::Role;
use crate::queue::format::{Progress, State};

/// In the redo log: the bits of a message's number, and all of them set for any message.
const ANY: u64 = (1 << 40) - 1;

impl Ring {
    /// Frees a message that the caller holds.
    #[inline(always)]
    pub fn release(&self, seq: u64) {
        let word = self.state_word(seq);
        word.store(State(word.load()).released().0);
        self.bell(Role::Sender).ring();
    }

    /// Rules out the redelivery of a message that the caller holds, and keeps its bytes.
    #[inline]
    pub fn acknowledge(&self, seq: u64) {
        self.state_word(seq).store(self.state(seq).with_status(State::ACKED).0);
        // Receivers that wait for the others to finish sleep on the senders' bell.
        self.bell(Role::Sender).ring();
    }

    /// Marks a message that the caller holds as one that another thread may release.
    pub fn mark_owned(&self, seq: u64) {
        self.state_word(seq).store(self.state(seq).0 | State::OWNED);
    }

    /// Lets go of a message that the caller holds. Unless acknowledged, it is handed out again.
    pub fn give_back(&self, seq: u64) {
        match self.state(seq) {
            state if state.status() == State::ACKED => self.release(seq),
            state => self.revoke(seq, state, state.deliveries()),
        }
    }

    /// Gives back a message that the caller took and never showed to anyone.
    pub fn put_back(&self, seq: u64) {
        let state = self.state(seq);
        self.revoke(seq, state, state.deliveries().saturating_sub(1));
    }

    /// Takes a message from its holder if its state is still `held`.
    #[cold]
    pub(super) fn revoke(&self, seq: u64, held: State, deliveries: u64) {
        let lap = self.lap(seq);
        if held.status() == State::ACKED {
            let _ = self.state_word(seq).replace(held.0, State::free(lap).0);
        } else {
            self.header().notes.0.redos_end.raise_to(seq + 1);
            let _ =
                self.state_word(seq).replace(held.0, State::new(lap, deliveries, 0, State::REDO).0);
        }
        self.announce_redo(Some(seq));
    }

    /// Makes the receivers look for a message that is due again: this one, or any.
    pub(super) fn announce_redo(&self, seq: Option<u64>) {
        let Progress { redo_generation, redo_log, .. } = &self.header().progress.0;
        let generation = redo_generation.add(1).wrapping_add(1);
        redo_log[generation as usize % redo_log.len()]
            .store(generation << 40 | seq.unwrap_or(ANY) & ANY);
        self.ring_both_sides();
    }

    /// Bounds on the messages that were announced after generation `from` and up to `to`. All of
    /// them come before `end`.
    pub(super) fn announced(&self, from: u64, to: u64, end: u64) -> impl Iterator<Item = [u64; 2]> {
        let log = &self.header().progress.0.redo_log;
        (0..to.wrapping_sub(from).min(log.len() as u64 + 1)).map(move |age| {
            let generation = to.wrapping_sub(age);
            let word = log[generation as usize % log.len()].load();
            let seq = end.saturating_sub(end.wrapping_sub(word) & ANY);
            if word & !ANY == generation << 40 && word & ANY != ANY {
                [seq, seq + 1]
            } else {
                [0, end]
            }
        })
    }
}
