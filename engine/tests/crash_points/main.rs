//! A death at every step: each operation is run again and again, and its process is killed, or
//! stopped, just before its first write to shared state, then before its second, and so on.
//!
//! - `scenarios`: the operations, and the settings in which they run.
//! - `sweep`: the loop over the steps, and what the others do after each.
//! - `stage`: the queue and the processes of one run.
//! - `actor`: the operations as one process does and records them.
//! - `remote`: an actor in a child process.
//! - `ledger`: the records, and the check that they balance.
//! - `names`: the same for creating and removing, where the name is at stake.
//!
//! `--nocapture` shows how many steps each scenario has.

mod actor;
mod ledger;
mod names;
mod remote;
#[path = "../rig/mod.rs"]
mod rig;
mod scenarios;
mod stage;
mod sweep;
