//! Clients that misbehave, in each way that stalls or aborts torch's own manager.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::process::Command;

use rustix::process::Signal;

use crate::command::CORELANE;
use crate::manager_rig::*;
use crate::process::wait_until;

/// Whether the connection is open and has nothing to read.
fn is_quiet(wire: &Wire) -> bool {
    wire.0.set_nonblocking(true).unwrap();
    let read = (&wire.0).read(&mut [0]);
    wire.0.set_nonblocking(false).unwrap();
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn service_after(setup: &str) -> Manager {
    Manager::start(|folder| {
        let mut shell = Command::new("sh");
        let script = format!(r#"{setup}; exec "$0" manager --grace 0 --socket "$1/socket""#);
        shell.args(["-c", &script, CORELANE]).arg(folder);
        shell
    })
}

#[test]
fn half_a_record_waits_for_its_rest_and_delays_nobody() {
    let manager = Manager::service();
    let (slow, other, file) = (manager.connect(), manager.connect(), ShmFile::with_count(1));
    let bytes = record(std::process::id(), REGISTER, &file.name);
    slow.write(&bytes[..11]);
    // Longer than torch's own manager bears.
    let started = std::time::Instant::now();
    wait_until("a second and a half have passed", || {
        other.ping();
        started.elapsed().as_millis() > 1500
    });
    assert!(is_quiet(&slow));
    slow.write(&bytes[11..]);
    slow.is_confirmed(1);
    drop(slow);
    file.wait_until_gone();
}

#[test]
fn a_client_may_close_in_the_middle_of_a_record() {
    let manager = Manager::service();
    let (wire, file) = (manager.connect(), ShmFile::with_count(1));
    wire.register(std::process::id(), &file.name);
    wire.write(&[0; 30]);
    drop(wire);
    file.wait_until_gone();
    manager.connect().ping();
}

#[test]
fn a_client_that_shuts_down_its_sending_side_keeps_its_connection_and_its_segments() {
    let manager = Manager::service();
    let (wire, file) = (manager.connect(), ShmFile::with_count(1));
    wire.write(&record(std::process::id(), REGISTER, &file.name));
    wire.0.shutdown(Shutdown::Write).unwrap();
    wire.is_confirmed(1);
    manager.settle();
    assert!(is_quiet(&wire) && file.exists());
    drop(wire);
    file.wait_until_gone();
}

#[test]
fn a_client_may_vanish_before_its_confirmation() {
    let (manager, file) = (Manager::service(), ShmFile::with_count(1));
    manager.signal(Signal::STOP);
    manager.connect().write(&record(std::process::id(), REGISTER, &file.name));
    manager.signal(Signal::CONT);
    file.wait_until_gone();
    manager.connect().ping();
}

#[test]
fn bad_names_are_confirmed_and_no_free_is_answered() {
    let manager = Manager::service();
    let wire = manager.connect();
    let names =
        ["", "/", "/torch_", "/torch_1_2_x", "/../etc", &"9".repeat(63), &ShmFile::unborn().name];
    for (name, pid) in names.iter().zip([0, u32::MAX, 1, i32::MAX as u32].into_iter().cycle()) {
        wire.write(
            &[record(pid, 200, name), record(pid, REGISTER, name), record(pid, FREE, name)]
                .concat(),
        );
    }
    wire.is_confirmed(names.len());
    manager.settle();
    assert!(is_quiet(&wire));
}

#[test]
fn a_client_that_never_reads_grows_no_memory_and_loses_no_confirmation() {
    let manager = Manager::service();
    let (wire, burst) = (manager.connect(), record(1, REGISTER, "").repeat(10_000));
    let kib_after = |bursts| {
        (0..bursts).for_each(|_| wire.write(&burst));
        manager.status("RssAnon:").trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    // The confirmations of the second part alone come to 1,953 KiB.
    let (before, after) = (kib_after(20), kib_after(100));
    assert!(after < before + 512, "it grew from {before} to {after} KiB");
    manager.connect().ping();
    wire.is_confirmed(1_200_000);
    manager.settle();
    assert!(is_quiet(&wire));
}

#[test]
fn it_raises_its_own_descriptor_limit() {
    let manager = service_after("ulimit -Sn 32");
    let wires: Vec<_> = (0..100).map(|_| manager.connect()).collect();
    wires.iter().for_each(Wire::ping);
}

#[test]
fn out_of_descriptors_it_serves_those_it_has_and_the_rest_later() {
    let (manager, file) = (service_after("ulimit -n 32"), ShmFile::with_count(1));
    let mut wires: Vec<_> = (0..100).map(|_| manager.connect()).collect();
    let highest = format!("/proc/{}/fd/31", manager.process.child.id());
    wait_until("it has none left", || std::fs::read_link(&highest).is_ok());
    wires[0].register(std::process::id(), &file.name);
    let last = wires.pop().unwrap();
    drop(wires);
    last.ping();
    file.wait_until_gone();
}
