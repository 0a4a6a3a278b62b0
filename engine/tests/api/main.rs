//! The queue's public API within one process.

mod capacity;
mod closing;
mod delivery;
mod model;
mod opening;
mod threads;
mod waiting;

use std::time::{Duration, Instant};

use corelane_engine::queue::{Capacity, Queue, Receiver, Sender};

/// Longer than anything should take on a busy machine.
const AMPLE: Duration = Duration::from_secs(30);
const BRIEF: Duration = Duration::from_millis(20);

fn queue(messages: usize, bytes: usize) -> (Queue, Sender, Receiver) {
    let queue = Queue::anonymous(Capacity::new(messages, bytes)).unwrap();
    let (sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    (queue, sender, receiver)
}

fn drain(receiver: &Receiver) -> Vec<String> {
    let text = |message: &[u8]| String::from_utf8(message.to_vec()).unwrap();
    std::iter::from_fn(|| receiver.try_recv().ok().map(|message| text(&message))).collect()
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < AMPLE, "the condition never came true");
        std::thread::yield_now();
    }
}
