//! A storm's receiver: takes messages in every form, holds several, lets them go in any order, and
//! writes each step in the ledger.

use std::time::Duration;

use anyhow::Result;
use corelane::queue::{Message, Queue, Receiver, RecvError, RecvTimeoutError, TryRecvError};
use fastrand::Rng;

use super::ledger::{Page, Receipt};
use super::{Leaving, handle_lifetime};

const MAX_BATCH: usize = 16;
const MAX_KEPT: usize = 8;

/// What came of a call to receive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    Some,
    /// Nothing came in time, or the receiver's own messages keep the queue full.
    None,
    Closed,
}

/// Receives through one handle.
pub fn work(queue: &Queue, page: &mut Page, random: &mut Rng) -> Result<Leaving> {
    let explicit_ack = random.bool();
    let receiver =
        if explicit_ack { queue.receiver()?.with_explicit_ack() } else { queue.receiver()? };
    let mut hand = Hand { held: Vec::new(), explicit_ack };
    let mut fresh = Vec::new();
    for _ in 0..handle_lifetime(random) {
        let max = if random.u8(..4) == 0 { random.usize(2..=MAX_BATCH) } else { 1 };
        page.taking(max);
        let taken = take(&receiver, max, random, &mut fresh)?;
        for message in fresh.drain(..) {
            hand.held.push((page.receive(&message, message.deliveries())?, message));
        }
        page.taking(0);
        // A receiver that holds messages is told of the closing early, and some of them may yet
        // come back.
        if taken == Taken::Closed && hand.held.is_empty() {
            return Ok(Leaving::ForGood);
        }
        let keep = if taken == Taken::Some { random.usize(..=MAX_KEPT) } else { 0 };
        hand.let_go(keep, page, random)?;
    }
    hand.let_go(0, page, random)?;
    Ok(Leaving::ToReturn)
}

/// Takes up to `max` messages, by a batch form if that is more than one.
fn take<'r>(
    receiver: &'r Receiver,
    max: usize,
    random: &mut Rng,
    into: &mut Vec<Message<'r>>,
) -> Result<Taken> {
    let timeout = Duration::from_micros(random.u64(..500));
    match random.u8(..4) {
        0 => {
            let outcome = match max {
                1 => receiver.try_recv().map(|message| into.push(message)),
                _ => receiver.try_recv_batch(max).map(|batch| into.extend(batch)),
            };
            match outcome {
                Err(TryRecvError::Empty) => Ok(Taken::None),
                Err(TryRecvError::Closed) => Ok(Taken::Closed),
                outcome => Ok(outcome.map(|()| Taken::Some)?),
            }
        }
        1 => {
            let outcome = match max {
                1 => receiver.recv_timeout(timeout).map(|message| into.push(message)),
                _ => receiver.recv_batch_timeout(max, timeout).map(|batch| into.extend(batch)),
            };
            match outcome {
                Err(RecvTimeoutError::TimedOut { .. } | RecvTimeoutError::SelfBlocked) => {
                    Ok(Taken::None)
                }
                Err(RecvTimeoutError::Closed) => Ok(Taken::Closed),
                outcome => Ok(outcome.map(|()| Taken::Some)?),
            }
        }
        _ => {
            let outcome = match max {
                1 => receiver.recv().map(|message| into.push(message)),
                _ => receiver.recv_batch(max).map(|batch| into.extend(batch)),
            };
            match outcome {
                Err(RecvError::SelfBlocked) => Ok(Taken::None),
                Err(RecvError::Closed) => Ok(Taken::Closed),
                outcome => Ok(outcome.map(|()| Taken::Some)?),
            }
        }
    }
}

/// The messages that a receiver holds.
struct Hand<'r> {
    held: Vec<(Receipt, Message<'r>)>,
    explicit_ack: bool,
}

impl Hand<'_> {
    /// Releases or gives back random messages, until only `keep` are left.
    fn let_go(&mut self, keep: usize, page: &Page, random: &mut Rng) -> Result<()> {
        while self.held.len() > keep {
            let (receipt, message) = self.held.swap_remove(random.usize(..self.held.len()));
            page.reread(receipt, &message)?;
            match random.u8(..64) {
                0 => page.give_back(receipt, || message.give_back()),
                1 if self.explicit_ack => page.give_back(receipt, || drop(message)),
                2..8 => {
                    let owned = message.into_owned();
                    page.release(receipt, || owned.ack());
                    page.reread(receipt, &owned)?;
                }
                _ if self.explicit_ack => page.release(receipt, || message.ack()),
                _ => page.release(receipt, || drop(message)),
            }
        }
        Ok(())
    }
}
