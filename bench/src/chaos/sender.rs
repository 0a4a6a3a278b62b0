//! A storm's sender: sends messages of all sizes in every form, and writes each step in the ledger.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use corelane::queue::{BatchError, Queue, SendError, SendTimeoutError, Sender, TrySendError};
use fastrand::Rng;

use super::ledger::{Page, Step};
use super::{Leaving, handle_lifetime};
use crate::pattern::{self, MIN_LEN};

const MAX_BATCH: u64 = 16;

/// What came of a send.
enum Sent {
    Yes,
    /// No room came in time, or the draft was dropped.
    No,
    /// The queue was closed, once this many messages of a batch were accepted.
    ClosedAfter(usize),
}

/// Sends through one handle.
pub fn work(queue: &Queue, page: &Page, random: &mut Rng, max_len: usize) -> Result<Leaving> {
    let sender = if random.u8(..4) == 0 {
        queue.sender()?.with_cache_line_alignment()
    } else {
        queue.sender()?
    };
    let mut writer = Writer { sender, page, copy: Vec::new() };
    for _ in 0..handle_lifetime(random) {
        let count = if random.u8(..8) == 0 { random.u64(2..=MAX_BATCH) } else { 1 };
        let Some(tickets) = page.take_tickets(count) else { return Ok(Leaving::ForGood) };
        let len = pick_len(random, max_len);
        let sent = match random.u8(..3) {
            _ if count > 1 => writer.batch(tickets.start, count as usize, len)?,
            0 => writer.copy(tickets.start, len, random)?,
            1 => writer.in_place(tickets.start, len)?,
            _ => writer.draft(tickets.start, len, len.max(pick_len(random, max_len)), random)?,
        };
        let accepted = match sent {
            Sent::Yes => count,
            Sent::No => 0,
            Sent::ClosedAfter(accepted) => accepted as u64,
        };
        for (ticket, index) in tickets.zip(0..) {
            page.sending(
                ticket,
                len,
                if index < accepted { Step::Accepted } else { Step::Abandoned },
            );
        }
        if matches!(sent, Sent::ClosedAfter(_)) {
            return Ok(Leaving::ForGood);
        }
    }
    Ok(Leaving::ToReturn)
}

/// Mostly short, sometimes of any magnitude, and now and then the longest.
fn pick_len(random: &mut Rng, max_len: usize) -> usize {
    let limit = match random.u8(..) {
        0 => return max_len,
        1..32 => max_len >> random.u32(..8),
        _ => 200,
    };
    random.usize(MIN_LEN..=limit.clamp(MIN_LEN, max_len))
}

struct Writer<'a> {
    sender: Sender,
    page: &'a Page<'a>,
    copy: Vec<u8>,
}

impl Writer<'_> {
    fn copy(&mut self, ticket: u64, len: usize, random: &mut Rng) -> Result<Sent> {
        self.copy.resize(len, 0);
        write(self.page, ticket, &mut self.copy);
        match random.u8(..4) {
            0 => match self.sender.try_send(&self.copy) {
                Ok(()) => Ok(Sent::Yes),
                Err(TrySendError::Full) => Ok(Sent::No),
                Err(TrySendError::Closed) => Ok(Sent::ClosedAfter(0)),
                Err(error) => Err(error.into()),
            },
            1 => {
                match self.sender.send_timeout(&self.copy, Duration::from_micros(random.u64(..500)))
                {
                    Ok(()) => Ok(Sent::Yes),
                    Err(SendTimeoutError::TimedOut { .. }) => Ok(Sent::No),
                    Err(SendTimeoutError::Closed) => Ok(Sent::ClosedAfter(0)),
                    Err(error) => Err(error.into()),
                }
            }
            _ => outcome(self.sender.send(&self.copy)),
        }
    }

    fn in_place(&mut self, ticket: u64, len: usize) -> Result<Sent> {
        outcome(self.sender.send_with(len, |message| write(self.page, ticket, message)))
    }

    fn batch(&mut self, first: u64, count: usize, len: usize) -> Result<Sent> {
        let fill = |index, message: &mut [u8]| write(self.page, first + index as u64, message);
        match self.sender.send_batch_with(count, len, fill) {
            Ok(()) => Ok(Sent::Yes),
            Err(BatchError { sent, error: SendError::Closed }) => Ok(Sent::ClosedAfter(sent)),
            Err(error) => Err(error.into()),
        }
    }

    /// Reserves `room`, writes a whole message in it, and then commits or drops it.
    fn draft(&mut self, ticket: u64, len: usize, room: usize, random: &mut Rng) -> Result<Sent> {
        let mut draft = match self.sender.reserve(room) {
            Ok(draft) => draft,
            Err(error) => return outcome(Err(error)),
        };
        self.page.sending(ticket, len, Step::Drafting);
        pattern::fill(&mut draft[..len], ticket);
        draft.truncate(len);
        if random.u8(..) == 0 {
            thread::yield_now(); // Others run while the draft is open.
        }
        if random.u8(..8) == 0 {
            return Ok(Sent::No);
        }
        self.page.sending(ticket, len, Step::Committing);
        draft.commit();
        Ok(Sent::Yes)
    }
}

/// Writes a message that may be seen from the moment this returns.
fn write(page: &Page, ticket: u64, message: &mut [u8]) {
    page.sending(ticket, message.len(), Step::Drafting);
    pattern::fill(message, ticket);
    page.sending(ticket, message.len(), Step::Committing);
}

fn outcome(result: Result<(), SendError>) -> Result<Sent> {
    match result {
        Ok(()) => Ok(Sent::Yes),
        Err(SendError::Closed) => Ok(Sent::ClosedAfter(0)),
        Err(error) => Err(error.into()),
    }
}
