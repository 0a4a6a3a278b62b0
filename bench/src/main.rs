//! `corelane-bench`: measures the queue against its peers, and tests it under a storm of kills.
//!
//! - [`queue`] runs the cases and reports them; [`contestants`] puts each transport behind one pair
//!   of traits.
//! - [`chaos`] kills senders and receivers at random and audits what happened to every message.
//! - Both stand on [`pattern`] (what a message holds), [`child`] (processes), [`shared_file`]
//!   (memory that they share), [`scratch`] (files that must not outlive a run) and [`clock`].

mod chaos;
mod child;
mod clock;
mod contestants;
mod pattern;
mod queue;
mod scratch;
mod shared_file;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};

/// Measures corelane on this host.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Measure the queue's latency and throughput against other transports
    Queue(Box<queue::Options>),
    /// Kill and stop senders and receivers at random, and check every message against a ledger
    Chaos(chaos::Options),
    #[command(hide = true)]
    Child { role: String },
}

/// What a copy of this program is started to do. It travels as JSON in the copy's arguments.
#[derive(Serialize, Deserialize)]
enum Role {
    Janitor { token: String },
    Worker(queue::worker::Job),
    Victim(queue::death::Victim),
    Chaos(chaos::Job),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Queue(options) => queue::run(&options),
        Command::Chaos(options) => chaos::run(&options),
        Command::Child { role } => play(&role),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("corelane-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn play(role: &str) -> Result<()> {
    match serde_json::from_str(role)? {
        Role::Janitor { token } => scratch::sweep_when_run_ends(&token),
        Role::Worker(job) => job.run(),
        Role::Victim(victim) => victim.run(),
        Role::Chaos(job) => job.run(),
    }
}

/// A bar on standard error, if that is a terminal. It has no thread of its own to disturb a round.
fn progress_bar(steps: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:40} {pos}/{len} {msg}")?;
    Ok(ProgressBar::new(steps).with_style(style))
}

/// A value's name in flags, which reports use too.
fn flag_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
