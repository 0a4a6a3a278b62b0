//! Listening sockets.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;

use super::context::{Notice, Tag};
use super::table::Key;
use super::timers::Purpose;
use super::uring::Request;
use super::{Context, ListenerId};

/// The pause after a failure. Trying at once would spin, since the client is still there.
const RETRY: Duration = Duration::from_millis(50);

pub(super) struct Listener {
    fd: Rc<OwnedFd>,
    accepting: Option<Key>,
    is_failing: bool,
}

impl Context {
    /// Accepts the connections of a `TcpListener` or a `UnixListener`.
    pub fn listen(&mut self, listener: impl Into<OwnedFd>) -> ListenerId {
        let fd = Rc::new(listener.into());
        // The standard library asks for a backlog of 128, which a burst of clients overruns. If this
        // is no listener, accepting will say so.
        let _ = rustix::net::listen(&fd, i32::MAX);
        let id =
            ListenerId(self.listeners.insert(Listener { fd, accepting: None, is_failing: false }));
        self.accept(id);
        id
    }

    /// Stops accepting and closes the socket. Its connections go on.
    pub fn close_listener(&mut self, listener: ListenerId) {
        if let Some(accepting) =
            self.listeners.remove(listener.0).and_then(|listener| listener.accepting)
        {
            self.uring.cancel(accepting);
        }
    }

    pub(super) fn accept(&mut self, id: ListenerId) {
        if let Some(listener) = self.listeners.get_mut(id.0) {
            listener.accepting =
                Some(self.uring.start(Tag::Accept(id), &listener.fd, Request::Accept));
        }
    }

    pub(super) fn accept_completed(
        &mut self,
        id: ListenerId,
        result: Result<Option<OwnedFd>, Errno>,
        is_last: bool,
    ) {
        let Some(listener) = self.listeners.get_mut(id.0) else { return };
        match result {
            Ok(socket) => {
                listener.is_failing = false;
                let connection =
                    self.adopt(socket.expect("an accept that succeeds gives a socket"));
                self.notices.push_back(Notice::Accepted(id, connection));
            }
            Err(Errno::CONNABORTED | Errno::INTR | Errno::CANCELED) => {}
            Err(errno) => {
                if !std::mem::replace(&mut listener.is_failing, true) {
                    self.notices.push_back(Notice::AcceptFailed(id, errno.into()));
                }
                listener.accepting = None;
                self.timers.after(RETRY, Purpose::AcceptAgain(id));
                return;
            }
        }
        if is_last {
            self.accept(id);
        }
    }
}
