//! The `corelane` command, run as a user runs it. The tests in `host` need root.

mod command;
mod framing;
mod host;
mod inspection;
mod lifetime;
mod loss;
mod process;
mod refusals;
