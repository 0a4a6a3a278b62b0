//! Busy threads on both sides, under each wait strategy.

use std::thread::scope;

use corelane_engine::queue::{Capacity, Queue, RecvTimeoutError, WaitStrategy};

use crate::AMPLE;

/// Every message arrives once, and each receiver sees each sender's in order.
fn exchange(strategy: WaitStrategy, capacity: Capacity, [senders, receivers]: [u32; 2], each: u32) {
    let queue = Queue::builder().wait_strategy(strategy).anonymous(capacity).unwrap();
    let send = |id: u32| {
        let mut sender = queue.sender().unwrap();
        (0..each).for_each(|number| sender.send_value_timeout(&[id, number], AMPLE).unwrap());
    };
    let receive = || {
        let (receiver, mut seen) = (queue.receiver().unwrap(), Vec::<[u32; 2]>::new());
        loop {
            match receiver.recv_timeout(AMPLE) {
                Ok(message) => seen.push(*message.value().unwrap()),
                Err(RecvTimeoutError::Closed) => return seen,
                Err(error) => panic!("{error}"),
            }
        }
    };
    let mut all = scope(|threads| {
        let receiving: Vec<_> = (0..receivers).map(|_| threads.spawn(receive)).collect();
        scope(|threads| (0..senders).for_each(|id| drop(threads.spawn(move || send(id)))));
        queue.close().unwrap();
        let seen: Vec<_> = receiving.into_iter().map(|thread| thread.join().unwrap()).collect();
        for (seen, id) in seen.iter().flat_map(|seen| (0..senders).map(move |id| (seen, id))) {
            assert!(seen.iter().filter(|[sender, _]| *sender == id).is_sorted());
        }
        seen.concat()
    });
    all.sort();
    assert!(all.into_iter().eq((0..senders).flat_map(|id| (0..each).map(move |n| [id, n]))));
}

#[test]
fn one_to_one() {
    for strategy in [WaitStrategy::SpinThenSleep, WaitStrategy::Spin, WaitStrategy::Sleep] {
        exchange(strategy, Capacity::new(1000, 4000), [1, 1], 50_000);
    }
}

#[test]
fn many_to_many() {
    for strategy in [WaitStrategy::SpinThenSleep, WaitStrategy::Sleep] {
        exchange(strategy, Capacity::new(100, 4000), [3, 3], 20_000);
    }
}

#[test]
fn many_sleepers_on_a_queue_of_one() {
    exchange(WaitStrategy::Sleep, Capacity::new(1, 8), [20, 20], 200);
}
