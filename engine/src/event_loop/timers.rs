//! Timers. They live in a tree, and the kernel is told only how long the loop may sleep.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::table::{Key, Table};
use super::{ConnectionId, Context, ListenerId, TimerId};

/// A longer time counts as this one, which no clock overflows with.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Once,
    Every(Duration),
    Linger(ConnectionId),
    AcceptAgain(ListenerId),
}

/// A timer's place in the order: its time, and for equal times the order of setting.
type Due = (Instant, u64, Key);

#[derive(Default)]
pub(super) struct Timers {
    table: Table<(Instant, u64, Purpose)>,
    order: BTreeSet<Due>,
    /// The time of the first in `order`.
    next: Option<Instant>,
    /// How many timers have been set.
    count: u64,
    /// When a timer last fired. None is set before it, or it could stay first for ever.
    floor: Option<Instant>,
}

impl Timers {
    #[inline]
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn after(&mut self, delay: Duration, purpose: Purpose) -> Key {
        self.set(Instant::now() + delay.min(LONGEST), purpose)
    }

    fn set(&mut self, due: Instant, purpose: Purpose) -> Key {
        let due = self.floor.map_or(due, |floor| floor.max(due));
        self.count += 1;
        let key = self.table.insert((due, self.count, purpose));
        self.order.insert((due, self.count, key));
        self.next = Some(self.next.map_or(due, |next| next.min(due)));
        key
    }

    pub fn cancel(&mut self, key: Key) -> bool {
        let Some((due, number, _)) = self.table.remove(key) else { return false };
        self.order.remove(&(due, number, key));
        self.next = self.order.first().map(|first| first.0);
        true
    }

    /// A mark for [`Self::pop`] that leaves out the timers that are set from now on.
    pub fn mark(&self) -> u64 {
        self.count
    }

    /// The first timer, if it is due at `now` and was set before `mark`.
    pub fn pop(&mut self, now: Instant, mark: u64) -> Option<(Key, Purpose)> {
        let &(due, number, key) =
            self.order.first().filter(|first| first.0 <= now && first.1 <= mark)?;
        let entry = self.table.get_mut(key).expect("the order holds only timers of the table");
        let purpose = entry.2;
        self.floor = Some(now);
        if let Purpose::Every(period) = purpose {
            // Ticks that were missed are left out, and the rest keep their phase.
            let late = Duration::from_nanos_u128((now - due).as_nanos() % period.as_nanos());
            entry.0 = now + (period - late);
            self.order.pop_first();
            self.order.insert((entry.0, number, key));
            self.next = self.order.first().map(|first| first.0);
        } else {
            self.cancel(key);
        }
        Some((key, purpose))
    }
}

impl Context {
    /// Gives one [`Timer`](super::Event::Timer) event at `due`, and never before. Timers fire in the
    /// order of their times, and of their setting where those are equal or past.
    pub fn timer_at(&mut self, due: Instant) -> TimerId {
        TimerId(self.timers.set(due, Purpose::Once))
    }

    /// As [`Self::timer_at`], `delay` from now.
    pub fn timer_after(&mut self, delay: Duration) -> TimerId {
        TimerId(self.timers.after(delay, Purpose::Once))
    }

    /// Gives an event every `period` from now, without drift, until it is cancelled. Ticks that pass
    /// while the handler is busy count as one.
    pub fn timer_every(&mut self, period: Duration) -> TimerId {
        let period = period.clamp(Duration::from_nanos(1), LONGEST);
        TimerId(self.timers.after(period, Purpose::Every(period)))
    }

    /// Says whether the timer was still set. Either way it gives no event after this.
    pub fn cancel_timer(&mut self, timer: TimerId) -> bool {
        self.timers.cancel(timer.0)
    }
}
