//! An actor in a child process, which does what the test tells it and reports its events.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use corelane_engine::crash;
use rustix::process::Signal;

use crate::actor::{Actor, Journal};
use crate::ledger::{Event, Records};
use crate::rig::{Child, Link, PATIENCE, State, locate, resolve};

pub type Act = fn(&mut Actor);

/// Where an act has got to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// It waits for the queue.
    Asleep,
    Stopped,
    Killed,
}

pub struct Remote {
    pub child: Child,
    pub records: Records,
    is_acting: bool,
}

impl Remote {
    pub fn spawn(place: &str, number: u32) -> Self {
        let child = Child::with(format_args!("{number} {place}"), serve);
        Self { child, records: vec![], is_acting: false }
    }

    /// Begins an act. The child gets `signal` before the act's `nth` step, or never if that is 0.
    pub fn begin(&mut self, act: Act, nth: u64, signal: Signal) {
        self.child.say(format_args!("{} {nth} {}", locate(act), signal.as_raw()));
        self.is_acting = true;
    }

    /// Runs an act as far as it goes without help.
    pub fn start(&mut self, act: Act) -> Progress {
        self.begin(act, 0, Signal::KILL);
        self.progress()
    }

    #[track_caller]
    pub fn run(&mut self, act: Act) {
        assert_eq!(self.start(act), Progress::Done);
    }

    /// Lets a stopped child take a few steps and stop again. The count travels as a signal's number.
    pub fn advance(&self, steps: i32) {
        // SAFETY: the call takes no pointer, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.child.pid() as i32, libc::SIGRTMIN() + steps) }, 0);
        self.child.resume();
    }

    /// Waits until the child no longer runs.
    pub fn progress(&mut self) -> Progress {
        let started = Instant::now();
        self.listen(Duration::from_micros(200));
        while self.is_acting {
            // Read first, since a child also sleeps once it has said that it is done.
            let state = self.child.state();
            self.listen(Duration::from_micros(if state == State::Running { 200 } else { 0 }));
            match state {
                _ if !self.is_acting => {}
                State::Running => {
                    assert!(started.elapsed() < PATIENCE, "an act runs without end");
                    std::thread::sleep(Duration::from_micros(50));
                }
                State::Asleep => return Progress::Asleep,
                State::Stopped => return Progress::Stopped,
                State::Ended => {
                    self.child.expect_killed();
                    return Progress::Killed;
                }
            }
        }
        Progress::Done
    }

    fn listen(&mut self, limit: Duration) {
        while self.is_acting
            && let Some(line) = self.child.hear_within(limit)
        {
            match line.split_once(' ') {
                Some((id, event)) => self.records.push((id.parse().unwrap(), Event::parse(event))),
                None => self.is_acting = false,
            }
        }
    }
}

extern "C" fn arm_again(signal: i32) {
    crash::arm((signal - libc::SIGRTMIN()) as u64, Signal::STOP);
}

fn serve(link: &mut Link) {
    for signal in libc::SIGRTMIN()..=libc::SIGRTMAX() {
        // SAFETY: the handler only stores to two atomics.
        unsafe { libc::signal(signal, arm_again as extern "C" fn(i32) as usize) };
    }
    let line = link.hear();
    let (number, place) = line.split_once(' ').unwrap();
    let mut actor = Actor::new(place, number.parse().unwrap(), Journal::Told(link.try_clone()));
    while let Some(line) = link.hear_within(10 * PATIENCE) {
        let words: Vec<&str> = line.split(' ').collect();
        // SAFETY: the line is from `Remote::begin`, which located an `Act`.
        let act: Act = unsafe { resolve(words[0]) };
        let signal = Signal::from_named_raw(words[2].parse().unwrap()).unwrap();
        crash::arm(words[1].parse().unwrap(), signal);
        act(&mut actor);
        crash::arm(0, signal);
        link.say("done");
    }
}
