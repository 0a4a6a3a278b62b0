//! Stream sockets: connecting, receiving, sending with a bounded backlog, and closing.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};

use super::context::{Notice, Tag};
use super::table::Key;
use super::timers::Purpose;
use super::uring::Request;
use super::{ConnectionId, Context};
use crate::Error;

/// A connection that is being closed is given up after this long without progress.
const LINGER: Duration = Duration::from_secs(5);
/// An empty send buffer keeps at most this much memory.
const KEPT_BYTES: usize = 16 << 10;

/// Why [`Context::send`] took none of the bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The backlog is at its limit. [`Drained`](super::Event::Drained) follows once it is empty.
    #[error("the connection's backlog is full, because its peer reads too slowly")]
    Full,
    /// The connection is closed, or is being closed.
    #[error("the connection is closed")]
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Open,
    /// The peer will send no more, and the handler does not know yet.
    Ending,
    Ended,
}

pub(super) struct Connection {
    fd: Rc<OwnedFd>,
    /// The operations in flight: a connect, a receive or a wait for the hang-up; and a send.
    reading: Option<Key>,
    sending: Option<Key>,
    is_connecting: bool,

    input: Input,
    is_paused: bool,
    is_kept_open: bool,
    /// Bytes that arrived as a pause began.
    unread: Vec<u8>,

    /// Bytes that wait for the send in flight.
    waiting: Vec<u8>,
    /// Those, and what is left of that send.
    backlog: usize,
    has_refused: bool,
    /// The linger timer, once the connection is being closed.
    closing: Option<Key>,
}

impl Context {
    /// Serves a connected `TcpStream` or `UnixStream`. TCP sockets get `TCP_NODELAY`.
    pub fn adopt(&mut self, socket: impl Into<OwnedFd>) -> ConnectionId {
        let id = self.add_connection(socket.into());
        self.advance(id);
        id
    }

    /// Connects over TCP. Bytes that are sent before [`Connected`](super::Event::Connected) wait.
    pub fn connect_tcp(&mut self, address: SocketAddr) -> Result<ConnectionId, Error> {
        self.connect(address.into())
            .map_err(|e| Error::os(format_args!("making a socket for {address}"), e))
    }

    /// As [`Self::connect_tcp`], to a Unix socket whose path has at most 108 bytes.
    pub fn connect_unix(&mut self, path: impl AsRef<Path>) -> Result<ConnectionId, Error> {
        let path = path.as_ref();
        SocketAddrUnix::new(path)
            .and_then(|address| self.connect(address.into()))
            .map_err(|e| Error::os(format_args!("making a socket for {path:?}"), e))
    }

    /// Copies `bytes` to the end of the connection's backlog, all or none. They are taken if the
    /// backlog stays within its [limit](super::Builder::backlog_limit), or is empty.
    pub fn send(&mut self, connection: ConnectionId, bytes: &[u8]) -> Result<(), SendError> {
        let state = self
            .connections
            .get_mut(connection.0)
            .filter(|c| c.closing.is_none())
            .ok_or(SendError::Closed)?;
        if state.backlog > 0 && state.backlog + bytes.len() > self.backlog_limit {
            state.has_refused = true;
            return Err(SendError::Full);
        }
        state.waiting.extend_from_slice(bytes);
        state.backlog += bytes.len();
        self.advance(connection);
        Ok(())
    }

    /// How many bytes have been sent and are not yet with the kernel.
    pub fn backlog(&self, connection: ConnectionId) -> usize {
        self.connections.get(connection.0).map_or(0, |state| state.backlog)
    }

    /// Gives no more `Received` or `Ended` events until [`Self::resume`]. The peer's writes back up.
    pub fn pause(&mut self, connection: ConnectionId) {
        let Some(state) = self.connections.get_mut(connection.0).filter(|c| c.closing.is_none())
        else {
            return;
        };
        if !std::mem::replace(&mut state.is_paused, true)
            && !state.is_connecting
            && state.input == Input::Open
        {
            state.reading.into_iter().for_each(|receiving| self.uring.cancel(receiving));
        }
    }

    /// Ends a [pause](Self::pause). No byte is lost.
    pub fn resume(&mut self, connection: ConnectionId) {
        if self
            .connections
            .get_mut(connection.0)
            .is_some_and(|state| std::mem::take(&mut state.is_paused))
        {
            self.notices.push_back(Notice::Unread(connection));
        }
    }

