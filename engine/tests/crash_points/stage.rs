//! One run: a small queue, the victim, and the others, who must be able to finish whatever befalls it.

use std::time::{Duration, Instant};

use corelane_engine::queue::{Queue, Role};

use crate::actor::{Actor, CAPACITY, Journal, Refusal};
use crate::ledger::{self, Records};
use crate::remote::{Act, Progress, Remote};
use crate::rig::{Name, PATIENCE, State, wait_until};

/// A wait that is long enough to sleep, and so to look for the dead.
const MOMENT: Duration = Duration::from_micros(200);

pub struct Stage {
    pub victim: Remote,
    /// The side that the setting has put the victim on.
    pub victim_role: Option<Role>,
    /// In the test's own process, like the newcomer.
    pub survivor: Actor,
    /// Has no handles until after the victim is hit, and so gets a slot that another has had.
    pub newcomer: Actor,
    /// The processes that the setting has killed or left asleep.
    extras: Vec<Remote>,
    place: String,
    name: Name,
    /// Keeps an anonymous queue in being.
    anonymous: Option<Queue>,
}

impl Stage {
    /// The queue is made by whoever first needs it.
    pub fn named() -> Self {
        Self::new(None)
    }

    pub fn anonymous() -> Self {
        Self::new(Some(Queue::anonymous(CAPACITY).unwrap()))
    }

    fn new(anonymous: Option<Queue>) -> Self {
        let name = Name::unique();
        let place = anonymous.as_ref().map_or(name.to_string(), |queue| queue.id().to_string());
        let local = |number| Actor::new(&place, number, Journal::Kept(Default::default()));
        let (survivor, newcomer, victim) = (local(1), local(2), Remote::spawn(&place, 3));
        Self {
            victim,
            victim_role: None,
            survivor,
            newcomer,
            extras: vec![],
            place,
            name,
            anonymous,
        }
    }

    /// Adds a process whose act ends with its death, or with a wait for the queue.
    pub fn add(&mut self, act: Act, end: Progress) {
        let mut extra = Remote::spawn(&self.place, 4 + self.extras.len() as u32);
        assert_eq!(extra.start(act), end);
        self.extras.push(extra);
    }

    /// Gives the victim room or a message whenever it waits, until it is done or hit.
    pub fn help_victim(&mut self) -> Progress {
        help(&mut self.victim, &mut self.survivor)
    }

    /// Has the survivor send `count` messages and receive all there are, joining only where it has
    /// no handle. False if the queue is closed, or if a claim of the stopped victim is in the way.
    pub fn traffic(&mut self, count: usize) -> bool {
        self.survivor.join_both();
        let (started, mut limit, mut sent) = (Instant::now(), Duration::ZERO, 0);
        while sent < count {
            let outcome = self.survivor.send_within(limit);
            while self.survivor.receive_within(limit).is_ok() {}
            match outcome {
                Ok(()) => (sent, limit) = (sent + 1, Duration::ZERO),
                Err(Refusal::Closed) => return false,
                Err(refusal) if !limit.is_zero() && self.blames_stopped_victim(refusal) => {
                    return false;
                }
                Err(refusal) => {
                    assert!(started.elapsed() < PATIENCE, "the queue is stuck: {refusal:?}");
                    limit = MOMENT;
                }
            }
        }
        true
    }

    /// Receives until the queue has ended, or until a claim of the stopped victim is in the way.
    pub fn drain_closed(&mut self) {
        self.survivor.join(Role::Receiver);
        wait_until("the closed queue to end", || {
            loop {
                match self.survivor.receive_within(MOMENT) {
                    Ok(()) => {}
                    Err(Refusal::Closed) => return true,
                    Err(refusal) => return self.blames_stopped_victim(refusal),
                }
            }
        });
    }

    fn blames_stopped_victim(&mut self, refusal: Refusal) -> bool {
        let Refusal::Blocked(Some(blocker)) = refusal else { return false };
        let child = &self.victim.child;
        blocker.holder.pid == child.pid() && child.state() == State::Stopped
    }

    /// Lets everybody finish, and checks that nothing is lost, doubled, stuck or left over.
    pub fn conclude(mut self) {
        // Until now nobody new has come, so the dead were left to those who needed their claims.
        self.survivor.join_both();
        let mut deaths = 0;
        for remote in self.extras.iter_mut().chain([&mut self.victim]) {
            if help(remote, &mut self.survivor) == Progress::Killed {
                deaths += 1;
            } else {
                remote.run(Actor::carry_on);
                remote.run(Actor::leave);
            }
        }
        if !self.survivor.queue().is_closed() {
            self.use_whole_capacity();
            self.survivor.close();
        }
        self.drain_closed();
        self.survivor.leave();

        let stats = self.survivor.queue().stats().unwrap();
        assert_eq!((stats.queued, stats.held, stats.drafts, stats.used_bytes), (0, 0, 0, 0));
        assert_eq!((stats.holders, stats.blockers), (vec![], vec![]));
        assert!(stats.deaths <= 2 * u64::from(deaths), "a living handle was taken for dead");
        self.survivor.queue().unlink().unwrap();
        assert!(!self.name.path().exists());
        drop(self.anonymous);

        let locals = [self.survivor, self.newcomer].map(|actor| match actor.journal {
            Journal::Kept(records) => records.into_inner(),
            Journal::Told(_) => unreachable!("these two are in this process"),
        });
        let remotes = self.extras.iter().chain([&self.victim]).map(|remote| &remote.records);
        ledger::audit(&remotes.chain(&locals).collect::<Vec<&Records>>(), deaths);
    }

    fn use_whole_capacity(&mut self) {
        let survivor = &mut self.survivor;
        // This fits only into an empty queue.
        wait_until("room for a message of the whole capacity", || {
            while survivor.receive_within(Duration::ZERO).is_ok() {}
            survivor.send_sized(CAPACITY.bytes(), MOMENT).is_ok()
        });
        survivor.await_message();
        for _ in 0..CAPACITY.messages() {
            assert_eq!(survivor.send_within(Duration::ZERO), Ok(()));
        }
        assert_eq!(survivor.send_within(Duration::ZERO), Err(Refusal::Blocked(None)));
    }
}

fn help(remote: &mut Remote, helper: &mut Actor) -> Progress {
    let started = Instant::now();
    loop {
        match remote.progress() {
            Progress::Asleep => helper.carry_on(),
            other => return other,
        }
        assert!(started.elapsed() < PATIENCE, "a sleeper does not wake");
    }
}
