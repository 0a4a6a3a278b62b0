//! Who is at the other end of a Unix socket.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::{fs, io};

/// The process that connected, or that listens.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peer {
    /// As this process sees it, or 0 if it cannot, which rustix's type has no room for.
    pub pid: i32,
    pub uid: u32,
}

impl Peer {
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes, which is the size of `peer`.
        let result = unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut len,
            )
        };
        if result == 0 {
            Ok(Self { pid: peer.pid, uid: peer.uid })
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Whether a pid means the same process to it as it does here. Where `/proc` does not say, it
    /// is enough that the peer knows itself by the pid that it has here.
    pub fn shares_pids(self, claimed_pid: i32) -> bool {
        let link = |path: &str| fs::read_link(path).ok();
        let is_our_proc = link("/proc/self") == Some(std::process::id().to_string().into());
        match (link("/proc/self/ns/pid"), link(&format!("/proc/{}/ns/pid", self.pid))) {
            (Some(ours), Some(theirs)) if is_our_proc => ours == theirs,
            _ => self.pid == claimed_pid,
        }
    }
}
