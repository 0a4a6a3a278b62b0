//! Write leases, by which the kernel says whether anyone else has a file open or mapped.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// From `asm-generic/fcntl.h`.
const F_SETSIG: c_int = 10;

/// Proof that nobody else uses a file. Whoever opens it waits until this is dropped.
pub(crate) struct Lease<'a>(&'a File);

impl<'a> Lease<'a> {
    /// Fails with `WouldBlock` if any process has the file open or mapped, other than through `file`.
    pub fn take(file: &'a File) -> io::Result<Self> {
        // An opener makes the kernel signal the lease's holder. The usual SIGIO would end this
        // process, while SIGURG is ignored unless the program asks for it.
        fcntl(file, F_SETSIG, libc::SIGURG)?;
        fcntl(file, libc::F_SETLEASE, libc::F_WRLCK)?;
        Ok(Self(file))
    }

    /// Whether nobody has begun to open the file since.
    pub fn is_unbroken(&self) -> bool {
        fcntl(self.0, libc::F_GETLEASE, 0).is_ok_and(|kind| kind == libc::F_WRLCK)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let _ = fcntl(self.0, libc::F_SETLEASE, libc::F_UNLCK);
    }
}

fn fcntl(file: &File, command: c_int, argument: c_int) -> io::Result<c_int> {
    // SAFETY: this file's commands take an integer, touch no memory, and leave the descriptor open.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    #[test]
    fn an_opener_breaks_a_lease_and_its_holder_lives_on() {
        let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        let lease = Lease::take(file.as_file()).unwrap();
        assert!(lease.is_unbroken());
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file.path());
        assert_eq!(opened.unwrap_err().kind(), io::ErrorKind::WouldBlock);
        assert!(!lease.is_unbroken());
    }
}
