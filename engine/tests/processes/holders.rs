//! Children that hold a claim on a queue until they are told to go on, or are killed.

use corelane_engine::queue::{Capacity, Queue, Receiver};

use crate::rig::{Child, Link, PATIENCE};

pub const SMALL: Capacity = Capacity::new(4, 4096);

/// Runs `body` in a child that can [attach](Link::attach) to `queue`, until it pauses.
pub fn start(queue: &Queue, body: fn(&mut Link)) -> Child {
    let mut child = Child::with(queue.id(), body);
    child.expect("ready");
    child
}

/// Holds the next message, and releases it when told to go on.
pub fn of_a_message(queue: &Queue) -> Child {
    start(queue, |link| {
        let receiver = link.attach().receiver().unwrap();
        let message = receiver.try_recv().unwrap();
        let copy = message.to_vec();
        link.pause();
        assert_eq!(&message[..], copy);
    })
}

/// Has written "draft", and commits it when told to go on.
pub fn of_a_draft(queue: &Queue) -> Child {
    start(queue, |link| {
        let mut sender = link.attach().sender().unwrap();
        let mut draft = sender.try_reserve(5).unwrap();
        draft.copy_from_slice(b"draft");
        link.pause();
        draft.commit();
    })
}

/// Waits for a message, and checks its bytes and how often it has been handed out.
#[track_caller]
pub fn expect(receiver: &Receiver, text: &str, deliveries: u32) {
    let message = receiver.recv_timeout(PATIENCE).unwrap();
    assert_eq!((&*String::from_utf8_lossy(&message), message.deliveries()), (text, deliveries));
}
