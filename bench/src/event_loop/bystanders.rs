//! The sources that every measured loop has, and that never have anything to say.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use corelane::event_loop::Context;

/// How many sockets, and how many timers.
const COUNT: usize = 64;
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// The far ends of the sockets, which keep them open.
#[must_use]
pub struct Bystanders {
    _peers: Vec<UnixStream>,
}

impl Bystanders {
    /// Gives a loop its silent sockets and distant timers.
    pub fn join(cx: &mut Context) -> Result<Self> {
        let mut peers = Vec::new();
        for _ in 0..COUNT {
            let (ours, theirs) = UnixStream::pair()?;
            cx.adopt(ours);
            cx.timer_after(NEVER);
            peers.push(theirs);
        }
        Ok(Self { _peers: peers })
    }
}
