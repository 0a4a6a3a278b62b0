//! One receiver's steps: take a message that is due again, or else the next new one.

use std::cell::Cell;

use super::mode::Solitude;
use super::view::prefetch;
use super::{Ring, Span};
use crate::queue::format::{Entry, Geometry, State};
use crate::queue::{Damaged, Role};

/// Why there is nothing to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::queue) enum NoMessage {
    /// Nobody has claimed the next message.
    Empty,
    /// The message with this number is still being written.
    Draft(u64),
    /// No new message will come, but another receiver holds this one and may give it back.
    Held(u64),
    /// No message will ever come.
    Drained,
    Damaged(Damaged),
}

impl From<Damaged> for NoMessage {
    fn from(damage: Damaged) -> Self {
        Self::Damaged(damage)
    }
}

/// A message that one receiver holds. It counts in that receiver's `Slot::borrowed`.
#[derive(Debug, Clone, Copy)]
pub(in crate::queue) struct Taken {
    pub seq: u64,
    pub payload: Span,
    pub deliveries: u32,
}

pub(in crate::queue) struct Taker {
    ring: Ring,
    me: usize,
    solitude: Solitude,
    /// Everything before this message has been taken. May be stale.
    seq: Cell<u64>,
    /// The last redo generation of which nothing is left to take.
    redo_done: Cell<u64>,
    /// A redo generation, and how far the search for its messages has got.
    redo_search: Cell<(u64, u64)>,
}

impl Taker {
    /// For the receiver that has arrived in slot `me`.
    pub fn new(ring: Ring, me: usize) -> Self {
        let generation = ring.header().progress.0.redo_generation.load();
        Self {
            me,
            solitude: Solitude::new(),
            seq: Cell::new(ring.first_seq()),
            redo_done: Cell::new(generation.wrapping_sub(1)),
            redo_search: Cell::new((generation, 0)),
            ring,
        }
    }

    #[inline(always)]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    #[inline(always)]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline(always)]
    pub fn cursor(&self) -> u64 {
        self.seq.get()
    }

    /// Whether this is the only receiver. One that is not alone tries to become so.
    #[inline(always)]
    pub fn is_alone(&self) -> bool {
        self.solitude.holds(&self.ring, Role::Receiver)
            || self.solitude.seek(&self.ring, Role::Receiver, self.me)
    }

    /// Takes the message at the cursor, if it is ready and nothing else is due.
    #[inline(always)]
    pub fn take_quickly(&self) -> Option<Taken> {
        let (ring, seq) = (&self.ring, self.seq.get());
        let (entry, lap) = (ring.entry(seq), ring.lap(seq));
        if !entry.is_in(lap) || !entry.is_committed() || self.has_redo() {
            return None;
        }
        let space = ring.space(seq, entry)?;
        // Read last: while the message is untaken, the entries above cannot have been reused.
        if !ring.is_untaken(seq) {
            return None;
        }
        self.count_borrowed(1);
        ring.slot(Role::Receiver, self.me).intent_seq.store(seq);
        if self.solitude.covers_intent(ring, Role::Receiver) {
            ring.state_word(seq).store(State::new(lap, 1, self.me, State::HELD).0);
        } else if !ring.install_hold(seq, self.me) {
            self.count_borrowed(-1);
            return None;
        }
        self.seq.set(seq + 1);
        Some(Taken { seq, payload: ring.payload(entry, space), deliveries: 1 })
    }

    /// Takes the next message, or says what stands in the way.
    pub fn take(&self) -> Result<Taken, NoMessage> {
        let ring = &self.ring;
        // A sender that aborts without end must not keep a caller here.
        let mut voids_left = ring.geometry().table_len;
        loop {
            if let Some(taken) = self.take_again()?.or_else(|| self.take_quickly()) {
                return Ok(taken);
            }
            let seq = self.seq.get();
            let (entry, lap) = (ring.entry(seq), ring.lap(seq));
            let space = ring.space(seq, entry);
            if !ring.is_untaken(seq) {
                self.catch_up()?;
            } else if !entry.is_in(lap) {
                if !entry.is_in(lap - 1) {
                    return Err(Damaged("an entry is from the wrong lap").into());
                } else if !ring.is_closing() {
                    return Err(NoMessage::Empty);
                } else if ring.close()? < seq || ring.entry(seq) == entry {
                    return Err(Damaged("its end mark is out of place").into());
                }
            } else {
                match entry.status() {
                    Entry::DRAFT => return Err(NoMessage::Draft(seq)),
                    Entry::END => self.check_drained()?,
                    Entry::VOID if voids_left == 0 => return Err(NoMessage::Empty),
                    Entry::VOID => {
                        voids_left -= 1;
                        ring.skip_void(seq);
                        ring.bell(Role::Sender).ring();
                    }
                    Entry::READY | Entry::SHORT if space.is_some() => {}
                    _ => return Err(Damaged("an entry is not valid").into()),
                }
            }
        }
    }

    /// Moves the cursor past what others have taken.
    fn catch_up(&self) -> Result<(), Damaged> {
        let seq = self.ring.first_untaken(self.seq.get())?;
        if self.seq.replace(seq) == seq {
            return Err(Damaged("a message's state is not valid"));
        }
        Ok(())
    }

    #[inline(always)]
    fn has_redo(&self) -> bool {
        self.ring.header().progress.0.redo_generation.load() != self.redo_done.get()
    }

