//! A death at every step of making and removing a queue: it exists whole or not at all.

use corelane_engine::crash;
use corelane_engine::queue::{ErrorKind, Queue};
use rustix::process::Signal;

use crate::actor::CAPACITY;
use crate::rig::{Child, Link, Name, State, wait_for};

/// Hits `victim` at each step, with each signal. `sequel` gets it dead or stopped.
fn sweep(min_steps: u64, setting: fn(&Name), victim: fn(&mut Link), sequel: fn(&Name, &mut Child)) {
    for signal in [Signal::KILL, Signal::STOP] {
        let is_unharmed = |nth: &u64| {
            let name = Name::unique();
            setting(&name);
            let mut child = Child::with(format_args!("{name} {nth} {}", signal.as_raw()), victim);
            let state = wait_for("the victim to be hit", || {
                Some(child.state()).filter(|state| matches!(state, State::Stopped | State::Ended))
            });
            let is_unharmed = state == State::Ended && child.end().exited();
            if is_unharmed {
                child.finish();
            } else {
                sequel(&name, &mut child);
            }
            is_unharmed
        };
        let steps = (1..).find(is_unharmed).unwrap() - 1;
        println!("steps of {}: {steps}", std::thread::current().name().unwrap_or_default());
        assert!(steps >= min_steps, "too few steps: {steps}");
    }
}

/// Arms the victim as `sweep` says, and gives the queue's name.
fn arm(link: &mut Link) -> String {
    let line = link.hear();
    let words: Vec<&str> = line.split(' ').collect();
    let signal = Signal::from_named_raw(words[2].parse().unwrap()).unwrap();
    crash::arm(words[1].parse().unwrap(), signal);
    words[0].to_owned()
}

/// Lets a victim that is only stopped finish, and says whether it was.
fn resume(victim: &Child) -> bool {
    let is_stopped = victim.state() == State::Stopped;
    if is_stopped {
        victim.resume();
        victim.finish();
    }
    is_stopped
}

#[test]
fn a_half_made_queue_is_never_seen_and_never_takes_the_name_from_a_later_one() {
    let victim = |link: &mut Link| {
        let outcome = Queue::create(&arm(link), CAPACITY);
        link.say(format_args!("{:?}", outcome.map(drop).map_err(|error| error.kind())));
    };
    sweep(
        4,
        |_| {},
        victim,
        |name, victim| {
            assert_eq!(Queue::open(name).unwrap_err().kind(), ErrorKind::NotFound);
            assert!(!Queue::list().unwrap().iter().any(|listed| **listed == **name));
            let queue = Queue::create(name, CAPACITY).unwrap();
            if resume(victim) {
                victim.expect("Err(AlreadyExists)");
            }
            assert_eq!(Queue::open(name).unwrap().id(), queue.id());
        },
    );
}

#[test]
fn a_half_made_anonymous_queue_goes_with_its_maker_or_is_finished_by_it() {
    let victim = |link: &mut Link| {
        arm(link);
        let queue = Queue::anonymous(CAPACITY).unwrap();
        crash::arm(0, Signal::KILL);
        let receiver = Queue::attach(&queue.id()).unwrap().receiver().unwrap();
        queue.sender().unwrap().send(b"whole").unwrap();
        assert_eq!(&receiver.try_recv().unwrap()[..], b"whole");
    };
    sweep(
        3,
        |_| {},
        victim,
        |_, victim| {
            if !resume(victim) {
                victim.expect_killed();
            }
        },
    );
}

#[test]
fn a_half_removed_queue_stays_whole_and_can_be_removed_again() {
    let setting = |name: &Name| {
        Queue::create(name, CAPACITY).unwrap().sender().unwrap().send(b"kept").unwrap();
    };
    let victim = |link: &mut Link| Queue::remove(&arm(link)).unwrap();
    sweep(1, setting, victim, |name, victim| {
        let receiver = Queue::open(name).unwrap().receiver().unwrap();
        if victim.state() == State::Stopped {
            // The removal is the victim's claim. A second remover gives up, and does not hang.
            let error = Queue::remove(name).unwrap_err().to_string();
            assert!(error.contains("another process that is removing it"), "{error}");
        }
        if !resume(victim) {
            Queue::remove(name).unwrap();
        }
        assert!(!name.path().exists());
        assert_eq!(&receiver.try_recv().unwrap()[..], b"kept");
    });
}
