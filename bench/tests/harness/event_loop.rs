//! `corelane-bench loop`.

use crate::run::{BRIEFLY, Run, bench, contests, judged, report};

#[test]
fn every_case_runs_and_every_target_is_judged() {
    let report = report(&mut bench(&format!("loop {BRIEFLY} --idle-time 50ms")));
    assert_eq!(
        contests(&report),
        [
            ("message to a busy receiver", 2),
            ("message to a sleeping receiver", 2),
            ("timer lateness", 2)
        ]
    );
    assert!(report["idle"]["without_queue"].is_u64() && report["idle"]["with_queue"].is_u64());
    assert_eq!(judged(&report), [true; 3]);
}

#[test]
fn the_tables_show_only_what_was_chosen() {
    let tables = Run::start(&mut bench(&format!("loop {BRIEFLY} --cases timers"))).succeed();
    assert!(tables.contains("| clock_nanosleep ") && tables.contains("not measured"), "{tables}");
    assert!(!tables.contains("| recv "), "{tables}");
}
