//! The error of everything in this crate.

use std::fmt::Display;
use std::io;

use corelane_engine::ErrorKind;

/// A failure that says what was tried, on what, and why it failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// The cause, for programs to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The failure of a system call that was made to do `action`, such as `open segment "x"`.
    pub(crate) fn os(action: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let kind = match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => ErrorKind::NotFound,
            io::ErrorKind::AlreadyExists | io::ErrorKind::AddrInUse => ErrorKind::AlreadyExists,
            io::ErrorKind::InvalidInput => ErrorKind::InvalidInput,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory => ErrorKind::NoRoom,
            _ => ErrorKind::Os,
        };
        Self::new(kind, format_args!("cannot {action}: {cause}"))
    }
}

impl From<corelane_engine::Error> for Error {
    fn from(error: corelane_engine::Error) -> Self {
        Self::new(error.kind(), error)
    }
}
