//! How bytes become messages, and messages bytes.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::command::{Name, numbers};
use crate::process::{Process, file_with, wait_until};

fn messages(name: &Name) -> Vec<Vec<u8>> {
    let receiver = name.open().receiver().unwrap();
    std::iter::from_fn(|| Some(receiver.try_recv().ok()?.to_vec())).collect()
}

#[test]
fn a_line_loses_its_newline_and_no_other_byte() {
    let name = Name::new();
    name.feed("send", b"\xef\xbb\xbfcrlf\r\n\n\xff\0\nlast").succeeds();
    assert_eq!(messages(&name), [&b"\xef\xbb\xbfcrlf\r"[..], b"", b"\xff\0", b"last"]);
}

#[test]
fn files_and_standard_input_go_in_order_and_share_no_line() {
    let (name, first, empty) = (Name::new(), file_with("a\nb"), file_with(""));
    let mut send = name.command("send --close");
    send.args([first.path(), empty.path(), "-".as_ref(), first.path()]);
    Process::start_with(send, |c| c.stdin(file_with("c\n").reopen().unwrap())).succeeds();
    assert_eq!(name.start("recv").text(), "a\nb\nc\na\nb\n");
}

#[test]
fn a_whole_file_is_one_message_and_nothing_is_added() {
    let large: Vec<u8> = (0..700_000u32).map(|n| (n % 251) as u8).collect();
    let contents = [&b"two\nlines\n"[..], b"", &large, b"end"];
    let (name, files) = (Name::new(), contents.map(file_with));
    let mut send = name.command("send --whole --close");
    send.args(files.iter().map(|file| file.path()));
    Process::start(send).succeeds();
    assert_eq!(name.open().len(), 4);
    assert!(name.start("recv --whole").succeeds() == contents.concat());
}

#[test]
fn lines_of_every_length_up_to_the_capacity_arrive_whole() {
    let name = Name::created("--bytes 256k");
    let lengths = [0, 1, 65_534, 65_535, 65_536, 7, 131_071, 131_072, 262_144, 0, 262_144];
    let text: String =
        lengths.map(|len| numbers(0..60_000)[..len].replace('\n', " ") + "\n").concat();
    let recv = name.start("recv");
    name.feed("send --close", &text).succeeds();
    assert!(recv.text() == text);
}

#[test]
fn a_line_comes_out_while_the_input_is_still_open() {
    let name = Name::new();
    let recv = name.start("recv");
    let mut send = Process::start_with(name.command("send --close"), |c| c.stdin(Stdio::piped()));
    send.child.stdin.as_ref().unwrap().write_all(b"first\nsec").unwrap();
    wait_until("the first line is out", || recv.stdout() == b"first\n");

    name.feed("send", "not held up\n").succeeds();
    wait_until("the other sender's line is out", || recv.stdout().ends_with(b"up\n"));
    send.child.stdin.take().unwrap().write_all(b"ond\n").unwrap();
    send.succeeds();
    assert_eq!(recv.text(), "first\nnot held up\nsecond\n");
}

#[test]
fn an_unfinished_whole_input_holds_up_nobody() {
    let name = Name::new();
    let slow = Process::start_with(name.command("send --whole"), |c| c.stdin(Stdio::piped()));
    slow.child.stdin.as_ref().unwrap().write_all(&[b'x'; 200_000]).unwrap();
    name.feed("send", "quick\n").succeeds();
    assert_eq!(name.start("recv --count 1").text(), "quick\n");
}

#[test]
fn two_senders_and_two_receivers_share_a_tiny_queue_and_mix_no_lines() {
    for flags in ["--messages 1 --bytes 8", "--messages 3 --bytes 100", "--bytes 64k"] {
        let name = Name::created(flags);
        let receivers = [name.start("recv"), name.start("recv")];
        let senders = [0..2000, 2000..4000].map(|range| name.feed("send", numbers(range)));
        assert_eq!(senders.map(Process::text), ["", ""]);
        name.start("close").succeeds();
        let text = receivers.map(Process::text).concat();
        let mut lines: Vec<u32> = text.lines().map(|line| line.parse().unwrap()).collect();
        lines.sort();
        assert_eq!(lines, Vec::from_iter(0..4000), "{flags}");
    }
}

#[test]
fn non_blocking_streams_are_waited_for() {
    let (name, text) = (Name::created("--bytes 64k"), numbers(0..200_000));
    let pair = || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        theirs.set_nonblocking(true).unwrap();
        (ours, OwnedFd::from(theirs))
    };
    let ((mut input, stdin), (mut output, stdout)) = (pair(), pair());
    let send = Process::start_with(name.command("send --close"), |c| c.stdin(stdin));
    let recv = Process::start_with(name.command("recv"), |c| c.stdout(stdout));
    name.wait_until("both have started", |stats| stats.holders.len() == 2);
    let copy = text.clone();
    std::thread::spawn(move || input.write_all(copy.as_bytes()));
    name.wait_until("the output is full", |stats| !stats.blockers.is_empty());
    let mut seen = String::new();
    output.read_to_string(&mut seen).unwrap();
    send.succeeds();
    recv.succeeds();
    assert!(seen == text);
}

#[test]
fn a_named_pipe_is_opened_only_once() {
    let (name, folder) = (Name::new(), tempfile::tempdir().unwrap());
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let send = Process::start_with(name.command("send"), |c| c.arg(&fifo));
    name.wait_until("the files have been checked", |stats| stats.holders.len() == 1);
    std::fs::write(&fifo, "through\n").unwrap();
    send.succeeds();
    assert_eq!(messages(&name), [b"through"]);
}

#[test]
fn there_may_be_more_files_than_descriptors() {
    let (name, file) = (Name::new(), file_with("x"));
    let send = name.command_after("ulimit -n 32", "send --whole");
    Process::start_with(send, |c| c.args([file.path(); 100])).succeeds();
    assert_eq!(name.open().len(), 100);
}
