//! Times how late a sleeping loop's timers fire, beside `clock_nanosleep` with the least timer
//! slack. One that is early fails the run.

use std::num::NonZero;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use corelane::event_loop::{Event, EventLoop};
use corelane::host;
use hdrhistogram::Histogram;
use rustix::io::retry_on_intr;
use rustix::thread::{ClockId, Timespec, clock_nanosleep_absolute, set_current_timer_slack};
use serde::{Deserialize, Serialize};

use super::bystanders::Bystanders;
use super::{Job, LOOP};
use crate::clock::now_ns;
use crate::tournament::{Entrant, Round, Tournament};
use crate::{Role, statistics, turn};

/// The contest's name.
pub const CONTEST: &str = "timer lateness";
/// The rival's name.
pub const BARE: &str = "clock_nanosleep";

const DELAY_NS: Range<u64> = 100_000..500_000;
/// Timers are few, so a turn lasts this many times the usual to have enough for a 99th percentile.
const STRETCH: u32 = 8;
const EARLY: &str = "a timer fired early";

/// A pinned process that sleeps from one deadline to the next.
#[derive(Serialize, Deserialize)]
pub struct Sleeper {
    in_loop: bool,
    cpu: usize,
}

/// Holds the contest.
pub fn measure(tournament: &mut Tournament) -> Result<()> {
    let entrant = |name, in_loop| {
        let sleeper = Sleeper { in_loop, cpu: tournament.cpus[1] };
        let mut team = turn::start_team([Role::Loop(Job::Timers(sleeper))])?;
        anyhow::Ok(Entrant::new(name, move |turn| Ok(turn.give(&mut team)?.remove(0))))
    };
    let entrants = vec![entrant(LOOP, true)?, entrant(BARE, false)?];
    tournament.hold(CONTEST, entrants)
}

impl Sleeper {
    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        host::pin_to(self.cpu)?;
        if self.in_loop {
            let mut event_loop = EventLoop::new()?;
            let _bystanders = Bystanders::join(&mut event_loop)?;
            serve(|length, lateness| sleep_in_loop(&mut event_loop, length, lateness))
        } else {
            set_current_timer_slack(Some(NonZero::<u64>::MIN))?;
            serve(sleep_bare)
        }
    }
}

fn serve(mut sleep: impl FnMut(Duration, &mut Histogram<u64>) -> Result<()>) -> Result<()> {
    let mut lateness = statistics::histogram()?;
    turn::serve(|turn| {
        sleep(turn.warm_up, &mut lateness)?;
        lateness.reset();
        sleep(turn.measured * STRETCH, &mut lateness)?;
        Ok(Round { latencies: statistics::counts(&lateness), ..Round::default() })
    })
}

fn sleep_in_loop(
    event_loop: &mut EventLoop,
    length: Duration,
    lateness: &mut Histogram<u64>,
) -> Result<()> {
    let next = || Instant::now() + Duration::from_nanos(fastrand::u64(DELAY_NS));
    let (end, mut due) = (Instant::now() + length, next());
    let mut timer = event_loop.timer_at(due);
    event_loop.run(|cx, event| {
        let now = Instant::now();
        if !matches!(event, Event::Timer(id) if id == timer) {
            bail!("the loop reported {event:?}");
        }
        lateness
            .saturating_record(now.checked_duration_since(due).context(EARLY)?.as_nanos() as u64);
        if now >= end {
            cx.stop();
        } else {
            due = next();
            timer = cx.timer_at(due);
        }
        Ok(())
    })
}

fn sleep_bare(length: Duration, lateness: &mut Histogram<u64>) -> Result<()> {
    let end_ns = now_ns() + length.as_nanos() as u64;
    loop {
        let due_ns = now_ns() + fastrand::u64(DELAY_NS);
        let due = Timespec::try_from(Duration::from_nanos(due_ns))?;
        retry_on_intr(|| clock_nanosleep_absolute(ClockId::Monotonic, &due))?;
        let woken_ns = now_ns();
        lateness.saturating_record(woken_ns.checked_sub(due_ns).context(EARLY)?);
        if woken_ns >= end_ns {
            return Ok(());
        }
    }
}
