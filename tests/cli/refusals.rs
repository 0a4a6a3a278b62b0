//! Bad input gets one clear line and a non-zero status.

use std::fs::File;

use crate::command::{Name, corelane};
use crate::process::{Process, file_with};

#[test]
fn a_bad_name_is_refused_by_every_subcommand() {
    let long = "n".repeat(201);
    for subcommand in ["create", "send", "recv", "stat", "close", "rm"] {
        for name in ["", "a/b", "a\nb", "\x1b[2J", &long] {
            Process::start(corelane(&[subcommand, name])).fails(1, &["a name"]);
        }
    }
}

#[test]
fn a_missing_queue_is_not_made_by_looking_at_it() {
    let name = Name::new();
    for subcommand in ["stat", "close", "rm"] {
        name.start(subcommand).fails(1, &[&name.0, "does not exist"]);
    }
}

#[test]
fn a_bad_flag_or_value_is_one_line_with_status_2() {
    let name = Name::new();
    for (line, phrase) in [
        ("create --bytes 0", "1 byte to"),
        ("create --bytes 99999999999999T", "1 byte to"),
        ("send --bytes -4k", "negative"),
        ("send --bytes 1,5M", "such as"),
        ("create --messages 0", "at least 1"),
        ("recv --count -1", "negative"),
        ("recv --count 99999999999999999999", "too large"),
        ("recv --timeout 0", "more than zero"),
        ("recv --timeout 99999999999999999999s", "too long"),
        ("recv --timeout \u{9b}2J\x07", "such as"),
        ("recv --cout 1", "--count"),
        ("sned", "send"),
    ] {
        name.start(line).fails(2, &[phrase]);
    }
    Process::start(corelane(&["send"])).fails(2, &["<NAME>"]);
    assert!(!name.path().exists());
}

#[test]
fn nothing_is_made_or_sent_unless_every_file_can_be_opened() {
    let (name, good, folder) = (Name::new(), file_with("line\n"), tempfile::tempdir().unwrap());
    let missing = folder.path().join("\x1b[2J\nmissing");
    for (bad, phrase) in [(&*missing, "No such file"), (folder.path(), "directory")] {
        Process::start_with(name.command("send"), |c| c.args([good.path(), bad]))
            .fails(1, &["cannot open", phrase]);
    }
    assert!(!name.path().exists());
}

#[test]
fn a_message_over_the_capacity_stops_send_and_the_queue_stays_open() {
    let name = Name::created("--bytes 1k");
    let text = format!("a\nb\n{}\nc\n", "x".repeat(1025));
    let phrases = ["line 3 of", "1.0 KiB", "--bytes", "2 messages sent", "left open"];
    name.feed("send --close", &text).fails(1, &phrases);
    let file = file_with(text);
    Process::start_with(name.command("send --whole"), |c| c.arg(file.path()))
        .fails(1, &["larger than", "0 messages sent"]);
    assert_eq!((name.open().len(), name.open().is_closed()), (2, false));
}

#[test]
fn endless_input_is_refused_in_bounded_memory() {
    let name = Name::created("--bytes 1M");
    for line in ["send", "send --whole", "send /dev/zero", "send --whole /dev/zero"] {
        let send = name.command_after("ulimit -v 131072", line);
        Process::start_with(send, |c| c.stdin(File::open("/dev/zero").unwrap()))
            .fails(1, &["larger than the queue's 1.0 MiB"]);
    }
}

#[test]
fn a_schema_tag_binds_only_those_who_touch_messages() {
    let name = Name::new();
    name.feed("send --schema v2", "a\n").succeeds();
    for line in ["send", "recv", "send --schema v1", "recv --schema v1"] {
        name.start(line).fails(1, &["schema tag is \"v2\""]);
    }
    assert_eq!(name.start("recv --schema v2 --count 1").text(), "a\n");
    for subcommand in ["stat", "close", "rm"] {
        name.start(subcommand).succeeds();
    }
}
