//! Queue receivers as sources: the ring waits on their bells in place of the thread.

use std::rc::Rc;

use super::context::Tag;
use super::table::Key;
use super::{Context, ReceiverId};
use crate::Error;
use crate::queue::Receiver;

pub(super) struct WatchedReceiver {
    pub receiver: Rc<Receiver>,
    /// The futex wait in flight. While there is one, the bell is armed for it.
    alarm: Option<Key>,
}

impl Context {
    /// Gives each of the receiver's messages as a [`Message`](super::Event::Message) event. Pass an
    /// `Rc` to keep the receiver for later.
    ///
    /// A loop that sleeps needs Linux 6.7 for this, and then wakes every 15 ms to look for the dead.
    pub fn watch_queue(&mut self, receiver: impl Into<Rc<Receiver>>) -> Result<ReceiverId, Error> {
        if !self.busy_polls {
            self.uring.check_futex_wait().map_err(|error| error.during("watch a queue"))?;
        }
        let key = self.receivers.insert(WatchedReceiver { receiver: receiver.into(), alarm: None });
        self.receiver_turns.push(key);
        Ok(ReceiverId(key))
    }

    /// Takes no more messages from that receiver.
    pub fn unwatch_queue(&mut self, receiver: ReceiverId) {
        let Some(watched) = self.receivers.remove(receiver.0) else { return };
        self.receiver_turns.retain(|&key| key != receiver.0);
        watched.alarm.into_iter().for_each(|alarm| self.uring.cancel(alarm));
        watched.receiver.pass_wake_up_on();
    }

    /// Has each sender's next message end the loop's sleep, and says whether that is news. If so,
    /// the queues must be tried once more.
    pub(super) fn arm_bells(&mut self) -> bool {
        let mut is_news = false;
        for &key in &self.receiver_turns {
            let watched = self.receivers.get_mut(key).expect("only watched receivers have turns");
            if watched.alarm.is_none() {
                watched.alarm = Some(
                    self.uring.start_alarm(Tag::Bell(ReceiverId(key)), watched.receiver.arm()),
                );
                is_news = true;
            }
        }
        is_news
    }

    pub(super) fn bell_completed(&mut self, id: ReceiverId) {
        if let Some(watched) = self.receivers.get_mut(id.0) {
            watched.alarm = None;
            watched.receiver.pass_wake_up_on();
        }
    }
}
