//! A Unix stream socket, with a length before each message.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::{Context, Result, bail};
use rustix::net::sockopt::set_socket_send_buffer_size;

use super::polling::Polling;
use super::{Lane, Lease, Receiver, Sender, Transport};
use crate::scratch::Scratch;

const PREFIX: usize = size_of::<u64>();
/// A read takes up to this much beyond one message.
const READ_AHEAD: usize = 64 << 10;

/// Either end of the socket. It polls, unless the case asks for sleep.
pub struct Socket {
    stream: UnixStream,
    polling: Polling,
    buffer: Vec<u8>,
    /// The part of `buffer` that was read and not yet handed over.
    unread: std::ops::Range<usize>,
}

impl Transport for Socket {
    type Sender = Self;
    type Receiver = Self;

    fn suits(lane: &Lane) -> bool {
        !lane.needs.many_to_many
    }

    fn prepare(lane: &mut Lane, scratch: &Scratch) -> Result<Lease> {
        let name = scratch.name();
        lane.address = format!("{}/socket", name.directory()?);
        Ok(Box::new(name))
    }

    fn sender(lane: &Lane) -> Result<Self> {
        let (stream, _) = UnixListener::bind(&lane.address)?.accept()?;
        // The kernel cuts this to `net.core.wmem_max`.
        set_socket_send_buffer_size(&stream, lane.buffer_bytes)?;
        Self::new(stream, lane)
    }

    fn receiver(lane: &Lane) -> Result<Self> {
        loop {
            match UnixStream::connect(&lane.address) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::ConnectionRefused
                    ) =>
                {
                    std::thread::yield_now();
                }
                stream => return Self::new(stream?, lane),
            }
        }
    }
}

impl Socket {
    fn new(stream: UnixStream, lane: &Lane) -> Result<Self> {
        stream.set_nonblocking(!lane.needs.sleeping)?;
        let buffer = vec![0; PREFIX + lane.needs.max_len + READ_AHEAD];
        Ok(Self { stream, polling: Polling::on(lane), buffer, unread: 0..0 })
    }

    /// Reads until `len` unread bytes lie in the buffer.
    fn gather(&mut self, len: usize) -> Result<()> {
        if self.unread.len() < len {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            while self.unread.end < len {
                self.unread.end += transfer(self.polling, || {
                    self.stream.read(&mut self.buffer[self.unread.end..])
                })?;
            }
        }
        Ok(())
    }
}

/// Repeats a read or a write until it moves some bytes.
fn transfer(polling: Polling, mut attempt: impl FnMut() -> io::Result<usize>) -> Result<usize> {
    loop {
        match attempt() {
            Ok(0) => bail!("the socket's other end has gone"),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                polling.pause()
            }
            moved => return Ok(moved?),
        }
    }
}

impl Sender for Socket {
    fn send(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut fill = Some(fill);
        self.send_batch(1, len, |_, message| fill.take().into_iter().for_each(|fill| fill(message)))
    }

    fn send_batch(
        &mut self,
        count: usize,
        len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        self.buffer.resize(count * (PREFIX + len), 0);
        for (index, frame) in self.buffer.chunks_exact_mut(PREFIX + len).enumerate() {
            let (prefix, message) = frame.split_at_mut(PREFIX);
            prefix.copy_from_slice(&(len as u64).to_le_bytes());
            fill(index, message);
        }
        let mut written = 0;
        while written < self.buffer.len() {
            written += transfer(self.polling, || self.stream.write(&self.buffer[written..]))?;
        }
        Ok(())
    }
}

impl Receiver for Socket {
    fn recv(&mut self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        self.gather(PREFIX)?;
        let prefix =
            self.buffer[self.unread.clone()].first_chunk().context("a length is missing")?;
        let frame = PREFIX + u64::from_le_bytes(*prefix) as usize;
        self.gather(frame)?;
        visit(&self.buffer[self.unread.start..][PREFIX..frame]);
        self.unread.start += frame;
        Ok(())
    }
}
