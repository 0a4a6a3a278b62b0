//! The protocol against a model of torch's processes and of `/dev/shm`, on a fake clock.
//!
//! The model has no leases, so the ledger alone must keep what is held or pickled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::tests::{name, seeded};
use super::{Action, Check, Protocol, Settings, Verdict};
use crate::name::Name;
use crate::record::{Kind, Record};

const GRACE: Duration = Duration::from_millis(100);
/// Process `n` writes to connection `n % CONNECTIONS`.
const PROCESSES: usize = 4;
const CONNECTIONS: usize = 2;

#[derive(Debug, Clone)]
enum Step {
    Create,
    Pickle(Index),
    Unpickle(Index),
    Release(Index),
    /// A new process takes its place.
    Kill,
    /// Kills everyone on its connection, and only the connection's end is seen.
    KillGroup,
    Wait(u64),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => Just(Step::Create),
        3 => any::<Index>().prop_map(Step::Pickle),
        3 => any::<Index>().prop_map(Step::Unpickle),
        3 => any::<Index>().prop_map(Step::Release),
        2 => Just(Step::Kill),
        1 => Just(Step::KillGroup),
        2 => (0..150_u64).prop_map(Step::Wait),
    ]
}

struct File {
    count: u32,
    last_death: Option<Instant>,
}

struct World {
    protocol: Protocol<usize>,
    now: Instant,
    files: BTreeMap<Name, File>,
    /// Each process's pid and mappings.
    processes: [(i32, Vec<Name>); PROCESSES],
    handles: Vec<Name>,
    created: u64,
    unconfirmed: u64,
}

impl World {
    fn new() -> Self {
        let now = Instant::now();
        let mut protocol = Protocol::new(Settings::new(GRACE, None), now);
        (0..CONNECTIONS).for_each(|id| protocol.handle_connected(id));
        let processes = std::array::from_fn(|process| (process as i32 + 1, Vec::new()));
        Self {
            protocol,
            now,
            files: BTreeMap::new(),
            processes,
            handles: Vec::new(),
            created: 0,
            unconfirmed: 0,
        }
    }

    /// `process` does `step`, and writes its record in pieces of `piece_len`.
    fn step(&mut self, process: usize, step: Step, piece_len: usize) {
        let (connection, held) = (process % CONNECTIONS, &mut self.processes[process].1);
        match step {
            Step::Create => {
                self.created += 1;
                let name = name(self.created);
                held.push(name);
                self.send(process, Kind::Register, name, piece_len);
                self.files.insert(name, File { count: 1, last_death: None });
            }
            Step::Pickle(which) if !held.is_empty() => {
                self.files.get_mut(which.get(held)).unwrap().count += 1;
                self.handles.push(*which.get(held));
            }
            Step::Unpickle(which) if !self.handles.is_empty() => {
                let name = self.handles.swap_remove(which.index(self.handles.len()));
                held.push(name);
                self.send(process, Kind::Register, name, piece_len);
            }
            Step::Release(which) if !held.is_empty() => {
                let name = held.swap_remove(which.index(held.len()));
                self.files.get_mut(&name).unwrap().count -= 1;
                self.files.retain(|_, file| file.count > 0);
                self.send(process, Kind::Free, name, piece_len);
            }
            Step::Kill => {
                let pid = self.replace(process);
                self.protocol.handle_exited(connection, pid, self.now);
            }
            Step::KillGroup => {
                (connection..PROCESSES)
                    .step_by(CONNECTIONS)
                    .for_each(|process| _ = self.replace(process));
                self.protocol.handle_closed(connection, self.now);
                self.protocol.handle_connected(connection);
            }
            Step::Wait(ms) => self.wait(Duration::from_millis(ms)),
            _ => {}
        }
        self.act();
        assert_eq!(self.unconfirmed, 0);
    }

    fn send(&mut self, process: usize, kind: Kind, name: Name, piece_len: usize) {
        self.unconfirmed += u64::from(kind == Kind::Register);
        let record = Record { pid: self.processes[process].0, kind, name: Some(name) };
        for piece in record.encode().chunks(piece_len) {
            self.protocol.handle_bytes(process % CONNECTIONS, piece, self.now);
            self.act();
        }
    }

    /// Gives the dead one's pid.
    fn replace(&mut self, process: usize) -> i32 {
        let (pid, held) = std::mem::take(&mut self.processes[process]);
        self.processes[process].0 = pid + PROCESSES as i32;
        held.iter().for_each(|name| self.files.get_mut(name).unwrap().last_death = Some(self.now));
        pid
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.protocol.poll_timeout().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            self.protocol.handle_timeout(self.now);
            self.act();
        }
        self.now = end;
    }

    fn is_wanted(&self, name: &Name) -> bool {
        self.handles.contains(name) || self.processes.iter().any(|(_, held)| held.contains(name))
    }

    fn check(&mut self, check: Check) {
        let verdict = match self.files.get(&check.name) {
            Some(file) if file.count > check.dead_references => Verdict::Kept,
            Some(file) => {
                assert!(!self.is_wanted(&check.name), "{} is still wanted", check.name);
                assert!(self.now >= file.last_death.unwrap() + GRACE, "it is too early");
                self.files.remove(&check.name);
                Verdict::Gone
            }
            None => Verdict::Gone,
        };
        self.protocol.handle_verdict(check, verdict, self.now);
    }

    fn act(&mut self) {
        while let Some(action) = self.protocol.poll_action() {
            match action {
                Action::Confirm(_, count) => self.unconfirmed -= count,
                Action::Check(check) => self.check(check),
                Action::CheckFreed(checks) => {
                    checks.into_iter().for_each(|check| self.check(check))
                }
                Action::Watch(..) | Action::Unwatch(..) => {}
                Action::Exit(_) => panic!("a service does not exit by itself"),
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn exactly_the_segments_that_nobody_can_use_go_after_the_grace_time(
        steps in vec((0..PROCESSES, any_step(), 1..100_usize), 0..120),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|(process, step, piece_len)| world.step(process, step, piece_len));
        world.wait(GRACE);
        prop_assert!(world.files.keys().all(|name| world.is_wanted(name)));
        let mut known: Vec<_> = world.protocol.names().collect();
        known.sort();
        prop_assert_eq!(known, world.files.into_keys().collect::<Vec<_>>());
    }
}
