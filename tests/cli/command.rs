//! Running `corelane` on a queue that belongs to one test.

use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corelane::queue::{Queue, Stats};

use crate::process::{Process, file_with, wait_until};

pub const CORELANE: &str = env!("CARGO_BIN_EXE_corelane");

pub fn corelane(args: &[&str]) -> Command {
    let mut command = Command::new(CORELANE);
    command.args(args);
    command
}

/// A line for each number.
pub fn numbers(range: Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// A unique queue name. Dropping it removes whatever has that name.
pub struct Name(pub String);

impl Name {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(format!("cli-test-{}-{}.", std::process::id(), NEXT.fetch_add(1, Relaxed)))
    }

    /// The name of a queue that `create` has made with these flags.
    pub fn created(flags: &str) -> Self {
        let name = Self::new();
        name.start(&format!("create {flags}")).succeeds();
        name
    }

    /// `line` is a subcommand and its flags. The name goes between them.
    pub fn args<'a>(&'a self, line: &'a str) -> Vec<&'a str> {
        let mut args: Vec<_> = line.split_whitespace().collect();
        args.insert(1, &self.0);
        args
    }

    pub fn command(&self, line: &str) -> Command {
        corelane(&self.args(line))
    }

    /// As [`Self::command`], after a shell has run `setup`.
    pub fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; exec \"$@\""), "sh", CORELANE]).args(self.args(line));
        shell
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(self.command(line))
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Process {
        Process::start_with(self.command(line), |c| c.stdin(file_with(input).reopen().unwrap()))
    }

    pub fn path(&self) -> PathBuf {
        format!("/dev/shm/corelane.{}", self.0).into()
    }

    pub fn open(&self) -> Queue {
        Queue::open(&self.0).unwrap()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(Stats) -> bool) {
        wait_until(what, || self.path().exists() && condition(self.open().stats().unwrap()));
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.path());
    }
}

impl Process {
    /// Waits for this status and one harmless line that has all of `phrases`.
    #[track_caller]
    pub fn fails(&mut self, status: i32, phrases: &[&str]) {
        let (code, stderr) = self.end();
        assert_eq!(code, Some(status), "{stderr}");
        let line = stderr.strip_suffix('\n').unwrap();
        assert!(line.starts_with("corelane: ") && !line.contains(char::is_control), "{line:?}");
        assert!(phrases.iter().all(|phrase| line.contains(phrase)), "{line:?} lacks {phrases:?}");
    }
}
