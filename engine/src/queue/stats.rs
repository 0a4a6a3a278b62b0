//! A snapshot of a queue for people and monitors.

use std::fmt;
use std::time::Duration;

use super::member::pid_namespace;
use super::ring::Ring;
use super::wait::now_ms;
use super::{Capacity, Damaged, Queue, Role};

/// A queue's state, from [`Queue::stats`]. The figures agree with each other while nobody sends or
/// receives. A process that is killed just as it counts an event can leave a counter one off.
///
/// ```
/// # use corelane_engine as corelane;
/// # use corelane::queue::{Capacity, Queue, Role};
/// let queue = Queue::anonymous(Capacity::new(16, 4096))?;
/// let mut sender = queue.sender()?;
/// sender.send(b"tick")?;
/// let stats = queue.stats()?;
/// assert_eq!((stats.queued, stats.sent, stats.holders[0].role), (1, 1, Role::Sender));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The queue's bounds.
    pub capacity: Capacity,
    /// The size of its shared memory.
    pub memory_bytes: u64,
    /// Whether it has been closed.
    pub is_closed: bool,
    /// Messages that wait for a receiver.
    pub queued: u64,
    /// Messages that receivers hold and have not acknowledged.
    pub held: u64,
    /// Messages that are being written.
    pub drafts: u64,
    /// The part of the byte capacity from the oldest unreleased message to the newest.
    pub used_bytes: u64,
    /// Messages accepted since the queue was made.
    pub sent: u64,
    /// Of those, the ones that have been handed out.
    pub received: u64,
    /// Times that a message was handed out again.
    pub redelivered: u64,
    /// Drafts that were dropped, or whose sender died.
    pub aborted: u64,
    /// Senders and receivers that were found dead.
    pub deaths: u64,
    /// The living senders, then the living receivers.
    pub holders: Vec<Holder>,
    /// Who keeps senders waiting, and who keeps receivers waiting.
    pub blockers: Vec<Blocker>,
}

/// One sender or receiver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Which of the two it is.
    pub role: Role,
    /// Its process, as that process sees itself.
    pub pid: u32,
    /// Whether that process is in another PID namespace, so that `pid` means something else here.
    pub in_other_namespace: bool,
}

/// A sender whose open draft, or a receiver whose held message, keeps others waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// Who it is.
    pub holder: Holder,
    /// The side that has to wait.
    pub blocks: Role,
    /// The time since a waiter or [`Queue::stats`] first found it in the way.
    pub duration: Duration,
}

impl Stats {
    pub(super) fn of(queue: &Queue) -> Result<Self, Damaged> {
        let ring = &queue.ring;
        Role::BOTH.into_iter().for_each(|role| ring.sweep(role));
        let is_closed = queue.is_closed();
        let tally = ring.tally()?;
        let mut blockers = Vec::new();
        for waiter in Role::BOTH {
            if let Some(seq) = ring.obstacle(waiter, &tally) {
                blockers.extend(Blocker::of(ring, waiter, seq)?);
            }
        }
        let holders = |role| ring.tenants(role).map(move |owner| Holder::of(ring, role, owner));
        let notes = &ring.header().notes.0;
        Ok(Self {
            capacity: queue.capacity(),
            memory_bytes: ring.geometry().file_len(),
            is_closed,
            queued: tally.queued,
            held: ring.held(&tally),
            drafts: tally.drafts,
            used_bytes: ring.used_bytes(&tally),
            sent: tally.sent,
            received: tally.received,
            redelivered: notes.redelivered.load(),
            aborted: notes.aborted.load(),
            deaths: notes.deaths.load(),
            holders: Role::BOTH.into_iter().flat_map(holders).collect(),
            blockers,
        })
    }
}

impl Holder {
    fn of(ring: &Ring, role: Role, owner: usize) -> Self {
        let slot = ring.slot(role, owner);
        Self {
            role,
            pid: slot.pid.load() as u32,
            in_other_namespace: slot.pid_namespace.load() != pid_namespace(),
        }
    }
}

impl Blocker {
    /// Whoever is writing or reading message `seq`, which keeps the side `blocks` waiting.
    pub(super) fn of(ring: &Ring, blocks: Role, seq: u64) -> Result<Option<Self>, Damaged> {
        Ok(ring.holder(seq)?.map(|(role, owner)| Self {
            holder: Holder::of(ring, role, owner),
            blocks,
            duration: Duration::from_millis(ring.note_stall(blocks, seq, now_ms())),
        }))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.in_other_namespace { " in another PID namespace" } else { "" };
        write!(f, "{} with pid {}{place}", self.role, self.pid)
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let means = match self.holder.role {
            Role::Sender => "an open draft",
            Role::Receiver => "a held message",
        };
        write!(
            f,
            "the {} has blocked {}s with {means} for {:?}",
            self.holder, self.blocks, self.duration
        )
    }
}
