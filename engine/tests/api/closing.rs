//! The end of a queue, and the end of its senders.

use std::thread::spawn;

use corelane_engine::queue::{RecvError, RecvTimeoutError, SendError, TryRecvError};

use crate::{AMPLE, drain, eventually, queue};

#[test]
fn closing_a_full_queue_wakes_its_sender_and_keeps_its_messages() {
    let (queue, mut sender, receiver) = queue(62, 4096);
    sender.send_batch(["x"; 62]).unwrap();
    let blocked = spawn(move || sender.send(b"late"));
    queue.close().unwrap();
    queue.close().unwrap();
    assert_eq!(blocked.join().unwrap(), Err(SendError::Closed));
    assert!(queue.is_closed());
    assert_eq!(drain(&receiver).len(), 62);
    assert_eq!(receiver.recv().unwrap_err(), RecvError::Closed);
}

#[test]
fn a_message_that_is_being_written_may_still_commit() {
    let (queue, mut sender, receiver) = queue(4, 64);
    let fill = |payload: &mut [u8]| {
        queue.close().unwrap();
        assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
        payload.copy_from_slice(b"last");
    };
    sender.send_with(4, fill).unwrap();
    assert_eq!(sender.send(b""), Err(SendError::Closed));
    assert_eq!(drain(&receiver), ["last"]);
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Closed);
}

#[test]
fn a_receiver_waits_for_what_another_holds_unless_it_holds_something_too() {
    let (queue, mut sender, holder) = queue(4, 64);
    let other = queue.receiver().unwrap();
    sender.send_batch(["one", "two"]).unwrap();
    queue.close().unwrap();
    let (one, two) = (holder.recv().unwrap(), other.recv().unwrap());
    assert_eq!(other.recv().unwrap_err(), RecvError::Closed);
    two.ack();
    assert_eq!(other.try_recv().unwrap_err(), TryRecvError::Empty);
    drop(two);

    let waiting = spawn(move || {
        let message = other.recv_timeout(AMPLE).unwrap().to_vec();
        (message, other.recv_timeout(AMPLE).unwrap_err())
    });
    one.give_back();
    assert_eq!(waiting.join().unwrap(), (b"one".to_vec(), RecvTimeoutError::Closed));
}

#[test]
fn a_receiver_that_asks_for_it_ends_with_the_last_sender() {
    let (queue, mut first, receiver) = queue(4, 64);
    let receiver = receiver.until_senders_leave();
    let second = queue.sender().unwrap();
    first.send(b"left behind").unwrap();
    drop(first);
    assert_eq!(drain(&receiver), ["left behind"]);
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
    spawn(move || drop(second));
    assert_eq!(receiver.recv().unwrap_err(), RecvError::NoSenders);

    queue.sender().unwrap().send(b"again").unwrap();
    eventually(|| drain(&receiver) == ["again"]);
}

#[test]
fn a_queue_that_never_had_a_sender_has_not_lost_its_senders() {
    use corelane_engine::queue::{Capacity, Queue};

    let queue = Queue::anonymous(Capacity::new(4, 64)).unwrap();
    let receiver = queue.receiver().unwrap().until_senders_leave();
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
}
