//! A queue file of format 1, as an earlier build left it, opens whole.
//!
//! `fixtures/queue-format-1.hex` has the file's length, and then each row of 32 bytes that is not
//! all zeros, after its offset. Once format 1 is released it must not change. Until then:
//!
//! ```text
//! cargo test -p corelane-engine --test processes -- --ignored write_the_fixture
//! ```

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use corelane_engine::queue::{Capacity, Queue, RecvTimeoutError};

use crate::rig::{Child, Link, Name, PATIENCE, payload};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/queue-format-1.hex");
const ROW_BYTES: usize = 32;
const CAPACITY: Capacity = Capacity::new(16, 64 << 10);
const SCHEMA: &str = "Fixture/1";
/// Messages that were sent and released. They end just before the tables and the ring do.
const PASSED: [usize; 60] = [1080; 60];

/// Makes the queue, and is killed with a message and a draft.
fn fill(link: &mut Link) {
    let queue = Queue::builder().schema(SCHEMA).create(&link.hear(), CAPACITY).unwrap();
    let (mut sender, receiver) = (queue.sender().unwrap(), queue.receiver().unwrap());
    for len in PASSED {
        sender.send_with(len, |_| {}).unwrap();
        receiver.recv().unwrap();
    }
    sender.send_batch(["held", "given back", "", "odd"]).unwrap();
    sender.send(&payload::make(1, 1024)).unwrap(); // Aligned to 64, and over the ring's end.
    sender.reserve(7).unwrap().copy_from_slice(b"aborted");
    for (text, max_len) in [("truncated", 200), ("trimmed", 8)] {
        let mut draft = sender.reserve(max_len).unwrap();
        draft.truncate(text.len());
        draft.copy_from_slice(text.as_bytes());
        draft.commit();
    }
    let mut draft = sender.reserve(4).unwrap();
    draft.copy_from_slice(b"open");
    queue.sender().unwrap().send(b"behind the draft").unwrap();

    let _held = receiver.recv().unwrap();
    receiver.recv().unwrap().give_back();
    link.pause();
}

fn check(name: &str) {
    let queue = Queue::builder().schema(SCHEMA).open(name).unwrap();
    assert_eq!((queue.capacity(), queue.is_closed()), (CAPACITY, false));
    let stats = queue.stats().unwrap();
    assert_eq!((stats.queued, stats.sent), (8, PASSED.len() as u64 + 8));
    assert_eq!((stats.aborted, stats.deaths, stats.holders), (2, 2, vec![]));

    queue.sender().unwrap().try_send(b"new").unwrap();
    queue.close().unwrap();
    let receiver = queue.receiver().unwrap();
    let expected: [(&[u8], u32); _] = [
        (b"held", 2),
        (b"given back", 2),
        (b"", 1),
        (b"odd", 1),
        (&payload::make(1, 1024), 1),
        (b"truncated", 1),
        (b"trimmed", 1),
        (b"behind the draft", 1),
        (b"new", 1),
    ];
    for expected in expected {
        let message = receiver.recv_timeout(PATIENCE).unwrap();
        assert_eq!((&message[..], message.deliveries()), expected);
    }
    assert_eq!(receiver.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::Closed);
}

fn fresh() -> Name {
    let name = Name::unique();
    let mut maker = Child::with(&name, fill);
    maker.expect("ready");
    maker.kill();
    name
}

#[test]
fn a_stored_queue_of_format_1_opens_whole() {
    let (name, text) = (Name::unique(), fs::read_to_string(PATH).unwrap());
    let file = File::options().write(true).create_new(true).mode(0o600).open(name.path()).unwrap();
    let number = |hex| u64::from_str_radix(hex, 16).unwrap();
    let mut lines = text.lines();
    file.set_len(number(lines.next().unwrap())).unwrap();
    for (offset, row) in lines.map(|line| line.split_once(' ').unwrap()) {
        let bytes: [u8; ROW_BYTES] = std::array::from_fn(|i| number(&row[2 * i..][..2]) as u8);
        file.write_all_at(&bytes, number(offset)).unwrap();
    }
    check(&name);
}

#[test]
fn a_queue_that_this_build_fills_in_the_same_way_reads_the_same() {
    check(&fresh());
}

#[test]
#[ignore = "overwrites the fixture"]
fn write_the_fixture() {
    let bytes = fs::read(fresh().path()).unwrap();
    let mut text = format!("{:06x}\n", bytes.len());
    for (index, row) in bytes.chunks(ROW_BYTES).enumerate() {
        if row.iter().any(|&byte| byte != 0) {
            let hex: String = row.iter().map(|byte| format!("{byte:02x}")).collect();
            text += &format!("{:06x} {hex}\n", index * ROW_BYTES);
        }
    }
    fs::write(PATH, text).unwrap();
}
