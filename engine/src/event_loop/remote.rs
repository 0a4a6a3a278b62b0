//! Commands into a loop from other threads.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crossbeam_channel::{Receiver, Sender, TrySendError};
use rustix::event::{EventfdFlags, eventfd};

use crate::Error;

/// Reaches one loop from any thread. Clones reach the same loop.
pub struct Remote<C = ()> {
    commands: Sender<C>,
    doorbell: Arc<Doorbell>,
}

/// Why a command was not sent. It holds the command.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError<C> {
    /// The loop has as many commands waiting as its [limit](super::Builder::command_limit) allows.
    #[error("the event loop has too many commands waiting")]
    Full(C),
    /// The loop has been dropped.
    #[error("the event loop has ended")]
    Ended(C),
}

struct Doorbell {
    eventfd: OwnedFd,
    /// Set from a ring until the loop answers it, so that a burst of commands makes one system call.
    has_rung: AtomicBool,
    wants_stop: AtomicBool,
}

/// The loop's end.
pub(super) struct Inbox<C> {
    pub commands: Receiver<C>,
    pub remote: Remote<C>,
}

impl<C> Inbox<C> {
    /// Also gives a descriptor that signals at each ring. It is never read, so it stays readable.
    pub fn new(limit: usize) -> Result<(Self, OwnedFd), Error> {
        let failed = |e| Error::os("making an eventfd", e);
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|e| failed(e.into()))?;
        let copy: OwnedFd = eventfd.try_clone().map_err(failed)?;
        let doorbell =
            Arc::new(Doorbell { eventfd, has_rung: false.into(), wants_stop: false.into() });
        let (sender, commands) = crossbeam_channel::bounded(limit);
        Ok((Self { commands, remote: Remote { commands: sender, doorbell } }, copy))
    }

    /// Whether there has been a ring since the last call. Whatever came before it is visible now.
    #[inline]
    pub fn answer(&self) -> bool {
        let has_rung = &self.remote.doorbell.has_rung;
        has_rung.load(Acquire) && has_rung.swap(false, AcqRel)
    }

    pub fn wants_stop(&self) -> bool {
        self.remote.doorbell.wants_stop.load(Acquire)
    }

    pub fn take_stop(&self) -> bool {
        self.remote.doorbell.wants_stop.swap(false, AcqRel)
    }
}

impl<C> Drop for Inbox<C> {
    /// The channel would keep its commands for as long as any remote lives.
    fn drop(&mut self) {
        self.commands.try_iter().take(self.commands.len()).for_each(drop);
    }
}

impl<C> Remote<C> {
    /// Gives the handler a [`Command`](super::Event::Command), waiting while too many are waiting.
    /// The loop's own thread must use [`Self::try_send`].
    pub fn send(&self, command: C) -> Result<(), RemoteError<C>> {
        self.commands
            .send(command)
            .map(|()| self.ring())
            .map_err(|unsent| RemoteError::Ended(unsent.0))
    }

    /// As [`Self::send`], without waiting.
    pub fn try_send(&self, command: C) -> Result<(), RemoteError<C>> {
        self.commands.try_send(command).map(|()| self.ring()).map_err(|unsent| match unsent {
            TrySendError::Full(command) => RemoteError::Full(command),
            TrySendError::Disconnected(command) => RemoteError::Ended(command),
        })
    }

    /// Makes the loop's current or next `run` return, after the commands that were sent before.
    pub fn stop(&self) {
        self.doorbell.wants_stop.store(true, Release);
        self.ring();
    }

    fn ring(&self) {
        if !self.doorbell.has_rung.swap(true, AcqRel) {
            // This fails only when the counter is full, after 2^64 rings.
            let _ = rustix::io::write(&self.doorbell.eventfd, &1u64.to_ne_bytes());
        }
    }
}

impl<C> Clone for Remote<C> {
    fn clone(&self) -> Self {
        Self { commands: self.commands.clone(), doorbell: self.doorbell.clone() }
    }
}

impl<C> fmt::Debug for Remote<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}

impl<C> fmt::Debug for RemoteError<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Ended(_) => "Ended(..)",
        })
    }
}
