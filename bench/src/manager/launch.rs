//! Times a manager's launch, unpinned as under torch, and weighs it once it has answered a client.

use anyhow::Result;

use super::report::ByContestant;
use super::server::{Programs, Session};
use crate::tournament::{Entrant, Round, Tournament};
use crate::usage;

/// The contest's name.
pub const CONTEST: &str = "launch until ready";

/// Holds the contest, and returns each manager's resident bytes.
pub fn measure(tournament: &mut Tournament, programs: &Programs) -> Result<ByContestant> {
    let mut resident = ByContestant::new();
    let mut entrants = Vec::new();
    for contestant in programs.managers() {
        // This also brings the program into the page cache.
        let session = Session::open(programs.launch(contestant)?)?;
        resident.insert(contestant.name(), usage::resident_bytes(session.server.pid)? as f64);
        entrants.push(Entrant::new(contestant.name(), move |turn| {
            Round::repeat(turn.measured, || {
                Ok(Session::open(programs.launch(contestant)?)?.server.launch_ns)
            })
        }));
    }
    tournament.hold(CONTEST, entrants)?;
    Ok(resident)
}
