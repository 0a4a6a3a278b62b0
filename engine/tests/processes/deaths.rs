//! Who notices that a holder has died, and that one who is only stopped has not.

use std::time::Duration;

use corelane_engine::queue::{
    Capacity, Queue, RecvError, RecvTimeoutError, Role, SendTimeoutError, TryRecvError,
    TrySendError, WaitStrategy,
};

use crate::holders::{self, SMALL, expect};
use crate::rig::{Child, Name, PATIENCE, State, wait_for, wait_until};

/// Longer than every period after which the queue looks at a holder.
const LONG_WAIT: Duration = Duration::from_millis(1200);

#[test]
fn a_stopped_receiver_keeps_its_message_and_is_named_as_the_blocker() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    sender.send_batch(["held", "free", "free", "free"]).unwrap();
    let holder = holders::of_a_message(&queue);
    holder.stop();

    (0..3).for_each(|_| expect(&receiver, "free", 1));
    std::thread::scope(|threads| {
        threads.spawn(move || {
            let error = receiver.recv_timeout(LONG_WAIT).unwrap_err();
            assert_eq!(error, RecvTimeoutError::TimedOut { blocker: None });
        });
        let error = sender.send_timeout(b"more", LONG_WAIT).unwrap_err();
        let SendTimeoutError::TimedOut { blocker: Some(blocker) } = error else {
            panic!("{error}")
        };
        assert_eq!((blocker.holder.role, blocker.holder.pid), (Role::Receiver, holder.pid()));
    });

    holder.resume();
    holder.say("go");
    holder.finish();
    sender.try_send(b"more").unwrap();
    let stats = queue.stats().unwrap();
    assert_eq!((stats.queued, stats.redelivered, stats.deaths), (1, 0, 0));
}

#[test]
fn a_stopped_sender_keeps_its_draft_and_its_place_in_the_order() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let holder = holders::of_a_draft(&queue);
    holder.stop();
    queue.sender().unwrap().try_send(b"later").unwrap();

    let receiver = queue.receiver().unwrap();
    let error = receiver.recv_timeout(LONG_WAIT).unwrap_err();
    let RecvTimeoutError::TimedOut { blocker: Some(blocker) } = error else { panic!("{error}") };
    assert_eq!((blocker.holder.role, blocker.holder.pid), (Role::Sender, holder.pid()));

    holder.resume();
    holder.say("go");
    expect(&receiver, "draft", 1);
    expect(&receiver, "later", 1);
}

#[test]
fn a_receiver_that_is_never_idle_picks_up_a_dead_ones_message() {
    // So deep that no sender is refused, and so clears the holder, before the deadline.
    const DEPTH: usize = 1 << 16;
    let queue = Queue::anonymous(Capacity::new(DEPTH, 8 * DEPTH)).unwrap();
    let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    sender.send(b"orphan").unwrap();
    let holder = holders::of_a_message(&queue);
    sender.send_batch(std::iter::repeat_n("work", DEPTH - 1)).unwrap();
    holder.kill();

    wait_until("the redelivery", || receiver.try_recv().unwrap().deliveries() == 2);
    assert!(!queue.is_empty(), "the message came only once the receiver had nothing else to do");
}

#[test]
fn try_recv_gets_a_dead_receivers_message_and_past_a_dead_senders_draft() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    sender.send(b"orphan").unwrap();
    let (holder, drafter) = (holders::of_a_message(&queue), holders::of_a_draft(&queue));
    sender.send(b"behind").unwrap();

    for (victim, text) in [(holder, b"orphan"), (drafter, b"behind")] {
        assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
        victim.kill();
        assert_eq!(&wait_for("a message", || receiver.try_recv().ok())[..], text);
    }
}

#[test]
fn try_send_gets_the_room_of_a_dead_senders_draft() {
    let queue = Queue::anonymous(Capacity::new(1, 4096)).unwrap();
    let mut sender = queue.sender().unwrap();
    let drafter = holders::of_a_draft(&queue);
    assert_eq!(sender.try_send(b"next"), Err(TrySendError::Full));
    drafter.kill();
    wait_until("room", || sender.try_send(b"next").is_ok());
    expect(&queue.receiver().unwrap(), "next", 1);
}

