//! Life and death are seen across PID namespaces, where a pid says nothing.

use std::time::Duration;

use corelane_engine::queue::{ErrorKind, Queue, RecvTimeoutError, Role};

use crate::holders::{self, SMALL, expect};
use crate::rig::{Child, Name};
use crate::system::enter_pid_namespace;

/// Long enough for several looks at the holder.
const WAIT: Duration = Duration::from_millis(100);

#[test]
fn a_holder_in_another_pid_namespace_keeps_its_message_until_it_dies() {
    let name = Name::unique();
    let queue = Queue::create(&name, SMALL).unwrap();
    queue.sender().unwrap().send(b"held").unwrap();
    let holder = holders::start(&queue, |link| {
        enter_pid_namespace();
        let receiver = link.attach().receiver().unwrap();
        let _message = receiver.recv().unwrap();
        link.pause();
    });

    let seen = queue.stats().unwrap().holders[0];
    assert_eq!((seen.role, seen.pid, seen.in_other_namespace), (Role::Receiver, 1, true));
    let receiver = queue.receiver().unwrap();
    assert!(receiver.recv_timeout(WAIT).is_err());
    // A process 1 lives on out here.
    holder.kill();
    expect(&receiver, "held", 2);
}

#[test]
fn a_receiver_that_cannot_see_a_sender_waits_for_its_draft_until_it_dies() {
    let name = Name::unique();
    let queue = Queue::create(&name, SMALL).unwrap();
    let drafter = holders::of_a_draft(&queue);
    queue.sender().unwrap().send(b"behind").unwrap();
    let receiver = holders::start(&queue, |link| {
        enter_pid_namespace();
        let receiver = link.attach().receiver().unwrap();
        let error = receiver.recv_timeout(WAIT).unwrap_err();
        assert!(matches!(error, RecvTimeoutError::TimedOut { blocker: Some(_) }), "{error}");
        assert!(error.to_string().contains("in another PID namespace"), "{error}");
        link.say("ready");
        expect(&receiver, "behind", 1);
    });
    drafter.kill();
    receiver.finish();
}

#[test]
fn an_anonymous_queue_crosses_into_a_pid_namespace_by_descriptor_and_not_by_id() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let mut sender = Child::with(queue.id(), |link| {
        enter_pid_namespace();
        let error = Queue::attach(&link.hear().parse().unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        link.say("ready");
        Queue::attach_fd(link.take_fd()).unwrap().sender().unwrap().send(b"inside").unwrap();
    });
    sender.expect("ready");
    sender.pass(&queue);
    sender.finish();
    expect(&queue.receiver().unwrap(), "inside", 1);
}
