//! `corelane clean`, each time in a `/dev/shm` that nobody else sees. These tests need root.

use std::process::Command;

use crate::command::{CORELANE, corelane};
use crate::process::Process;

/// The lines that `script` prints, in which `$0` is the command and `old` makes two-hour-old files.
fn in_private_shm(script: &str) -> Vec<String> {
    let old = r#"old() { truncate -s 1K "$@"; touch -d '2 hours ago' "$@"; }"#;
    let script = format!("set -e; mount -t tmpfs tmpfs /dev/shm; cd /dev/shm; {old}; {script}");
    let process = Process::start_with(Command::new("unshare"), |c| {
        c.args(["-m", "sh", "-c", &script, CORELANE])
    });
    process.text().lines().map(str::to_owned).collect()
}

#[test]
fn old_segments_go_and_young_or_held_ones_stay() {
    let script = r#"old torch_1_1_0 torch_1_2 torch_1_3_0; touch torch_1_4_0
        exec 3<torch_1_3_0; "$0" clean 3<&-; echo *"#;
    let lines = in_private_shm(script);
    assert!(lines[0].starts_with("/dev/shm/torch_1_1_0  1.0 KiB  2h"), "{lines:?}");
    assert!(lines[1].starts_with("/dev/shm/torch_1_2  "), "{lines:?}");
    let summary = "removed 2 segments (2.0 KiB); kept 1 in use and 1 younger than 1h";
    assert_eq!(lines[2..], [summary, "torch_1_3_0 torch_1_4_0"]);
}

#[test]
fn a_dry_run_lists_the_same_and_removes_nothing() {
    let lines = in_private_shm(
        r#"old torch_1_1_0 torch_1_2_0; exec 3<torch_1_2_0; "$0" clean --dry-run; echo *"#,
    );
    assert!(lines[0].starts_with("/dev/shm/torch_1_1_0  "), "{lines:?}");
    let summary = "would remove 1 segment (1.0 KiB); kept 1 in use and 0 younger than 1h";
    assert_eq!(lines[1..], [summary, "torch_1_1_0 torch_1_2_0"]);
}

#[test]
fn an_old_segment_that_a_living_creator_may_have_just_sent_stays() {
    let script = r#"printf '\1' >torch_$$_1_0; printf '\1' >torch_99999999_1_0; old torch_*
        for age in 1h 0; do "$0" clean --older-than $age >/dev/null; ls | wc -l; done"#;
    assert_eq!(in_private_shm(script), ["1", "0"]);
}

#[test]
fn the_age_can_be_raised_or_dropped() {
    let script = r#"old torch_1_1_0; touch torch_1_2_0
        for age in 3h 0; do "$0" clean --older-than $age >/dev/null; echo *; done"#;
    assert_eq!(in_private_shm(script), ["torch_1_1_0 torch_1_2_0", "*"]);
}

#[test]
fn other_names_other_users_and_other_kinds_of_file_are_left_alone() {
    let script = r#"old corelane.q torch_1_1_0 torch_1_x; chown 61001 torch_1_1_0
        ln -s corelane.q torch_1_2_0; mkfifo torch_1_3_0; mkdir torch_1_4_0
        "$0" clean --older-than 0; ls | wc -l"#;
    let summary = "removed 0 segments (0 B); kept 0 in use and 0 younger than 0s";
    assert_eq!(in_private_shm(script), [summary, "6"]);
}

#[test]
fn a_segment_that_cannot_be_removed_is_reported_and_fails_the_command() {
    let script = r#"old torch_1_1_0; mount -o remount,ro /dev/shm; "$0" clean 2>&1 || echo $?"#;
    let lines = in_private_shm(script);
    assert!(lines[0].contains("torch_1_1_0") && lines[0].contains("Read-only"), "{lines:?}");
    assert_eq!(lines.last().unwrap(), "1");
}

#[test]
fn a_bad_age_is_a_misuse() {
    Process::start(corelane(&["clean", "--dry-run", "--older-than", "soon"]))
        .fails(2, &["a time is"]);
}
