//! The queue's algorithm. It knows no file, clock or process, so the model checker runs it as is.
//!
//! - `view`: the memory, behind safe accessors.
//! - `search`: where the senders and the receivers have got to.
//! - `claim` and `take`: one sender's and one receiver's steps.
//! - `run`: taking several messages in one step.
//! - `release`: what becomes of a message that was taken.
//! - `mode`: the switch between one handle on a side and several.
//! - `bell`: sleeping and waking.
//! - `roster`: arrivals, departures and deaths.
//! - `close`: the end of the queue.
//! - `survey`: depth, counters, and who is in the way.

mod bell;
mod claim;
mod close;
mod mode;
#[cfg(all(test, loom))]
mod model;
mod prefetch;
mod release;
mod roster;
mod run;
mod search;
mod survey;
pub(super) mod sync;
mod take;
mod view;
#[cfg(all(test, not(loom)))]
mod wrap_tests;

pub(super) use claim::{Claim, Claimer, NoClaim};
pub(super) use run::Run;
pub(super) use take::{NoMessage, Taken, Taker};
pub(super) use view::{Backing, Ring, Span};
