//! What becomes of a message that was taken: it is released, acknowledged or given back.

use super::Ring;
use crate::queue::Role;
use crate::queue::format::State;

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
        self.announce_redo();
    }

    pub(super) fn announce_redo(&self) {
        self.header().progress.0.redo_generation.add(1);
        self.ring_both_sides();
    }
}
