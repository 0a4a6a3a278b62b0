//! Whatever is written over a queue's file, each call gives an error or a result: it never panics,
//! crashes or runs without end. Debug builds also catch an overflow, so run this in both kinds.

use std::fs::{self, File};
use std::hint::black_box;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use corelane_engine::queue::{Capacity, ErrorKind, Queue, Receiver, Sender};

use crate::holders::SMALL;
use crate::rig::{Child, Link, Name, PATIENCE};

/// Set this variable to a range such as `17..18` to run other seeds.
const SEEDS: &str = "CORELANE_DAMAGE_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..4000;
const CAPACITY: Capacity = Capacity::new(12, 64 << 10);

// The parts of a format 1 file of that capacity.
const IDENTITY: Range<u64> = 0..392;
const CONTROL: Range<u64> = 512..1664;
const SENDER_SLOTS: Range<u64> = 3072..3072 + 4 * 128;
const RECEIVER_SLOTS: Range<u64> = 67_072..67_072 + 4 * 128;
const ENTRIES: Range<u64> = 131_072..131_584;
const STATES: Range<u64> = 131_584..132_096;
const PAYLOADS: Range<u64> = 196_608..262_144;
const PARTS: [Range<u64>; 8] =
    [IDENTITY, CONTROL, CONTROL, SENDER_SLOTS, RECEIVER_SLOTS, ENTRIES, STATES, PAYLOADS];

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, end: u64) -> u64 {
        self.word() % end
    }
}

/// Spoils some words of one part. Random words are seldom plausible, so most changes are slight.
fn scribble(file: &File, dice: &mut Dice) {
    let part = &PARTS[dice.below(PARTS.len() as u64) as usize];
    let mut bytes = vec![0; (part.end - part.start).min(4096) as usize];
    file.read_exact_at(&mut bytes, part.start).unwrap();
    let (one_in, kinds) = ([1, 2, 4, 16][dice.below(4) as usize], 1 + dice.below(7));
    let mut before = 0;
    for place in bytes.as_chunks_mut::<8>().0 {
        let old = u64::from_le_bytes(*place);
        if dice.below(one_in) == 0 {
            let new = match (kinds + dice.below(2)) % 8 {
                0 => dice.word(),
                1 => old ^ 1 << dice.below(64),
                2 => old ^ 1 << dice.below(28),
                3 => old.wrapping_add(dice.below(5)).wrapping_sub(2),
                4 => u64::MAX - dice.below(2),
                5 => dice.word() >> dice.below(64),
                6 => before,
                _ => 0,
            };
            *place = new.to_le_bytes();
        }
        before = old;
    }
    file.write_all_at(&bytes, part.start).unwrap();
}

/// Makes one call, chosen at random. The calls that could wait for ever are interrupted.
fn call(queue: &Queue, sender: &mut Sender, receiver: &Receiver, dice: &mut Dice) {
    let len = [0, 5, 64, 1500, 30_000, CAPACITY.bytes()][dice.below(6) as usize];
    let limit = Duration::from_micros(dice.below(2) * 120);
    let read = |bytes: &[u8]| _ = black_box(bytes.to_vec());
    match dice.below(16) {
        0 | 1 => _ = sender.try_send_with(len, |payload| payload.fill(0xa5)),
        2 => _ = sender.send_timeout(b"timed", limit),
        3 => _ = sender.try_send_batch(["a", "b", "c"]),
        4 => drop(sender.try_reserve(len)),
        5 => sender.try_reserve(len).into_iter().for_each(|mut draft| {
            draft.truncate(len / 3);
            draft.commit();
        }),
        6 => {
            sender.interrupter().interrupt();
            _ = sender.send(b"waiting");
        }
        7 => receiver.try_recv().iter().for_each(|message| read(message)),
        8 => receiver.recv_timeout(limit).iter().for_each(|message| message.ack()),
        9 => receiver.try_recv().into_iter().for_each(|message| message.give_back()),
        10 => receiver.try_recv().into_iter().for_each(|message| read(&message.into_owned())),
        11 => receiver.try_recv_batch(5).into_iter().flatten().for_each(|message| read(&message)),
        12 => drop(receiver.try_recv_batch(5)),
        13 => {
            receiver.interrupter().interrupt();
            receiver.recv().iter().for_each(|message| read(message));
        }
        14 => _ = black_box((queue.len(), queue.is_closed(), queue.stats())),
        _ if dice.below(8) == 0 => _ = queue.close(),
        _ => drop((queue.sender(), queue.receiver())),
    }
}

fn join(queue: &Queue) -> Option<(Sender, Receiver)> {
    Some((queue.sender().ok()?, queue.receiver().ok()?))
}

