//! Queues without a name: how they are found, that they are sealed, and when they go.

use std::fs::File;
use std::os::fd::AsFd;

use corelane_engine::queue::{ErrorKind, Queue, QueueId};
use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};

use crate::holders::{self, SMALL, expect};
use crate::rig::{Child, wait_for};

/// A process that has made a queue and sent "kept", and that queue's id.
fn creator() -> (Child, QueueId) {
    let mut creator = Child::spawn(|link| {
        let queue = Queue::anonymous(SMALL).unwrap();
        queue.sender().unwrap().send(b"kept").unwrap();
        link.say(queue.id());
        link.hear();
        link.pass(&queue);
    });
    let id = creator.hear().parse().unwrap();
    (creator, id)
}

#[test]
fn nobody_can_resize_an_anonymous_queue_or_seal_it_against_writing() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let file = File::from(queue.as_fd().try_clone_to_owned().unwrap());
    let len = file.metadata().unwrap().len();
    for other_len in [0, len - 1, len + 1] {
        assert!(file.set_len(other_len).is_err());
    }
    assert!(fallocate(&file, FallocateFlags::empty(), len, 4096).is_err());
    assert!(fcntl_add_seals(&file, SealFlags::FUTURE_WRITE).is_err());
}

#[test]
fn an_id_works_after_its_creator_died_and_until_the_last_holder_does() {
    let (creator, id) = creator();
    // Its `Queue` is dropped at once: a handle is enough.
    let mut holder = Child::with(&id, |link| {
        let _sender = link.attach().sender().unwrap();
        link.pause();
    });
    holder.expect("ready");
    creator.kill();
    expect(&Queue::attach(&id).unwrap().receiver().unwrap(), "kept", 1);

    holder.kill();
    // Another test's child has a copy of every descriptor until it has started.
    let error = wait_for("the queue to go", || Queue::attach(&id).err());
    assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
}

#[test]
fn a_descriptor_in_a_socket_keeps_the_queue_after_its_creator_has_gone() {
    let (mut creator, id) = creator();
    creator.say("go");
    creator.finish();
    let queue = Queue::attach_fd(creator.take_fd()).unwrap();
    assert_eq!(queue.id(), id);
    expect(&queue.receiver().unwrap(), "kept", 1);
}

#[test]
fn a_death_is_seen_although_the_dead_process_had_a_copy_of_our_descriptor() {
    let queue = Queue::anonymous(SMALL).unwrap();
    queue.sender().unwrap().send(b"held").unwrap();
    let mut holder = Child::spawn(|link| {
        let receiver = Queue::attach_fd(link.take_fd()).unwrap().receiver().unwrap();
        let _message = receiver.recv().unwrap();
        link.pause();
    });
    holder.pass(&queue);
    holder.expect("ready");
    assert_eq!(queue.stats().unwrap().held, 1);
    holder.kill();
    expect(&queue.receiver().unwrap(), "held", 2);
}

#[test]
fn a_program_that_a_holder_starts_inherits_nothing_of_the_queue() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let _handles = (queue.sender().unwrap(), queue.receiver().unwrap());
    let program = holders::start(&queue, |link| {
        link.hear();
        link.pause();
    });
    for fd in std::fs::read_dir(format!("/proc/{}/fd", program.pid())).unwrap() {
        let target = std::fs::read_link(fd.unwrap().path()).unwrap();
        assert!(!target.to_string_lossy().contains("memfd:corelane"), "{target:?}");
    }
}
