//! `corelane recv`: writes a queue's messages to standard output.

use std::io::{IsTerminal, stderr};
use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use corelane::ErrorKind;
use corelane::queue::{Queue, RecvTimeoutError};

use super::lifetime::{self, Target};
use super::output::{Output, WRITE_MESSAGES};
use super::stdio::{self, Stream};
use super::units::{self, counted};

/// Write messages to standard output until the queue has ended, making it if it is missing
#[derive(clap::Args)]
pub struct Recv {
    #[command(flatten)]
    target: Target,
    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = units::count, allow_hyphen_values = true)]
    count: Option<usize>,
    /// Stop, with status 124, when no message has come for this long: 50ms, 1.5s, 2 min
    #[arg(long, value_name = "TIME", value_parser = units::time, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// Add no newline after a message
    #[arg(long)]
    whole: bool,
}

impl Recv {
    pub fn run(self) -> Result<()> {
        let stdout = Stream::output()?;
        let queue = self.target.open_or_create()?;
        if queue.is_new() && stderr().is_terminal() {
            stdio::say(format_args!("made queue {:?}; waiting for a sender", self.target.name));
        }
        self.copy(&queue, stdout)?;
        if queue.is_transient() && lifetime::is_spent(&queue)? {
            match queue.unlink() {
                // Another `recv` was first, or the queue is a shared one that its owner will remove.
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// It waits only while it holds nothing, so it can block neither itself nor another `recv`.
    fn copy(&self, queue: &Queue, stdout: Stream) -> Result<()> {
        let name = &self.target.name;
        let receiver = queue.receiver()?.with_explicit_ack();
        let mut output = Output::new(stdout, (!self.whole).then_some(b'\n'));
        let count = self.count.unwrap_or(usize::MAX);
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let so_far = |output: &Output<_>| counted(output.released() as u64, "message");
        while output.released() < count {
            let max = WRITE_MESSAGES.min(count - output.released());
            let first = match receiver.recv_timeout(timeout) {
                Err(RecvTimeoutError::Closed) => break,
                outcome => outcome.with_context(|| {
                    format!("stopped receiving from queue {name:?} after {}", so_far(&output))
                })?,
            };
            // A batch would take messages ahead, before their lengths say whether they fit the write.
            let rest = iter::from_fn(|| receiver.try_recv().ok());
            output.write(iter::once(first).chain(rest).take(max)).map_err(|error| {
                anyhow!(
                    "cannot write to standard output: {error} ({} written, the rest stay in queue \
                     {name:?})",
                    so_far(&output)
                )
            })?;
        }
        Ok(())
    }
}