/// Brings a queue into some state, and damages it with its handles either kept or gone.
fn trial(seed: u64, keeps_handles: bool) {
    let dice = &mut Dice(seed);
    let queue = Queue::anonymous(CAPACITY).unwrap();
    let file = File::from(queue.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(file.metadata().unwrap().len(), PAYLOADS.end, "the parts above are out of date");
    {
        let (mut sender, receiver) = join(&queue).unwrap();
        let mut company = (dice.below(2) == 0).then(|| join(&queue).unwrap());
        for _ in 0..dice.below(140) {
            sender.send(b"passed").unwrap();
            receiver.recv().unwrap();
        }
        (0..dice.below(12)).for_each(|_| sender.send(b"queued").unwrap());
        let held = (dice.below(2) == 0).then(|| receiver.try_recv());
        let draft = company.as_mut().filter(|_| dice.below(2) == 0).map(|c| c.0.try_reserve(100));
        if keeps_handles {
            for _ in 0..=dice.below(3) {
                scribble(&file, dice);
                (0..12).for_each(|_| call(&queue, &mut sender, &receiver, dice));
            }
        }
        drop((held, draft));
    }
    if !keeps_handles {
        (0..=dice.below(3)).for_each(|_| scribble(&file, dice));
    }
    let Ok(queue) = Queue::attach_fd(file.into()) else { return };
    if let Some((mut sender, receiver)) = join(&queue) {
        let receiver = if dice.below(2) == 0 { receiver.until_senders_leave() } else { receiver };
        (0..30).for_each(|_| call(&queue, &mut sender, &receiver, dice));
        _ = black_box((queue.close(), receiver.try_recv(), queue.len(), queue.stats()));
    }
}

/// Says each seed before it is tried, so that the test can name one that hangs or crashes.
fn try_seeds(link: &mut Link) {
    let keeps_handles = link.hear().parse().unwrap();
    let seeds = std::env::var(SEEDS).map_or(DEFAULT_SEEDS, |text| {
        let (start, end) = text.split_once("..").expect("seeds are a range");
        start.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        link.say(seed);
        if std::panic::catch_unwind(|| trial(seed, keeps_handles)).is_err() {
            link.say("panicked");
        }
    }
    link.say("done");
}

fn survive(keeps_handles: bool) {
    let mut child = Child::with(keeps_handles, try_seeds);
    let (mut seed, mut panics) = (String::new(), vec![]);
    loop {
        match child.hear_within(PATIENCE) {
            Some(line) if line == "done" => break,
            Some(line) if line == "panicked" => panics.push(seed.clone()),
            Some(line) => seed = line,
            None => panic!("seed {seed} hangs or crashes: the child is {:?}", child.state()),
        }
    }
    assert!(panics.is_empty(), "these seeds panic: {panics:?}; rerun one with {SEEDS}");
}

#[test]
fn random_bytes_written_before_opening_do_no_harm() {
    survive(false);
}

#[test]
fn random_bytes_written_under_live_handles_do_no_harm() {
    survive(true);
}

/// The error from opening a queue's file once `change` has been at it.
fn refusal(change: impl FnOnce(&mut Vec<u8>)) -> (ErrorKind, String) {
    let name = Name::unique();
    Queue::create(&name, SMALL).unwrap();
    let mut bytes = fs::read(name.path()).unwrap();
    change(&mut bytes);
    fs::write(name.path(), &bytes).unwrap();

    let error = Queue::open_or_create(&name, SMALL).unwrap_err();
    assert!(error.to_string().contains(&*name), "{error}");
    assert!(fs::read(name.path()).unwrap() == bytes, "a file that was refused has been changed");
    (error.kind(), error.to_string())
}

#[test]
fn an_unknown_version_or_kind_is_refused_by_name() {
    for (offset, words) in [(8, "format version 7"), (12, "kind 7"), (0, "not a corelane queue")] {
        let (kind, text) = refusal(|bytes| bytes[offset] = 7);
        assert!(kind == ErrorKind::NotAQueue && text.contains(words), "{text}");
    }
}

#[test]
fn a_file_of_the_wrong_length_is_refused() {
    assert_eq!(refusal(Vec::clear).0, ErrorKind::NotAQueue);
    for len in [16, 392, 4096, PAYLOADS.end as usize - 1, PAYLOADS.end as usize + 4096] {
        assert_eq!(refusal(|bytes| bytes.resize(len, 0)).0, ErrorKind::Damaged);
    }
}

#[test]
fn a_change_to_any_word_of_the_identity_is_refused() {
    for offset in (16..IDENTITY.end as usize).step_by(8) {
        assert_eq!(refusal(|bytes| bytes[offset] ^= 1).0, ErrorKind::Damaged);
    }
}
