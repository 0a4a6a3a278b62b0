//! Children, signals, and what a child inherits.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use corelane_engine::ErrorKind;
use corelane_engine::event_loop::Event;
use rustix::process::{Signal, getpid, kill_process};

use crate::rig::Child;
use crate::{MS, expect_silence, new_loop, pair, run_until};

#[test]
fn children_are_reaped_with_their_status() {
    let mut event_loop = new_loop();
    let failing = event_loop.watch_child(Command::new("false").spawn().unwrap()).unwrap();
    let sleeping =
        event_loop.watch_child(Command::new("sleep").arg("600").spawn().unwrap()).unwrap();
    run_until(&mut event_loop, |cx, event| match event {
        Event::Exited(id, Some(status)) if id == failing => {
            assert_eq!(status.code(), Some(1));
            cx.signal_process(sleeping, libc::SIGKILL).is_err()
        }
        Event::Exited(id, Some(status)) => id == sleeping && status.signal() == Some(libc::SIGKILL),
        other => panic!("{other:?}"),
    });
    event_loop.signal_process(sleeping, libc::SIGKILL).unwrap();
}

#[test]
fn a_process_that_is_only_watched_is_left_for_its_parent_to_reap() {
    let mut event_loop = new_loop();
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let (kept, dropped) = (
        event_loop.watch_process(child.id()).unwrap(),
        event_loop.watch_process(child.id()).unwrap(),
    );
    expect_silence(&mut event_loop, 5 * MS);
    event_loop.unwatch_process(dropped);
    child.stdin = None;
    run_until(&mut event_loop, |_, event| matches!(event, Event::Exited(id, None) if id == kept));
    expect_silence(&mut event_loop, 5 * MS);
    assert!(child.wait().unwrap().success());
    assert_eq!(event_loop.watch_process(u32::MAX).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_child_inherits_no_descriptor_of_the_loop() {
    let mut event_loop = new_loop();
    let _peer = pair(&mut event_loop);
    let listing = Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert!(listing.contains("pipe:") && !listing.contains("anon_inode:"), "{listing}");
}

#[test]
fn each_signal_is_an_event_and_interrupts_nothing() {
    Child::spawn(|_| {
        let mut event_loop = new_loop();
        assert_eq!(
            event_loop.watch_signal(libc::SIGKILL).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        event_loop.watch_signal(libc::SIGTERM).unwrap();
        for _ in 0..100 {
            // From another thread, so that some find the loop asleep.
            std::thread::spawn(|| kill_process(getpid(), Signal::TERM).unwrap());
            run_until(&mut event_loop, |_, event| matches!(event, Event::Signal(libc::SIGTERM)));
        }
        expect_silence(&mut event_loop, 5 * MS);
    })
    .finish();
}

#[test]
#[allow(unsafe_code)]
fn a_wait_that_signals_interrupt_goes_on() {
    Child::spawn(|_| {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: the handler does nothing, and the thread outlives the signals that are sent to it.
        unsafe {
            libc::signal(libc::SIGUSR1, ignore as extern "C" fn(i32) as usize);
            let sleeper = libc::pthread_self();
            let pestering = std::thread::spawn(move || {
                (0..20_000).all(|_| libc::pthread_kill(sleeper, libc::SIGUSR1) == 0)
            });
            let started = std::time::Instant::now();
            expect_silence(&mut new_loop(), 100 * MS);
            assert!(started.elapsed() >= 100 * MS && pestering.join().unwrap());
        }
    })
    .finish();
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_can_drop_the_loop_but_not_run_it() {
    Child::spawn(|_| {
        let mut event_loop = new_loop();
        let (_, mut peer) = pair(&mut event_loop);
        expect_silence(&mut event_loop, MS);
        // SAFETY: the other threads of this process are idle, and the child ends with `_exit`.
        unsafe {
            let pid = libc::fork();
            if pid == 0 {
                let outcome = event_loop.run(|_, _| Ok::<_, corelane_engine::Error>(()));
                drop(event_loop);
                libc::_exit(i32::from(outcome.is_ok()));
            }
            let mut status = -1;
            assert_eq!((libc::waitpid(pid, &mut status, 0), status), (pid, 0));
        }
        std::io::Write::write_all(&mut peer, b"x").unwrap();
        run_until(&mut event_loop, |_, event| matches!(event, Event::Received(_, b"x")));
    })
    .finish();
}