    /// Takes the oldest message that is due for redelivery.
    fn take_again(&self) -> Result<Option<Taken>, Damaged> {
        if !self.has_redo() {
            return Ok(None);
        }
        let ring = &self.ring;
        let generation = ring.header().progress.0.redo_generation.load();
        let (searched, from) = self.redo_search.get();
        let from = if searched == generation { from } else { 0 };
        if !ring.is_untaken(self.seq.get()) {
            self.catch_up()?;
        }
        let end = self.seq.get().min(ring.header().notes.0.redos_end.load());
        for (seq, state) in
            ring.outstanding(from, end).filter(|(_, state)| state.status() == State::REDO)
        {
            if let Some(taken) = self.retake(seq, state)? {
                self.redo_search.set((generation, seq + 1));
                return Ok(Some(taken));
            }
        }
        self.redo_done.set(generation);
        Ok(None)
    }

    fn retake(&self, seq: u64, due: State) -> Result<Option<Taken>, Damaged> {
        let ring = &self.ring;
        let deliveries = (due.deliveries() + 1).min(State::MAX_DELIVERIES);
        let held = State::new(ring.lap(seq), deliveries, self.me, State::HELD);
        self.count_borrowed(1);
        if ring.state_word(seq).replace(due.0, held.0).is_err() {
            self.count_borrowed(-1);
            return Ok(None);
        }
        if deliveries > 1 {
            ring.header().notes.0.redelivered.add(1);
        }
        let entry = ring.entry(seq);
        let space = ring.space(seq, entry).ok_or(Damaged("an entry is not valid"))?;
        Ok(Some(Taken { seq, payload: ring.payload(entry, space), deliveries: deliveries as u32 }))
    }

    /// For when no new message will come. `Ok` means that an old one is due again.
    pub fn check_drained(&self) -> Result<(), NoMessage> {
        let (mut mine, mut others) = (false, None);
        for (seq, state) in self.ring.outstanding(0, self.seq.get()) {
            match state.status() {
                State::REDO => {
                    // Whoever made it so may not have said so yet.
                    self.ring.header().notes.0.redos_end.raise_to(seq + 1);
                    self.ring.header().progress.0.redo_generation.add(1);
                    return Ok(());
                }
                State::HELD if state.owner() == self.me => mine = true,
                State::HELD => others = others.or(Some(seq)),
                _ => {}
            }
        }
        // Two receivers that each hold a message would wait for each other for ever.
        Err(others.filter(|_| !mine).map_or(NoMessage::Drained, NoMessage::Held))
    }

    /// Whether [`Self::take`] has anything new to look at.
    #[inline(always)]
    pub fn is_promising(&self) -> bool {
        let seq = self.seq.get();
        let entry = self.ring.entry(seq);
        let is_pending = entry.is_in(self.ring.lap(seq) - 1) || entry.status() == Entry::DRAFT;
        !is_pending || self.has_redo()
    }

    /// Gets ready for the next message, and returns a function that keeps its first bytes coming:
    /// they then cross between the cores together with its entry, not after it.
    #[inline(always)]
    pub fn prepare(&self) -> impl Fn() {
        let seq = self.seq.get();
        prefetch::<true, _>(self.ring.state_word(seq));
        let start = self.ring.geometry().start_after(self.ring.entry(seq - 1).end(), false);
        move || self.ring.prefetch_payload::<false>(start, 0)
    }

    /// Whether this receiver's borrowed messages leave no room for the one that it is waiting for.
    pub fn blocks_itself(&self) -> bool {
        let (ring, seq) = (&self.ring, self.seq.get());
        if ring.slot(Role::Receiver, self.me).borrowed.load() == 0 {
            return false;
        }
        let oldest = ring.oldest(seq);
        let state = ring.state(oldest);
        let is_mine =
            oldest < seq && state.is_in_use() && state.owner() == self.me && !state.is_owned();
        is_mine && ring.is_full(oldest, seq) && matches!(ring.unclaimed(seq), Ok(Some(_)))
    }

    /// Only this receiver writes the count, so no atomic addition is needed.
    #[inline(always)]
    pub fn count_borrowed(&self, change: i64) {
        let borrowed = &self.ring.slot(Role::Receiver, self.me).borrowed;
        borrowed.store(borrowed.load().wrapping_add_signed(change));
    }
}

impl Ring {
    /// Takes the new message `seq` for `owner`. True also if someone has done so on its behalf.
    #[inline(always)]
    pub(super) fn install_hold(&self, seq: u64, owner: usize) -> bool {
        let lap = self.lap(seq);
        let held = State::new(lap, 1, owner, State::HELD);
        match self.state_word(seq).replace(State::free(lap.wrapping_sub(1)).0, held.0) {
            Ok(_) => true,
            Err(found) => found == held.0,
        }
    }

    /// The space of message `seq`, if `entry` and the one before it describe a possible one.
    #[inline(always)]
    fn space(&self, seq: u64, entry: Entry) -> Option<Span> {
        let start = self.geometry().start_after(self.entry(seq - 1).end(), entry.is_wide());
        self.span(start, Geometry::difference(start, entry.end()))
    }

    #[inline(always)]
    fn payload(&self, entry: Entry, space: Span) -> Span {
        if entry.status() == Entry::SHORT { self.read_trailer(space) } else { space }
    }
}
