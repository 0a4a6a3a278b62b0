//! Queues as sources, in this loop and in others.

use std::rc::Rc;
use std::thread::spawn;

use corelane_engine::event_loop::{Builder, Event, EventLoop, PollableReceiver};
use corelane_engine::queue::{Capacity, Queue, TryRecvError};
use rustix::event::{PollFd, PollFlags, poll};

use crate::rig::Child;
use crate::{AMPLE, MS, expect_silence, new_loop, run_until};

fn queue() -> Queue {
    Queue::anonymous(Capacity::new(64, 4096)).unwrap()
}

/// Sends each number only when the last is gone, so the other side must wake for nearly every one.
fn trickle(queue: &Queue, count: u32) {
    let (queue, mut sender) = (queue.clone(), queue.sender().unwrap());
    spawn(move || {
        for number in 0..count {
            sender.send_value(&number).unwrap();
            while !queue.is_empty() {
                std::thread::yield_now();
            }
        }
        queue.close().unwrap();
    });
}

/// So many that one 15 ms nap for each would outlast the test's deadline.
const WAKE_UPS: u32 = 6000;

#[test]
fn one_loop_serves_several_queues_to_their_ends() {
    for (builder, count) in [(Builder::new(), WAKE_UPS), (Builder::new().busy_poll(), 200)] {
        let mut event_loop: EventLoop = builder.build().unwrap();
        let ids = [queue(), queue()].map(|queue| {
            trickle(&queue, count);
            event_loop.watch_queue(queue.receiver().unwrap()).unwrap()
        });
        let (mut next, mut ended) = ([0, 0], 0);
        run_until(&mut event_loop, |_, event| {
            match event {
                Event::Message(id, message) => {
                    let next = &mut next[usize::from(id == ids[1])];
                    assert_eq!(message.value::<u32>(), Ok(&*next));
                    *next += 1;
                }
                Event::QueueEnded(_, TryRecvError::Closed) => ended += 1,
                other => panic!("{other:?}"),
            }
            ended == 2
        });
        assert_eq!(next, [count; 2]);
    }
}

#[test]
fn a_queue_that_is_unwatched_keeps_its_messages_for_later() {
    let (queue, mut event_loop) = (queue(), new_loop());
    let receiver = Rc::new(queue.receiver().unwrap());
    queue.sender().unwrap().send_batch(["a", "b"]).unwrap();
    for (expected, left) in [(b"a", 1), (b"b", 0)] {
        let id = event_loop.watch_queue(receiver.clone()).unwrap();
        run_until(&mut event_loop, |cx, event| {
            cx.unwatch_queue(id);
            matches!(event, Event::Message(_, message) if message[..] == *expected)
        });
        expect_silence(&mut event_loop, 20 * MS);
        assert_eq!(queue.len(), left);
    }
}

#[test]
fn a_sleeping_loop_gets_a_dead_receivers_message() {
    let (queue, mut event_loop) = (queue(), new_loop());
    queue.sender().unwrap().send(b"orphan").unwrap();
    let mut holder = Child::spawn(|link| {
        let queue = link.attach();
        let _message = queue.receiver().unwrap().recv().unwrap().into_owned();
        link.say("holding");
        link.hear();
    });
    holder.say(queue.id());
    holder.expect("holding");
    event_loop.watch_queue(queue.receiver().unwrap()).unwrap();
    expect_silence(&mut event_loop, 20 * MS);
    holder.kill();
    run_until(
        &mut event_loop,
        |_, event| matches!(event, Event::Message(_, message) if message.deliveries() == 2),
    );
}

#[test]
fn a_pollable_receiver_is_readable_for_each_message_and_not_in_between() {
    let queue = queue();
    let receiver = PollableReceiver::new(queue.receiver().unwrap()).unwrap();
    trickle(&queue, WAKE_UPS);
    let (mut next, mut polls, started) = (0, 0, std::time::Instant::now());
    loop {
        match receiver.try_recv() {
            Ok(message) => next += u32::from(message.value() == Ok(&next)),
            Err(TryRecvError::Empty) => {
                assert!(started.elapsed() < AMPLE);
                let mut fds = [PollFd::new(&receiver, PollFlags::IN)];
                assert_ne!(poll(&mut fds, Some(&AMPLE.try_into().unwrap())), Ok(0));
                polls += 1;
            }
            Err(end) => break assert_eq!((end, next), (TryRecvError::Closed, WAKE_UPS)),
        }
    }
    assert!(polls < 10 * WAKE_UPS, "the descriptor stays readable: {polls} polls");
}
