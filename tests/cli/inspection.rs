//! What `ls`, `stat` and `--version` show.

use serde_json::{Value, json};

use crate::command::{Name, corelane};
use crate::process::{Process, wait_until};

fn parsed(process: Process) -> Value {
    serde_json::from_slice(&process.succeeds()).unwrap()
}

#[test]
fn stat_shows_depth_counters_holders_and_who_blocks_since_when() {
    let (name, pid) = (Name::created("--messages 2 --bytes 4k"), std::process::id());
    let send = name.feed("send", "a\nb\nc\n");
    let receiver = name.open().receiver().unwrap();
    let _held = receiver.recv().unwrap();
    let stat = || parsed(name.start("stat --json"));
    wait_until("the block has lasted", || stat()["blockers"][0]["duration_ms"].as_u64() > Some(20));

    let mut stat = stat();
    assert!(stat["memory_bytes"].take().as_u64() > Some(4096));
    stat["blockers"][0]["duration_ms"].take();
    let expected = json!({
        "name": name.0, "schema": null, "transient": false, "closed": false,
        "capacity_messages": 2, "capacity_bytes": 4096, "memory_bytes": null, "used_bytes": 16,
        "queued": 1, "held": 1, "drafts": 0,
        "sent": 2, "received": 1, "redelivered": 0, "aborted": 0, "deaths": 0,
        "holders": [
            {"role": "sender", "pid": send.child.id(), "in_other_namespace": false},
            {"role": "receiver", "pid": pid, "in_other_namespace": false},
        ],
        "blockers": [{
            "role": "receiver", "pid": pid, "in_other_namespace": false,
            "blocks": "sender", "duration_ms": null,
        }],
    });
    assert_eq!(stat, expected);

    let text = name.start("stat").text();
    let sender = format!("sender with pid {}", send.child.id());
    let blocker = format!("receiver with pid {pid} has blocked senders");
    for phrase in ["2 messages, 4.0 KiB", "1 queued, 1 held", "2 sent", &sender, &blocker] {
        assert!(text.contains(phrase), "{text} lacks {phrase:?}");
    }
}

#[test]
fn ls_has_a_row_also_for_what_it_cannot_open() {
    let (queue, junk) = (Name::created("--bytes 64k --schema v1"), Name::new());
    queue.feed("send --schema v1 --close", "a\n").succeeds();
    std::fs::write(junk.path(), "junk").unwrap();

    let table = Process::start(corelane(&["ls"])).text();
    let row = |name: &Name| {
        let cells = table.lines().find_map(|line| line.strip_prefix(&name.0)).unwrap();
        cells.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(row(&queue), "closed 1 0 8 B 64.0 KiB 0 0");
    assert!(row(&junk).contains("not a corelane queue"));

    let list = parsed(Process::start(corelane(&["ls", "--json"])));
    let entry =
        |name: &Name| list.as_array().unwrap().iter().find(|e| e["name"] == name.0).unwrap();
    assert_eq!(*entry(&queue), parsed(queue.start("stat --json")));
    assert_eq!(entry(&junk)["error"], row(&junk));
}

#[test]
fn a_schema_tag_cannot_steer_the_terminal_or_forge_a_row() {
    let (name, tag) = (Name::new(), "é\x1b[2J\u{9b}\x7f\u{202e}\nholders");
    Process::start_with(name.command("create --schema"), |c| c.arg(tag)).succeeds();
    let text = name.start("stat").text();
    assert!(text.contains(r"é\u001b[2J\u009b\u007f\u202e\u000aholders"), "{text}");
    let json = name.start("stat --json").text();
    assert!(!json.contains(['\x1b', '\u{9b}', '\x7f', '\u{202e}']));
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["schema"], tag);
}

#[test]
fn version_is_the_packages() {
    let expected = concat!("corelane ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(Process::start(corelane(&["--version"])).text(), expected);
}
