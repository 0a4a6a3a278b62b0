//! What the tests with real processes stand on: children, links to them, names and payloads.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]

mod child;
mod link;
mod name;
pub mod payload;

use std::time::{Duration, Instant};

pub use child::{Child, State, locate, resolve};
pub use link::Link;
pub use name::Name;

/// How long anything may take on a crowded host before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Repeats `attempt` until it gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Repeats `condition` until it holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
