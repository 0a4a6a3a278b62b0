//! Hits the victim at each step of an act in turn, with each thing that the others may do next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rustix::process::Signal;

use crate::actor::LAP;
use crate::remote::{Act, Progress};
use crate::stage::Stage;

/// An entry has three bits for its lap, so after this many laps a stale one looks current.
const LAPS_UNTIL_ALIKE: usize = 8;
/// No act has nearly as many.
const MAX_STEPS: u64 = 1000;

pub struct Scenario {
    /// The act has at least this many steps.
    pub min_steps: u64,
    /// Whether the victim may have a draft or a message, and so may keep the others waiting.
    pub claims: bool,
    pub setting: fn() -> Stage,
    pub act: Act,
}

/// What happens once the victim has been hit.
type Sequel = fn(&mut Stage, &Scenario);

const SEQUELS: [(&str, Signal, Sequel); 6] = [
    ("killed, and the others go on", Signal::KILL, go_on),
    ("killed, and the others close", Signal::KILL, close),
    ("stopped for many laps", Signal::STOP, outrun),
    ("stopped while the others close", Signal::STOP, close_and_resume),
    ("stopped while a newcomer makes claims", Signal::STOP, overlap),
    ("stopped, and killed after a newcomer came and went", Signal::STOP, visit_and_kill),
];

impl Scenario {
    pub fn sweep(&self) {
        let steps = SEQUELS.map(|(story, signal, sequel)| {
            let is_unharmed = |&nth: &u64| {
                catch_unwind(AssertUnwindSafe(|| self.run(nth, signal, sequel)))
                    .unwrap_or_else(|_| panic!("that was at step {nth}, with the victim {story}"))
            };
            (1..MAX_STEPS).find(is_unharmed).expect("the act has no end") - 1
        });
        println!("steps of {}: {steps:?}", std::thread::current().name().unwrap_or_default());
        assert!(steps.iter().all(|&steps| steps >= self.min_steps), "too few steps: {steps:?}");
    }

    /// Says whether the act ended before its `nth` step.
    fn run(&self, nth: u64, signal: Signal, sequel: Sequel) -> bool {
        let mut stage = (self.setting)();
        stage.victim.begin(self.act, nth, signal);
        let is_unharmed = stage.help_victim() == Progress::Done;
        if !is_unharmed {
            sequel(&mut stage, self);
        }
        stage.conclude();
        is_unharmed
    }
}

fn go_on(stage: &mut Stage, _: &Scenario) {
    assert!(stage.traffic(LAP + 1) || stage.survivor.queue().is_closed());
}

fn close(stage: &mut Stage, _: &Scenario) {
    stage.survivor.close();
    stage.drain_closed();
}

fn outrun(stage: &mut Stage, scenario: &Scenario) {
    if !stage.traffic(LAPS_UNTIL_ALIKE * LAP) && !stage.survivor.queue().is_closed() {
        assert!(scenario.claims, "a victim that has claimed nothing is in the way");
        // Only a draft keeps messages from the other receivers.
        crate::rig::wait_until("the others to get what the victim does not hold", || {
            stage.survivor.receive();
            let stats = stage.survivor.queue().stats().unwrap();
            stats.queued == 0 || stats.drafts > 0
        });
    }
    stage.victim.child.resume();
}

fn close_and_resume(stage: &mut Stage, scenario: &Scenario) {
    close(stage, scenario);
    stage.victim.child.resume();
}

/// Whatever the victim had set out to do, it must leave alone the claims that were made since.
fn overlap(stage: &mut Stage, _: &Scenario) {
    let Stage { victim, survivor, newcomer, .. } = stage;
    newcomer.join_both();
    let _ = newcomer.send_within(Duration::ZERO);
    newcomer.keep_owned();
    newcomer.draft_during(Duration::ZERO, |has_draft| {
        victim.child.resume();
        victim.progress();
        assert!(!has_draft || survivor.queue().stats().unwrap().drafts > 0, "a draft was aborted");
        survivor.join_both();
        survivor.carry_on();
    });
    newcomer.leave();
}

fn visit_and_kill(stage: &mut Stage, scenario: &Scenario) {
    stage.newcomer.join_both();
    stage.newcomer.carry_on();
    stage.newcomer.leave();
    stage.victim.child.kill();
    go_on(stage, scenario);
}