    /// Keeps the connection open for sending after [`Ended`](super::Event::Ended), until it is
    /// closed or the peer is known to be gone. Over TCP, only a send can show that.
    pub fn keep_open(&mut self, connection: ConnectionId) {
        if let Some(state) = self.connections.get_mut(connection.0) {
            state.is_kept_open = true;
        }
    }

    /// Sends the backlog, ends the stream, and waits for the peer to end its own, ignoring what
    /// arrives. After 5 s without progress it gives up. Then `Closed` follows.
    pub fn close(&mut self, connection: ConnectionId) {
        if let Some(state) = self.connections.get_mut(connection.0).filter(|c| c.closing.is_none())
        {
            state.closing = Some(self.timers.after(LINGER, Purpose::Linger(connection)));
            (state.is_paused, state.unread) = (false, Vec::new());
            self.advance(connection);
        }
    }

    /// Closes at once and drops the backlog. `Closed` follows.
    pub fn abort(&mut self, connection: ConnectionId) {
        self.finish(connection, None);
    }

    /// The socket, for options, addresses and credentials.
    pub fn socket(&self, connection: ConnectionId) -> Option<BorrowedFd<'_>> {
        self.connections.get(connection.0).map(|state| state.fd.as_fd())
    }

    fn add_connection(&mut self, fd: OwnedFd) -> ConnectionId {
        let _ = net::sockopt::set_tcp_nodelay(&fd, true); // Other kinds of socket have no delay.
        ConnectionId(self.connections.insert(Connection {
            fd: Rc::new(fd),
            reading: None,
            sending: None,
            is_connecting: false,
            input: Input::Open,
            is_paused: false,
            is_kept_open: false,
            unread: Vec::new(),
            waiting: Vec::new(),
            backlog: 0,
            has_refused: false,
            closing: None,
        }))
    }

    fn connect(&mut self, address: SocketAddrAny) -> Result<ConnectionId, Errno> {
        let socket = net::socket_with(
            address.address_family(),
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let id = self.add_connection(socket);
        let state = self.connections.get_mut(id.0).expect("it was just added");
        state.is_connecting = true;
        state.reading = Some(self.uring.start(
            Tag::Connect(id),
            &state.fd,
            Request::Connect(Box::new(address)),
        ));
        Ok(id)
    }

    /// Starts whatever the connection's state calls for and is not yet in flight.
    fn advance(&mut self, id: ConnectionId) {
        let Some(state) = self.connections.get_mut(id.0).filter(|state| !state.is_connecting)
        else {
            return;
        };
        if state.sending.is_none() && !state.waiting.is_empty() {
            let request = Request::Send(std::mem::take(&mut state.waiting), 0);
            state.sending = Some(self.uring.start(Tag::Send(id), &state.fd, request));
        }
        if state.closing.is_some() && state.backlog == 0 {
            if state.input != Input::Open {
                return self.finish(id, None);
            }
            // Closing with unread input would reset the connection, and with it the bytes just sent.
            let _ = net::shutdown(&state.fd, Shutdown::Write);
        }
        if state.reading.is_none() {
            state.reading = match state.input {
                Input::Open if !state.is_paused && state.unread.is_empty() => {
                    Some(self.uring.start(Tag::Receive(id), &state.fd, Request::Receive))
                }
                _ => None,
            };
        }
    }

    /// Forgets the connection. Its descriptor is closed once the kernel has let go of it.
    fn finish(&mut self, id: ConnectionId, error: Option<io::Error>) {
        let Some(state) = self.connections.remove(id.0) else { return };
        state
            .reading
            .into_iter()
            .chain(state.sending)
            .for_each(|operation| self.uring.cancel(operation));
        state.closing.into_iter().for_each(|linger| _ = self.timers.cancel(linger));
        self.notices.push_back(Notice::Closed(id, error));
    }

    pub(super) fn connect_completed(&mut self, id: ConnectionId, result: Result<usize, Errno>) {
        let Some(state) = self.connections.get_mut(id.0) else { return };
        (state.reading, state.is_connecting) = (None, false);
        if let Err(errno) = result {
            return self.finish(id, Some(errno.into()));
        }
        self.notices.push_back(Notice::Connected(id));
        self.advance(id);
    }

    /// Says whether received bytes are for the handler now. If not, they are kept or dropped.
    pub(super) fn admit(&mut self, id: ConnectionId, bytes: &[u8]) -> bool {
        let Some(state) = self.connections.get_mut(id.0).filter(|state| state.closing.is_none())
        else {
            return false;
        };
        let is_held_back = state.is_paused || !state.unread.is_empty();
        if is_held_back {
            state.unread.extend_from_slice(bytes);
        }
        !is_held_back
    }

    pub(super) fn receive_completed(&mut self, id: ConnectionId, result: Result<usize, Errno>) {
        let Some(state) = self.connections.get_mut(id.0) else { return };
        state.reading = None;
        match result {
            Ok(0) => {
                state.input = Input::Ending;
                self.notices.push_back(Notice::Unread(id));
            }
            // The buffers ran out, the completion queue overflowed, or a pause began.
            Ok(_) | Err(Errno::NOBUFS | Errno::CANCELED | Errno::INTR) => {}
            Err(errno) => return self.finish(id, Some(errno.into())),
        }
        self.advance(id);
    }

    /// The bytes that a pause has kept back, if it is over.
    pub(super) fn take_unread(&mut self, id: ConnectionId) -> Option<Vec<u8>> {
        let state = self.connections.get_mut(id.0).filter(|state| !state.is_paused)?;
        let unread = std::mem::take(&mut state.unread);
        self.advance(id);
        Some(unread).filter(|unread| !unread.is_empty())
    }

    /// Says whether it is time for `Ended`, which [`Self::after_end`] must follow.
    pub(super) fn take_end(&mut self, id: ConnectionId) -> bool {
        let is_due = |state: &&mut Connection| {
            state.input == Input::Ending && !state.is_paused && state.closing.is_none()
        };
        self.connections
            .get_mut(id.0)
            .filter(is_due)
            .map(|state| state.input = Input::Ended)
            .is_some()
    }

    pub(super) fn after_end(&mut self, id: ConnectionId) {
        match self.connections.get_mut(id.0) {
            // A single poll would end at once: io_uring always reports the end of the input.
            Some(state) if state.is_kept_open => {
                state.reading =
                    Some(self.uring.start(Tag::HangUp(id), &state.fd, Request::KeepPolling));
            }
            _ => self.close(id),
        }
    }

    pub(super) fn hang_up_completed(
        &mut self,
        id: ConnectionId,
        events: Result<usize, Errno>,
        is_last: bool,
    ) {
        if events.is_ok_and(|events| events as i16 & (libc::POLLHUP | libc::POLLERR) != 0) {
            self.finish(id, None);
        } else if is_last {
            self.after_end(id);
        }
    }

    pub(super) fn send_completed(
        &mut self,
        id: ConnectionId,
        result: Result<usize, Errno>,
        request: Option<Request>,
    ) {
        let (Some(state), Some(Request::Send(mut bytes, from))) =
            (self.connections.get_mut(id.0), request)
        else {
            return;
        };
        state.sending = None;
        let sent = match result {
            Ok(sent) => sent,
            Err(Errno::INTR) => 0,
            Err(errno) => return self.finish(id, Some(errno.into())),
        };
        state.backlog -= sent;
        if let Some(linger) = &mut state.closing {
            self.timers.cancel(*linger);
            *linger = self.timers.after(LINGER, Purpose::Linger(id));
        }
        if from + sent < bytes.len() {
            state.sending =
                Some(self.uring.start(Tag::Send(id), &state.fd, Request::Send(bytes, from + sent)));
        } else if state.waiting.is_empty() && bytes.capacity() <= KEPT_BYTES {
            bytes.clear();
            state.waiting = bytes;
        }
        if state.backlog == 0 && std::mem::take(&mut state.has_refused) && state.closing.is_none() {
            self.notices.push_back(Notice::Drained(id));
        }
        self.advance(id);
    }

    pub(super) fn linger_expired(&mut self, id: ConnectionId) {
        let unsent = self.backlog(id);
        let error = (unsent > 0).then(|| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("the peer left {unsent} bytes unread for 5 s"),
            )
        });
        self.finish(id, error);
    }
}
