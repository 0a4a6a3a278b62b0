//! Starts a process that a job can neither wait for nor end by accident.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Makes `command` start as an orphan in a session of its own, with no descriptors but its three
/// streams, and deaf to the signals that ask a whole job to stop. The `Child` that it gives is the
/// process in between, which exits at once.
pub(super) fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only system calls, allocates nothing and touches no memory of ours.
    // It closes no descriptor itself, so the pipe on which `spawn` hears of a failed exec stays.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2]
            {
                libc::signal(signal, libc::SIG_IGN);
            }
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0
                || libc::daemon(1, 1) != 0
            {
                return Err(io::Error::last_os_error());
            }
            Ok(())
        })
    }
}
