//! Lines of text and descriptors between a test and one of its children.

use std::fmt::Display;
use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use corelane_engine::queue::Queue;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::PATIENCE;

/// One end. A line that has been said can be heard even after its speaker was killed.
pub struct Link {
    socket: UnixStream,
    unheard: String,
    passed: Option<OwnedFd>,
}

impl Link {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, unheard: String::new(), passed: None }
    }

    pub fn try_clone(&self) -> Self {
        Self::new(self.socket.try_clone().unwrap())
    }

    #[track_caller]
    pub fn say(&self, line: impl Display) {
        (&self.socket).write_all(format!("{line}\n").as_bytes()).expect("the other end is gone");
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        self.hear_within(PATIENCE).expect("the other end is gone or stuck; see stderr")
    }

    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.hear(), line);
    }

    /// Says "ready", and waits to be told "go" or to be killed.
    #[track_caller]
    pub fn pause(&mut self) {
        self.say("ready");
        self.expect("go");
    }

    /// Hears a queue's id and attaches to it.
    #[track_caller]
    pub fn attach(&mut self) -> Queue {
        Queue::attach(&self.hear().parse().unwrap()).unwrap()
    }

    pub fn pass(&self, fd: impl AsFd) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [fd.as_fd()]);
        assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
        sendmsg(&self.socket, &[IoSlice::new(b"fd\n")], &mut control, SendFlags::empty()).unwrap();
    }

    #[track_caller]
    pub fn take_fd(&mut self) -> OwnedFd {
        self.expect("fd");
        self.passed.take().unwrap()
    }

    /// The next line, unless the other end is gone or is silent for `limit`.
    pub fn hear_within(&mut self, limit: Duration) -> Option<String> {
        loop {
            if let Some(len) = self.unheard.find('\n') {
                let line = self.unheard[..len].to_owned();
                self.unheard.drain(..=len);
                return Some(line);
            }
            let mut ready = [PollFd::new(&self.socket, PollFlags::IN)];
            if poll(&mut ready, Some(&limit.try_into().unwrap())).unwrap() == 0 || !self.read() {
                return None;
            }
        }
    }

    fn read(&mut self) -> bool {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; 4096]);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let len = recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
            .map_or(0, |received| received.bytes);
        if let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() {
            self.passed = fds.next();
        }
        self.unheard += &String::from_utf8_lossy(&bytes[..len]);
        len > 0
    }
}
