//! Writing messages out for `recv`, and releasing each only once all of it has been written.

use std::io::{self, IoSlice, Write};

use corelane::queue::Message;

/// One write's worth, which is what a pipe holds. The message that reaches it is the last.
const WRITE_BYTES: usize = 64 << 10;
/// The most messages in one write.
pub const WRITE_MESSAGES: usize = 4096;

pub struct Output<'a, W> {
    writer: W,
    /// What follows each message.
    terminator: Option<u8>,
    /// The messages of the write in progress. They need an `ack`, so dropping gives them back.
    held: Vec<Message<'a>>,
    /// Copies of them, with terminators: the kernel is slow to gather many short pieces.
    buffer: Vec<u8>,
    released: usize,
}

impl<'a, W: Write> Output<'a, W> {
    pub fn new(writer: W, terminator: Option<u8>) -> Self {
        let (held, buffer) = (Vec::with_capacity(WRITE_MESSAGES), Vec::with_capacity(WRITE_BYTES));
        Self { writer, terminator, held, buffer, released: 0 }
    }

    /// How many messages have been written in full.
    pub fn released(&self) -> usize {
        self.released
    }

    /// Takes one write's worth of `messages` and writes it. It holds none of them afterwards.
    pub fn write(&mut self, messages: impl Iterator<Item = Message<'a>>) -> io::Result<()> {
        let last_is_in_place = self.gather(messages);
        let (last, terminator): (&[u8], &[u8]) = match self.held.last() {
            Some(last) if last_is_in_place => (last, self.terminator.as_slice()),
            _ => (&[], &[]),
        };
        let mut parts = [&self.buffer, last, terminator].map(IoSlice::new);
        let mut parts = &mut parts[..];
        let mut unwritten = self.held.iter().peekable();
        // Bytes that are out and belong to no acknowledged message yet.
        let (mut credit, mut len) = (0, 0);
        let outcome = loop {
            IoSlice::advance_slices(&mut parts, len);
            credit += len;
            let framed = |message: &Message| message.len() + self.terminator.as_slice().len();
            while let Some(message) = unwritten.next_if(|message| framed(message) <= credit) {
                credit -= framed(message);
                message.ack();
                self.released += 1;
            }
            len = match parts {
                [] => break Ok(()),
                _ => match self.writer.write_vectored(parts) {
                    Ok(0) => break Err(io::ErrorKind::WriteZero.into()),
                    Ok(len) => len,
                    Err(error) => break Err(error),
                },
            };
        };
        self.held.clear();
        outcome
    }

    /// Fills `held` and `buffer`. True if the last message did not fit, and was not copied.
    fn gather(&mut self, messages: impl Iterator<Item = Message<'a>>) -> bool {
        self.buffer.clear();
        for message in messages {
            if self.buffer.len() + message.len() + 1 >= WRITE_BYTES {
                self.held.push(message);
                return true;
            }
            self.buffer.extend_from_slice(&message);
            if let Some(terminator) = self.terminator {
                self.buffer.push(terminator);
            }
            self.held.push(message);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use corelane::queue::{Capacity, Queue};

    use super::*;

    #[test]
    fn wherever_the_room_ends_exactly_the_unfinished_messages_stay() {
        let long = "x".repeat(WRITE_BYTES);
        let messages = ["one", "", "three", &long];
        let text = messages.join("\n") + "\n";
        for room in (0..14).chain(text.len() - 2..=text.len()) {
            let queue = Queue::anonymous(Capacity::for_bytes(1 << 20)).unwrap();
            queue.sender().unwrap().send_batch(messages).unwrap();
            let receiver = queue.receiver().unwrap().with_explicit_ack();
            let mut disk = vec![0; room];
            let outcome = Output::new(&mut disk[..], Some(b'\n'))
                .write(receiver.recv_batch(WRITE_MESSAGES).unwrap());

            assert_eq!(outcome.is_ok(), room == text.len());
            assert_eq!(disk, text.as_bytes()[..room]);
            assert_eq!(queue.len(), text[room..].matches('\n').count(), "with room for {room}");
        }
    }
}
