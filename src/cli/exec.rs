//! `corelane exec`: runs an unchanged PyTorch program with a manager of its own.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use corelane::manager::exec::{self, ExecError, Strategy};

use super::stdio;

// As `env(1)` has them, clear of the statuses that programs use.
const SETUP_FAILED: u8 = 125;
const NOT_RUNNABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a PyTorch program with a shared-memory manager of its own
#[derive(clap::Args)]
pub struct Exec {
    /// Select torch's file_system sharing strategy in every process of the job
    #[arg(long)]
    file_system: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Exec {
    /// Returns only if the program did not start.
    pub fn run(self) -> ExitCode {
        let strategy = if self.file_system { Strategy::FileSystem } else { Strategy::Unchanged };
        let Err(error) = exec::run(&self.command[0], &self.command[1..], strategy);
        stdio::say(&error);
        ExitCode::from(match error {
            ExecError::Program(_, cause) if cause.kind() == io::ErrorKind::NotFound => NOT_FOUND,
            ExecError::Program(..) => NOT_RUNNABLE,
            _ => SETUP_FAILED,
        })
    }
}
