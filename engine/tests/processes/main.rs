//! The queue among real processes: killed, stopped and forked ones, other users, other namespaces,
//! short memory and damaged files. One file for each subject.
//!
//! The tests that change user or enter namespaces need root, and fail without it.

mod anonymous;
mod cost;
mod damage;
mod deaths;
mod fixture;
mod forks;
mod holders;
mod namespaces;
#[path = "../rig/mod.rs"]
mod rig;
mod room;
mod sharing;
mod system;
mod users;
