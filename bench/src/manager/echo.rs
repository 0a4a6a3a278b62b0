//! The least that a server can do: answer one client's registrations, and remember nothing.

use std::env;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixListener;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::wire::{self, Record};

/// The call in which an echo waits. Which is faster depends on the placement, since the kernel also
/// wakes a process in `read` when its peer takes the last answer.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Echo {
    Read,
    Poll,
}

impl Echo {
    /// Both kinds.
    pub const ALL: [Self; 2] = [Self::Read, Self::Poll];

    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        let path = env::temp_dir().join("echo.sock");
        let listener = UnixListener::bind(&path)?;
        writeln!(io::stdout(), "{}", path.display())?;
        let (mut stream, _) = listener.accept()?;
        let mut record: Record = [0; _];
        loop {
            if self == Self::Poll {
                poll(&mut [PollFd::new(&stream, PollFlags::IN)], None)?;
            }
            match stream.read_exact(&mut record) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                outcome => outcome?,
            }
            if wire::registers(&record) {
                stream.write_all(wire::OK)?;
            }
        }
    }
}
