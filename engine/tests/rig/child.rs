//! Runs a function of the test binary in a fresh process, and ends that process and its forks.
//!
//! A child is this executable again. It turns off before `main`, and so before the test harness
//! starts any thread: it may fork, change its user and enter namespaces.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions};

use super::{Link, wait_for, wait_until};

/// The variable that tells a child which function to run.
const BODY: &str = "CORELANE_TEST_BODY";
/// A call that never returns ends its process after this long, so that a run cannot hang.
const LIFETIME_SECONDS: u32 = 900;

// SAFETY: the section holds functions that the C library calls before `main`, and this is one.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::alarm(LIFETIME_SECONDS) };
    let Ok(body) = std::env::var(BODY) else {
        // Forks that outlive a child come to this process, which can then wait for them.
        return process::set_child_subreaper(Some(process::getpid())).unwrap();
    };
    let outcome = std::panic::catch_unwind(|| {
        process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let socket = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
        // SAFETY: only `Child::spawn` sets the variable, to the place of a function of this type.
        let body = unsafe { resolve::<Link>(&body) };
        body(&mut Link::new(socket.into()));
    });
    // SAFETY: the call takes no pointer. Unlike `exit`, it needs only one system call.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// Names a function in a way that holds in every process of this executable.
pub fn locate<T>(function: fn(&mut T)) -> String {
    (function as usize).wrapping_sub(BEFORE_MAIN as usize).to_string()
}

/// # Safety
///
/// `place` must come from [`locate`], with the same `T` and in the same executable.
pub unsafe fn resolve<T>(place: &str) -> fn(&mut T) {
    let address = (BEFORE_MAIN as usize).wrapping_add(place.parse().unwrap());
    // SAFETY: an executable is loaded in one piece, so the distance leads to the same function.
    unsafe { std::mem::transmute::<usize, fn(&mut T)>(address) }
}

/// What the kernel says that a process is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Asleep,
    Stopped,
    Ended,
}

/// A child process, which derefs to the link to it. Dropping it kills it and all its forks.
pub struct Child {
    /// Also the id of its process group. It is reaped only on drop, so neither can be reused.
    pid: Pid,
    link: Link,
}

impl Child {
    /// Runs `body`, which gets the other end of the link.
    pub fn spawn(body: fn(&mut Link)) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        #[expect(clippy::zombie_processes, reason = "`drop` waits for the whole group")]
        let child = Command::new("/proc/self/exe")
            .env(BODY, locate(body))
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()
            .unwrap();
        Self { pid: Pid::from_child(&child), link: Link::new(ours) }
    }

    /// As [`Self::spawn`], with a first line for `body` to hear.
    pub fn with(line: impl std::fmt::Display, body: fn(&mut Link)) -> Self {
        let child = Self::spawn(body);
        child.say(line);
        child
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub fn state(&self) -> State {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        match stat.rsplit_once(") ").unwrap().1.as_bytes()[0] {
            b'S' if self.waits_for_another() => State::Asleep,
            b'T' => State::Stopped,
            b'Z' => State::Ended,
            _ => State::Running,
        }
    }

    /// False during a pause that ends by itself.
    fn waits_for_another(&self) -> bool {
        let call =
            std::fs::read_to_string(format!("/proc/{}/syscall", self.pid())).unwrap_or_default();
        let number = call.split(' ').next().and_then(|number| number.parse().ok());
        number.is_some_and(|number: i64| number >= 0 && number != libc::SYS_clock_nanosleep)
    }

    #[track_caller]
    pub fn wait_until(&self, state: State) {
        wait_until(&format!("a child to be {state:?}"), || self.state() == state);
    }

    #[track_caller]
    pub fn stop(&self) {
        process::kill_process(self.pid, Signal::STOP).unwrap();
        self.wait_until(State::Stopped);
    }

    pub fn resume(&self) {
        process::kill_process(self.pid, Signal::CONT).unwrap();
    }

    /// Kills the child but not its forks, and waits until it is dead.
    #[track_caller]
    pub fn kill(&self) {
        process::kill_process(self.pid, Signal::KILL).unwrap();
        self.expect_killed();
    }

    #[track_caller]
    pub fn expect_killed(&self) {
        let signal = self.end().terminating_signal();
        assert_eq!(signal, Some(libc::SIGKILL), "a child ended before it was killed");
    }

    /// Waits until the child's function has returned.
    #[track_caller]
    pub fn finish(&self) {
        let end = self.end();
        assert_eq!(end.terminating_signal(), None, "a child died of a signal");
        assert_eq!(end.exit_status(), Some(0), "a child panicked; its message is on stderr");
    }

    #[track_caller]
    pub fn end(&self) -> WaitIdStatus {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        wait_for("a child to end", || process::waitid(WaitId::Pid(self.pid), options).unwrap())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = process::kill_process_group(self.pid, Signal::KILL);
        while process::waitpgid(self.pid, WaitOptions::empty()).is_ok() {}
    }
}

impl Deref for Child {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}
