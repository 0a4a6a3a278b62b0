//! How a failure ends the command: one line on standard error, and a status.

use std::process::ExitCode;

use clap::error::ErrorKind;
use corelane::queue::RecvTimeoutError;

use super::stdio;

const FAILED: u8 = 1;
const MISUSED: u8 = 2;
/// As `timeout(1)` has it.
const TIMED_OUT: u8 = 124;

pub fn failed(error: &anyhow::Error) -> ExitCode {
    stdio::say(format_args!("{error:#}"));
    match error.downcast_ref() {
        Some(RecvTimeoutError::TimedOut { .. }) => TIMED_OUT.into(),
        _ => FAILED.into(),
    }
}

/// For a command line that does not parse. With no arguments at all, it shows the help.
pub fn misused(error: &clap::Error) -> ExitCode {
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
    } else {
        let text = error.to_string();
        let paragraphs: Vec<String> = text
            .trim_start_matches("error: ")
            .split("\n\n")
            .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
            .map(|part| part.lines().map(str::trim).collect::<Vec<_>>().join(" "))
            .collect();
        stdio::say(format_args!("{}; see --help", paragraphs.join("; ")));
    }
    MISUSED.into()
}
