//! Sending and receiving several messages in one call.

use std::time::{Duration, Instant};

use super::error::Stop;
use super::wait::Patience;
use super::{
    Message, Receiver, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender,
    TryRecvError, TrySendError,
};

/// A batch that was sent only in part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{error} (after {sent} messages of the batch)")]
pub struct BatchError<E> {
    /// How many messages, from the first on, were accepted.
    pub sent: usize,
    /// Why the next was not.
    pub error: E,
}

/// Each message of a batch is accepted on its own, so a batch may be larger than the queue, and
/// other senders' messages may come between.
impl Sender {
    /// Copies messages in, in order, waiting for room as needed.
    #[inline]
    pub fn send_batch<M: AsRef<[u8]>>(
        &mut self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<(), BatchError<SendError>> {
        send_each(messages, SendError::from_stop, |message| {
            self.copy(message.as_ref(), Patience::ENDLESS)
        })
    }

    /// As [`Self::send_batch`], stopping at the first message for which there is no room.
    #[inline]
    pub fn try_send_batch<M: AsRef<[u8]>>(
        &mut self,
        messages: impl IntoIterator<Item = M>,
    ) -> Result<(), BatchError<TrySendError>> {
        send_each(messages, TrySendError::from_stop, |message| {
            self.copy(message.as_ref(), Patience::None)
        })
    }

    /// As [`Self::send_batch`], waiting for at most `timeout` in all.
    pub fn send_batch_timeout<M: AsRef<[u8]>>(
        &mut self,
        messages: impl IntoIterator<Item = M>,
        timeout: Duration,
    ) -> Result<(), BatchError<SendTimeoutError>> {
        let started = Instant::now();
        send_each(messages, SendTimeoutError::from_stop, |message| {
            match self.copy(message.as_ref(), Patience::None) {
                Err(Stop::WouldWait) => self.copy(
                    message.as_ref(),
                    Patience::For(timeout.saturating_sub(started.elapsed())),
                ),
                outcome => outcome,
            }
        })
    }

    /// Sends `count` messages of `len` bytes, waiting for room as needed. `fill` gets the index of
    /// each and writes it in place, as in [`Self::send_with`].
    #[inline]
    pub fn send_batch_with(
        &mut self,
        count: usize,
        len: usize,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), BatchError<SendError>> {
        send_each(0..count, SendError::from_stop, |index| {
            self.write(len, false, Patience::ENDLESS, |payload| fill(index, payload))
        })
    }
}

#[inline(always)]
fn send_each<T, E>(
    items: impl IntoIterator<Item = T>,
    error: impl Fn(Stop) -> E,
    mut send: impl FnMut(T) -> Result<(), Stop>,
) -> Result<(), BatchError<E>> {
    for (sent, item) in items.into_iter().enumerate() {
        send(item).map_err(|stop| BatchError { sent, error: error(stop) })?;
    }
    Ok(())
}

/// The messages of one [`Receiver::recv_batch`]: the first, and those that are ready after it.
///
/// Each is taken as the iterator reaches it, so stopping early leaves the rest in the queue.
///
/// ```
/// # use corelane_engine as corelane;
/// # use corelane::queue::{Capacity, Queue};
/// # let queue = Queue::anonymous(Capacity::new(16, 4096))?;
/// # let (mut sender, receiver) = (queue.sender()?, queue.receiver()?);
/// sender.send_batch(["a", "bb", "ccc"])?;
/// let lengths: Vec<usize> = receiver.recv_batch(32)?.map(|message| message.len()).collect();
/// assert_eq!(lengths, [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "messages are taken by iterating"]
pub struct Batch<'a> {
    receiver: &'a Receiver,
    first: Option<Message<'a>>,
    /// How many may follow the first.
    left: usize,
}

impl Receiver {
    /// Waits for one message, and gives it and up to `max - 1` more that are ready. With a `max` of
    /// 0 it gives an empty batch at once.
    #[inline]
    pub fn recv_batch(&self, max: usize) -> Result<Batch<'_>, RecvError> {
        self.batch(max, Patience::ENDLESS).map_err(RecvError::from_stop)
    }

    /// As [`Self::recv_batch`], without waiting.
    #[inline]
    pub fn try_recv_batch(&self, max: usize) -> Result<Batch<'_>, TryRecvError> {
        self.batch(max, Patience::None).map_err(TryRecvError::from_stop)
    }

    /// As [`Self::recv_batch`], waiting for at most `timeout`.
    #[inline]
    pub fn recv_batch_timeout(
        &self,
        max: usize,
        timeout: Duration,
    ) -> Result<Batch<'_>, RecvTimeoutError> {
        self.batch(max, Patience::For(timeout)).map_err(RecvTimeoutError::from_stop)
    }

    #[inline(always)]
    fn batch(&self, max: usize, patience: Patience) -> Result<Batch<'_>, Stop> {
        let first = if max > 0 { Some(self.take(patience)?) } else { None };
        Ok(Batch { receiver: self, first, left: max.saturating_sub(1) })
    }
}

impl<'a> Iterator for Batch<'a> {
    type Item = Message<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Message<'a>> {
        if self.first.is_some() {
            return self.first.take();
        }
        self.left = self.left.checked_sub(1)?;
        // An error ends the batch, and the next receive meets it again.
        self.receiver.take(Patience::None).inspect_err(|_| self.left = 0).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let first = usize::from(self.first.is_some());
        (first, Some(first + self.left))
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(unseen) = self.first.take() {
            unseen.put_back();
        }
    }
}