#[test]
fn a_wait_that_began_before_a_death_ends_with_every_strategy() {
    for strategy in [WaitStrategy::SpinThenSleep, WaitStrategy::Spin, WaitStrategy::Sleep] {
        let queue = Queue::builder().wait_strategy(strategy).anonymous(SMALL).unwrap();
        let drafter = holders::of_a_draft(&queue);
        queue.sender().unwrap().send(b"behind").unwrap();
        let receiver = queue.receiver().unwrap();
        assert!(receiver.recv_timeout(Duration::from_millis(1)).is_err());
        std::thread::scope(|threads| {
            threads.spawn(|| drafter.kill());
            expect(&receiver, "behind", 1);
        });
    }
}

#[test]
fn until_senders_leave_ends_when_the_last_sender_is_killed() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let senders = [(); 2].map(|()| {
        holders::start(&queue, |link| {
            let mut sender = link.attach().sender().unwrap();
            sender.send(b"last words").unwrap();
            link.pause();
        })
    });
    let receiver = queue.receiver().unwrap().until_senders_leave();
    senders[0].kill();
    (0..2).for_each(|_| expect(&receiver, "last words", 1));
    let error = receiver.recv_timeout(Duration::from_millis(50)).unwrap_err();
    assert_eq!(error, RecvTimeoutError::TimedOut { blocker: None });

    senders[1].kill();
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::NoSenders);
}

#[test]
fn until_senders_leave_also_ends_for_a_receiver_that_only_polls() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let receiver = queue.receiver().unwrap().until_senders_leave();
    holders::of_a_draft(&queue).kill();
    wait_until("the end", || receiver.try_recv().unwrap_err() == TryRecvError::NoSenders);
}

#[test]
fn a_closed_queue_does_not_end_while_a_receiver_may_still_die_with_the_last_message() {
    let queue = Queue::anonymous(SMALL).unwrap();
    queue.sender().unwrap().send(b"last").unwrap();
    let holder = holders::of_a_message(&queue);
    queue.close().unwrap();
    let taker = holders::start(&queue, |link| {
        let receiver = link.attach().receiver().unwrap();
        link.say("ready");
        expect(&receiver, "last", 2);
        assert_eq!(receiver.recv().unwrap_err(), RecvError::Closed);
    });
    taker.wait_until(State::Asleep);
    holder.kill();
    taker.finish();
}

#[test]
fn the_delivery_count_grows_with_each_receiver_that_a_message_kills() {
    let queue = Queue::anonymous(SMALL).unwrap();
    queue.sender().unwrap().send(b"poison").unwrap();
    (0..3).for_each(|_| holders::of_a_message(&queue).kill());
    expect(&queue.receiver().unwrap(), "poison", 4);
    assert_eq!(queue.stats().unwrap().deaths, 3);
}

#[test]
fn a_named_queue_keeps_its_messages_when_every_process_is_killed() {
    let name = Name::unique();
    let mut maker = Child::with(&name, |link| {
        let queue = Queue::create(&link.hear(), Capacity::new(8, 4096)).unwrap();
        let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
        sender.send_batch(["released", "acknowledged", "held", "queued"]).unwrap();
        drop(receiver.recv().unwrap());
        let held = [receiver.recv().unwrap(), receiver.recv().unwrap()];
        held[0].ack();
        link.pause();
    });
    maker.expect("ready");
    let queue = Queue::open(&name).unwrap();
    let drafter = holders::of_a_draft(&queue);
    queue.sender().unwrap().send(b"behind the draft").unwrap();
    drop(queue);
    maker.kill();
    drafter.kill();

    let queue = Queue::open(&name).unwrap();
    queue.close().unwrap();
    let receiver = queue.receiver().unwrap();
    for (text, deliveries) in [("held", 2), ("queued", 1), ("behind the draft", 1)] {
        expect(&receiver, text, deliveries);
    }
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::Closed);
}

#[test]
fn one_look_clears_a_row_of_dead_senders() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let receiver = queue.receiver().unwrap();
    let holders = [(); 3].map(|()| holders::of_a_draft(&queue));
    queue.sender().unwrap().try_send(b"later").unwrap();
    for holder in holders {
        holder.kill();
    }
    assert_eq!(&receiver.try_recv().unwrap()[..], b"later");
}
