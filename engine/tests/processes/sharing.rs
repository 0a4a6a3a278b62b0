//! Processes that come and go around one queue: what users of other shared-memory queues have
//! found missing. The small `/dev/shm` is in `room`, and the claim that outlasts any timer in `deaths`.

use corelane_engine::queue::{Capacity, ErrorKind, Queue, RecvError, TrySendError};

use crate::holders::{self, SMALL, expect};
use crate::rig::{Child, Name, PATIENCE, State, payload};

#[test]
fn a_blocked_sender_goes_on_when_the_receiver_in_its_way_leaves_or_dies() {
    for is_killed in [false, true] {
        let queue = Queue::anonymous(Capacity::new(1, 4096)).unwrap();
        queue.sender().unwrap().send(b"in the way").unwrap();
        let holder = holders::start(&queue, |link| {
            let receiver = link.attach().receiver().unwrap();
            let message = receiver.recv().unwrap();
            message.ack();
            std::mem::forget(message);
            link.pause();
        });
        let sender = holders::start(&queue, |link| {
            let mut sender = link.attach().sender().unwrap();
            link.say("ready");
            sender.send(b"next").unwrap();
        });
        sender.wait_until(State::Asleep);
        if is_killed {
            holder.kill()
        } else {
            holder.say("go")
        }
        sender.finish();
        expect(&queue.receiver().unwrap(), "next", 1);
    }
}

#[test]
fn messages_outlive_a_sender_that_exits_or_is_killed_before_any_receiver_exists() {
    let name = Name::unique();
    for is_killed in [false, true] {
        let mut sender = Child::with(&name, |link| {
            let mut sender = Queue::open_or_create(&link.hear(), SMALL).unwrap().sender().unwrap();
            sender.send(b"kept").unwrap();
            link.pause();
        });
        sender.expect("ready");
        if is_killed {
            sender.kill();
        } else {
            sender.say("go");
            sender.finish();
        }
    }
    let receiver = Queue::open(&name).unwrap().receiver().unwrap();
    (0..2).for_each(|_| expect(&receiver, "kept", 1));
}

#[test]
fn a_process_that_is_killed_with_every_slot_does_not_block_its_restart() {
    let name = Name::unique();
    for _ in 0..3 {
        let mut process = Child::with(&name, |link| {
            let queue = Queue::open_or_create(&link.hear(), SMALL).unwrap();
            let mut handles: Vec<_> = (0..Queue::MAX_HANDLES)
                .map(|_| (queue.sender().unwrap(), queue.receiver().unwrap()))
                .collect();
            assert_eq!(queue.sender().unwrap_err().kind(), ErrorKind::TooManyHandles);
            let (sender, receiver) = handles.last_mut().unwrap();
            sender.try_send(b"alive").unwrap();
            expect(receiver, "alive", 1);
            let _draft = sender.try_reserve(SMALL.bytes()).unwrap();
            link.pause();
        });
        process.expect("ready");
        process.kill();
    }
}

#[test]
fn messages_of_mixed_sizes_share_the_capacity_by_bytes() {
    const LENGTHS: [usize; 6] = [32 << 10, 64, 16 << 10, 8 << 10, 64, (8 << 10) - 128];
    let queue = Queue::anonymous(Capacity::new(1000, LENGTHS.iter().sum())).unwrap();
    let sender = Child::with(queue.id(), |link| {
        let mut sender = link.attach().sender().unwrap();
        for (id, len) in (0..).zip(LENGTHS) {
            sender.try_send(&payload::make(id, len)).unwrap();
        }
        assert_eq!(sender.try_send(b""), Err(TrySendError::Full));
    });
    sender.finish();
    let receiver = queue.receiver().unwrap();
    for expected in (0..).zip(LENGTHS) {
        let message = receiver.try_recv().unwrap();
        assert_eq!((payload::id_of(&message), message.len()), expected);
    }
}

#[test]
fn receivers_compete_and_each_message_goes_to_one() {
    const COUNT: u32 = 6000;
    let queue = Queue::anonymous(Capacity::new(16, 8192)).unwrap();
    let mut sender = queue.sender().unwrap();
    let mut send = |id| sender.send_timeout(&payload::make(id, 8 + id as usize % 1500), PATIENCE);
    // Each takes one before the race begins, so that none can come away empty.
    let receivers = [0, 1, 2].map(|id| {
        send(id).unwrap();
        holders::start(&queue, |link| {
            let receiver = link.attach().receiver().unwrap();
            let mut ids = vec![payload::id_of(&receiver.recv().unwrap())];
            link.pause();
            loop {
                match receiver.recv() {
                    Ok(message) => ids.push(payload::id_of(&message)),
                    Err(error) => break assert_eq!(error, RecvError::Closed),
                }
            }
            assert!(ids.is_sorted());
            link.say(ids.iter().map(|id| format!("{id} ")).collect::<String>());
        })
    });
    receivers.iter().for_each(|receiver| receiver.say("go"));
    (3..COUNT).try_for_each(send).unwrap();
    queue.close().unwrap();

    let lists = receivers.map(|mut receiver| receiver.hear()).concat();
    let mut ids: Vec<u32> = lists.split_whitespace().map(|id| id.parse().unwrap()).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..COUNT));
}

#[test]
fn processes_killed_in_their_sleep_leave_no_lock_and_swallow_no_wake_up() {
    let queue = Queue::anonymous(Capacity::new(1, 4096)).unwrap();
    let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    let kill_asleep = |body| {
        let sleeper = holders::start(&queue, body);
        sleeper.wait_until(State::Asleep);
        sleeper.kill();
    };
    kill_asleep(|link| {
        let receiver = link.attach().receiver().unwrap();
        link.say("ready");
        let _ = receiver.recv();
    });
    sender.try_send(b"first").unwrap();
    kill_asleep(|link| {
        let mut sender = link.attach().sender().unwrap();
        link.say("ready");
        let _ = sender.send(b"never accepted");
    });

    std::thread::scope(|threads| {
        threads.spawn(|| (0..100).for_each(|_| sender.send_timeout(b"more", PATIENCE).unwrap()));
        expect(&receiver, "first", 1);
        (0..100).for_each(|_| expect(&receiver, "more", 1));
    });
}
