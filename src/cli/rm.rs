//! `corelane rm`: removes a queue, and without `--force` never a message with it.

use anyhow::{Result, bail, ensure};
use corelane::ErrorKind;
use corelane::queue::{Queue, Stats};

use super::lifetime;
use super::units::counted;

/// Close and remove a queue that is empty and unused
#[derive(clap::Args)]
pub struct Rm {
    /// The queue's name
    name: String,
    /// Remove it even if it has messages or holders, is damaged, or is no queue
    #[arg(long, short)]
    force: bool,
}

impl Rm {
    pub fn run(self) -> Result<()> {
        let Err(error) = self.close_and_unlink() else { return Ok(()) };
        match error.downcast_ref().map(corelane::Error::kind) {
            Some(ErrorKind::NotAQueue | ErrorKind::Damaged) if self.force => {
                Ok(Queue::remove(&self.name)?)
            }
            Some(ErrorKind::NotAQueue | ErrorKind::Damaged) => bail!("{error}; --force removes it"),
            _ => Err(error),
        }
    }

    fn close_and_unlink(&self) -> Result<()> {
        let queue = lifetime::open(&self.name)?;
        let refusal = format!("cannot remove queue {:?}", self.name);
        // A member of its group could close it, and would then fail to unlink it.
        let (owner, user) = (rustix::fs::fstat(&queue)?.st_uid, rustix::process::geteuid());
        ensure!(
            user.is_root() || user.as_raw() == owner,
            "{refusal}: only its owner, user {owner}, may do that"
        );
        if !self.force
            && let Some(uses) = uses(&queue.stats()?)
        {
            bail!("{refusal}: it has {uses}; --force removes it anyway");
        }
        queue.close()?;
        ensure!(
            self.force || lifetime::is_spent(&queue)?,
            "{refusal}: a message arrived just now; the queue is closed, and recv can still read it"
        );
        match queue.unlink() {
            // A `recv` that the closing woke has removed it.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

/// What speaks against removing the queue, if anything does.
fn uses(stats: &Stats) -> Option<String> {
    let unread = stats.queued + stats.held;
    let messages = (unread > 0).then(|| counted(unread, "unread message"));
    let holders = stats.holders.first().map(|first| {
        let others = if stats.holders.len() > 1 { ", and others" } else { "" };
        format!("{} (a {first}{others})", counted(stats.holders.len() as u64, "live holder"))
    });
    messages.into_iter().chain(holders).reduce(|messages, holders| messages + " and " + &holders)
}
