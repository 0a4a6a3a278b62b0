//! Times a queue's messages one way, to a loop's handler and to a direct `recv`.
//!
//! Each message carries the time just before its send, and its receiver reads the clock as soon as
//! it has the bytes. So both contestants' times include one reading.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use corelane::event_loop::{Builder, Event, EventLoop};
use corelane::host;
use corelane::queue::{Capacity, Queue, Sender, WaitStrategy};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::bystanders::Bystanders;
use super::{Job, LOOP};
use crate::clock::{now_ns, spin_until};
use crate::meeting::Meeting;
use crate::shared_file::SharedFile;
use crate::tournament::{Entrant, Round, Tournament};
use crate::turn::{self, Pass};
use crate::{Role, statistics};

/// The rival's name.
pub const DIRECT: &str = "recv";
/// The period of the one timer that does fire.
const HEARTBEAT: Duration = Duration::from_millis(1);
const CAPACITY_MESSAGES: usize = 1024;

/// 64 bytes: the time of sending, the message's number, whether it ends the pass, and zeros.
type Words = [u64; 8];

/// What the receiver does between messages.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Waiting {
    Busy,
    Sleeping,
}

impl Waiting {
    /// The contest's name.
    pub fn contest(self) -> &'static str {
        match self {
            Self::Busy => "message to a busy receiver",
            Self::Sleeping => "message to a sleeping receiver",
        }
    }

    /// The pause before a message: long enough for the receiver to be waiting again, and random so
    /// that messages fall anywhere in a loop's cycle.
    fn pause_ns(self) -> Range<u64> {
        match self {
            Self::Busy => 2_000..4_000,
            Self::Sleeping => 100_000..200_000,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    Sender,
    Direct,
    Loop,
}

/// A pinned process at one end of a queue.
#[derive(Serialize, Deserialize)]
pub struct End {
    part: Part,
    waiting: Waiting,
    cpu: usize,
    queue: String,
    meeting: String,
}

/// Holds the contest.
pub fn measure(tournament: &mut Tournament, waiting: Waiting) -> Result<()> {
    let entrant = |name, receiver| {
        let capacity = Capacity::new(CAPACITY_MESSAGES, CAPACITY_MESSAGES * size_of::<Words>());
        let (queue, meeting) = (Queue::anonymous(capacity)?, SharedFile::new(Meeting::BYTES)?);
        let ends = [Part::Sender, receiver].into_iter().zip(tournament.cpus).map(|(part, cpu)| {
            let (queue, meeting) = (queue.id().to_string(), meeting.path());
            Role::Loop(Job::Messages(End { part, waiting, cpu, queue, meeting }))
        });
        let mut team = turn::start_team(ends)?;
        anyhow::Ok(Entrant::new(name, move |turn| Ok(turn.give(&mut team)?.remove(1))))
    };
    let entrants = vec![entrant(LOOP, Part::Loop)?, entrant(DIRECT, Part::Direct)?];
    tournament.hold(waiting.contest(), entrants)
}

impl End {
    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        host::pin_to(self.cpu)?;
        let (strategy, builder) = match self.waiting {
            Waiting::Busy => (WaitStrategy::Spin, Builder::new().busy_poll()),
            Waiting::Sleeping => (WaitStrategy::Sleep, Builder::new()),
        };
        let queue = Queue::builder().wait_strategy(strategy).attach(&self.queue.parse()?)?;
        match self.part {
            Part::Sender => {
                let mut sender = queue.sender()?;
                self.serve(|log, pass| log.send(&mut sender, self.waiting, pass))
            }
            Part::Direct => {
                let receiver = queue.receiver()?;
                self.serve(|log, _| {
                    while !log.accept(&receiver.recv()?)? {}
                    Ok(())
                })
            }
            Part::Loop => {
                let mut event_loop = builder.build()?;
                let _bystanders = Bystanders::join(&mut event_loop)?;
                event_loop.timer_every(HEARTBEAT);
                event_loop.watch_queue(queue.receiver()?)?;
                self.serve(|log, _| log.handle(&mut event_loop))
            }
        }
    }

    fn serve(&self, mut work: impl FnMut(&mut Log, Pass) -> Result<()>) -> Result<()> {
        let mut meeting = Meeting::join(&self.meeting, 2)?;
        let mut log = Log { number: 0, latencies: statistics::histogram()? };
        let serves = self.part == Part::Sender;
        turn::serve(|turn| {
            work(&mut log, Pass::new(meeting.gather(), turn.warm_up))?;
            log.latencies.reset();
            let before = meeting.gather_and_probe_ns(serves);
            work(&mut log, Pass::new(meeting.gather(), turn.measured))?;
            let probes_ns = Some([before, meeting.gather_and_probe_ns(serves)]);
            Ok(Round { latencies: statistics::counts(&log.latencies), probes_ns, cpu_ns: None })
        })
    }
}

/// What an end has sent or received.
struct Log {
    /// That of the next message.
    number: u64,
    latencies: Histogram<u64>,
}

impl Log {
    fn send(&mut self, sender: &mut Sender, waiting: Waiting, pass: Pass) -> Result<()> {
        loop {
            let sent_ns = spin_until(now_ns() + fastrand::u64(waiting.pause_ns()));
            let is_last = sent_ns >= pass.end_ns;
            sender.send_value::<Words>(&[sent_ns, self.number, is_last.into(), 0, 0, 0, 0, 0])?;
            self.number += 1;
            if is_last {
                return Ok(());
            }
        }
    }

    fn handle(&mut self, event_loop: &mut EventLoop) -> Result<()> {
        event_loop.run(|cx, event| {
            match event {
                Event::Message(_, message) => {
                    if self.accept(&message)? {
                        cx.stop();
                    }
                }
                Event::Timer(_) => {}
                other => bail!("the loop reported {other:?}"),
            }
            Ok(())
        })
    }

    /// Times and checks a message, and says whether it is the pass's last.
    #[inline(always)]
    fn accept(&mut self, message: &[u8]) -> Result<bool> {
        let words = bytemuck::try_pod_read_unaligned::<Words>(message);
        let arrived_ns = now_ns();
        let Ok([sent_ns, number, is_last, ..]) = words else {
            bail!("a message has {} bytes", message.len());
        };
        ensure!(number == self.number, "message {number} came in place of {}", self.number);
        self.number += 1;
        self.latencies.saturating_record(arrived_ns.saturating_sub(sent_ns));
        Ok(is_last != 0)
    }
}
