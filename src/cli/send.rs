//! `corelane send`: puts lines or whole files into a queue.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::input::{Cutter, Input};
use super::lifetime::Target;
use super::units::counted;

/// Send each line of the files or of standard input, making the queue if it is missing
#[derive(clap::Args)]
pub struct Send {
    #[command(flatten)]
    target: Target,
    /// The files to send, in order; none, or -, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Send each file as one message
    #[arg(long)]
    whole: bool,
    /// Close the queue once everything has been sent
    #[arg(long)]
    close: bool,
}

impl Send {
    pub fn run(self) -> Result<()> {
        let mut inputs: Vec<Input> = self.files.into_iter().map(Input::from).collect();
        if inputs.is_empty() {
            inputs.push(Input::Stdin);
        }
        inputs.iter().try_for_each(Input::check)?;

        let queue = self.target.open_or_create()?;
        let mut sender = queue.sender()?;
        let mut cutter = Cutter::new(queue.capacity().bytes());
        let mut sent = 0;
        for input in &inputs {
            let sent_before = sent;
            let mut send = |message: &[u8]| {
                sender.send(message)?;
                sent += 1;
                Ok(())
            };
            let outcome = if self.whole {
                cutter.whole(input).and_then(&mut send)
            } else {
                cutter.lines(input, send)
            };
            outcome.map_err(|error| {
                let line = format!("line {} of ", sent - sent_before + 1);
                anyhow!(
                    "cannot send {}{input} to queue {:?}: {error} ({} sent{})",
                    if self.whole { "" } else { &line },
                    self.target.name,
                    counted(sent, "message"),
                    if self.close && !queue.is_closed() { ", queue left open" } else { "" },
                )
            })?;
        }
        if self.close {
            queue.close()?;
        }
        Ok(())
    }
}
