//! `corelane-bench chaos`.

use crate::run::{Run, bench};

#[test]
fn a_thousand_kills_leave_the_ledger_balanced() {
    let output = Run::start(&mut bench("chaos --kills 1000")).succeed();
    assert!(
        output.starts_with("seed ")
            && output.contains("\n1000 kills")
            && output.ends_with("no faults\n"),
        "{output}"
    );
    assert!(!output.contains("\n0 messages"), "{output}");
}
