//! A queue that has run for so long that its positions and its laps wrap around.

use crate::queue::format::{Entry, State};
use crate::queue::{Capacity, Queue, TrySendError};

/// Makes an empty queue look as if `lap` laps had passed and had ended at position `end`.
fn fast_forward(queue: &Queue, lap: u64, end: u64) {
    let ring = &queue.ring;
    for seq in 0..ring.geometry().table_len {
        ring.entry_word(seq).store(Entry::new(end, lap, 0, Entry::READY).0);
        ring.state_word(seq).store(State::free(lap).0);
    }
    ring.header().progress.0.lap.store(lap + 1);
}

#[test]
fn handles_that_slept_through_half_of_all_positions_go_on_across_the_wrap() {
    // A ring of three granules, so that turns leave a gap that is not the ring's length.
    let (bytes, turn) = (3 << 16, 1 << 19);
    let queue = Queue::anonymous(Capacity::new(8, bytes)).unwrap();
    let mut senders = [queue.sender().unwrap(), queue.sender().unwrap()];
    let receivers = [queue.receiver().unwrap(), queue.receiver().unwrap()];
    for (lap, end) in [(9, 0), ((1 << 39) - 2, (1 << 47) - turn), ((1 << 40) - 2, (1 << 48) - turn)]
    {
        fast_forward(&queue, lap, end);
        for round in 0..200 {
            let payload = vec![round as u8; bytes / 4];
            let refusal = senders[round % 2].try_send_batch([&payload; 5]).unwrap_err();
            assert_eq!((refusal.sent, refusal.error, queue.len()), (4, TrySendError::Full, 4));
            receivers[0].try_recv().unwrap().give_back();
            for index in 0..4 {
                assert!(receivers[index % 2].try_recv().unwrap()[..] == payload);
            }
        }
    }
}
