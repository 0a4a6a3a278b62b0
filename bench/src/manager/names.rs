//! Compares a manager that knows few names with one that knows many, on one core.
//!
//! An operation frees a random one of the names and registers a new one, so their number stays the
//! same. No name is ever a file. A manager has to keep them all the same: torch registers a name
//! before it creates the file, and their owner, the harness, is alive and connected.

use anyhow::Result;
use corelane::host;

use super::report::ByContestant;
use super::server::{Contestant, Programs, Session};
use super::wire::{self, Record, WINDOW};
use crate::clock::now_ns;
use crate::tournament::{Entrant, Round, Tournament};
use crate::usage;

/// The smaller number of names.
pub const FEW: u64 = 1_000;
/// The contest in which each operation waits for its answer, as torch's do.
pub const ONE_BY_ONE: &str = "free and register, one by one";
/// The contest in which many go in one write, so that the socket hides less of the manager's work.
const PIPELINED: &str = "free and register, pipelined";

/// An entrant's name.
pub fn entrant(contestant: Contestant, count: u64) -> String {
    format!("{} with {count} names", contestant.name())
}

/// Holds both contests, and returns by how much each manager grew for each of `many` names.
pub fn measure(
    tournament: &mut Tournament,
    programs: &Programs,
    many: u64,
) -> Result<ByContestant> {
    host::pin_to(tournament.cpus[1])?;
    let (mut registries, mut bytes_per_name) = (Vec::new(), ByContestant::new());
    for contestant in programs.managers() {
        let small = Registry::fill(programs, contestant, FEW)?;
        let large = Registry::fill(programs, contestant, many)?;
        let growth = large.resident_bytes()?.saturating_sub(small.resident_bytes()?);
        bytes_per_name.insert(contestant.name(), growth as f64 / (many - FEW) as f64);
        registries.extend([small, large]);
    }
    for (contest, depth) in [(ONE_BY_ONE, 1), (PIPELINED, WINDOW)] {
        let entrants = registries.iter_mut().map(|registry| {
            Entrant::new(registry.name.clone(), move |turn| {
                Round::repeat(turn.warm_up, || registry.replace(depth))?;
                Round::repeat(turn.measured, || registry.replace(depth))
            })
        });
        tournament.hold(contest, entrants.collect())?;
    }
    Ok(bytes_per_name)
}

/// A manager, and the names that it knows.
struct Registry {
    name: String,
    session: Session,
    registered: Vec<Record>,
}

impl Registry {
    fn fill(programs: &Programs, contestant: Contestant, count: u64) -> Result<Self> {
        let mut session = Session::open(programs.launch(contestant)?)?;
        let registered: Vec<_> = (0..count).map(|_| wire::register_new()).collect();
        registered.chunks(WINDOW).try_for_each(|window| session.client.exchange(window))?;
        Ok(Self { name: entrant(contestant, count), session, registered })
    }

    fn resident_bytes(&self) -> Result<u64> {
        usage::resident_bytes(self.session.server.pid)
    }

    /// Sends `depth` operations in one write, and returns the time for each.
    fn replace(&mut self, depth: usize) -> Result<u64> {
        let mut records = Vec::with_capacity(2 * depth);
        for _ in 0..depth {
            let (index, new) = (fastrand::usize(..self.registered.len()), wire::register_new());
            records.extend([wire::free(self.registered[index]), new]);
            self.registered[index] = new;
        }
        let start_ns = now_ns();
        self.session.client.exchange(&records)?;
        Ok((now_ns() - start_ns) / depth as u64)
    }
}
