//! Sending and receiving allocate nothing, and make no system call while nobody sleeps.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use corelane_engine::queue::{Capacity, Queue, Receiver, Sender};

use crate::rig::{Child, PATIENCE};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes unchanged to the system's allocator, and the count needs no memory.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller has promised what `System` asks.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had this memory from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// A sender and a receiver, and with `has_company` an idle second one of each.
fn handles(has_company: bool) -> Vec<(Sender, Receiver)> {
    let queue = Queue::anonymous(Capacity::new(16, 64 << 10)).unwrap();
    let pair = |_| (queue.sender().unwrap(), queue.receiver().unwrap());
    (0..=usize::from(has_company)).map(pair).collect()
}

/// Every way to send and to receive, for many laps of the tables and of the ring.
fn exchange((sender, receiver): &mut (Sender, Receiver)) {
    for _ in 0..2000 {
        sender.send(b"copied").unwrap();
        sender.try_send_value(&7u64).unwrap();
        sender.send_with_timeout(2000, PATIENCE, |payload| payload.fill(1)).unwrap();
        sender.send_batch(["one", "two"]).unwrap();
        drop(sender.reserve(64).unwrap());
        let mut draft = sender.reserve(64).unwrap();
        draft.truncate(3);
        draft.commit();

        receiver.recv().unwrap().give_back();
        receiver.try_recv().unwrap().ack();
        drop(receiver.recv_timeout(PATIENCE).unwrap().into_owned());
        assert_eq!(receiver.recv_batch(4).unwrap().count(), 4);
    }
}

#[test]
fn sending_receiving_and_waiting_allocate_nothing() {
    for has_company in [false, true] {
        let mut handles = handles(has_company);
        let before = ALLOCATIONS.get();
        exchange(&mut handles[0]);
        let (sender, receiver) = &mut handles[0];
        receiver.recv_timeout(Duration::from_millis(20)).unwrap_err();
        while sender.send_timeout(b"until full", Duration::from_millis(20)).is_ok() {}
        assert_eq!(ALLOCATIONS.get(), before);
    }
}

#[test]
fn sending_and_receiving_make_no_system_call() {
    for has_company in [false, true] {
        let child = Child::with(has_company, |link| {
            let mut handles = handles(link.hear().parse().unwrap());
            forbid_system_calls();
            exchange(&mut handles[0]);
            std::mem::forget(handles);
            exit();
        });
        assert_ne!(child.end().terminating_signal(), Some(libc::SIGSYS), "a system call was made");
        child.finish();
    }
}

#[test]
fn the_filter_against_system_calls_catches_a_sleep() {
    let child = Child::spawn(|_| {
        let handles = handles(false);
        forbid_system_calls();
        let _ = handles[0].1.recv_timeout(Duration::from_millis(20));
        exit();
    });
    assert_eq!(child.end().terminating_signal(), Some(libc::SIGSYS));
}

/// Ends the process without closing anything.
fn exit() -> ! {
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(0) }
}

/// From here on, the kernel kills the process for any call but exiting and reading a clock, which
/// is a call only on hosts whose clock the vDSO cannot read.
fn forbid_system_calls() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0), // The call's number.
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_exit_group as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clock_gettime as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // A process's first reading of the clock has to find the vDSO.
    let _ = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    // No core file is to be left.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: `program` and its steps outlive the call, which copies them.
    let status =
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(status, 0, "this test needs seccomp: {}", std::io::Error::last_os_error());
}
