//! The text by which another process finds a queue.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// Identifies one queue, for [`Queue::attach`](super::Queue::attach). It prints and parses.
///
/// It is a random token and a place to look: a named queue's name, or the process and descriptor
/// of one holder of an anonymous queue. Ids are equal if they are of the same queue.
///
/// ```
/// # use corelane_engine as corelane;
/// use corelane::queue::{Capacity, Queue, QueueId};
///
/// let queue = Queue::anonymous(Capacity::new(16, 4096))?;
/// let argument = queue.id().to_string();
/// assert_eq!(Queue::attach(&argument.parse::<QueueId>()?)?.id(), queue.id());
/// # Ok::<(), corelane::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct QueueId {
    pub(super) token: u128,
    pub(super) place: Place,
}

#[derive(Debug, Clone)]
pub(super) enum Place {
    Named(String),
    Holder { pid: u32, fd: i32 },
}

impl PartialEq for QueueId {
    fn eq(&self, other: &Self) -> bool {
        self.token == other.token
    }
}

impl Eq for QueueId {}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Named(name) => write!(f, "{:032x}/{name}", self.token),
            Place::Holder { pid, fd } => write!(f, "{:032x}@{pid}.{fd}", self.token),
        }
    }
}

impl FromStr for QueueId {
    type Err = Error;

    /// A line ending after the id is ignored.
    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim_start().trim_end_matches(['\r', '\n'])).ok_or_else(|| {
            let forms = "32 hex digits and then @PID.FD or /NAME";
            Error::new(
                ErrorKind::InvalidInput,
                format_args!("{text:?} is not a queue id, which is {forms}"),
            )
        })
    }
}

fn parse(text: &str) -> Option<QueueId> {
    let (token, place) = text.split_at_checked(32)?;
    let place = match place.strip_prefix('/') {
        Some(name) => Place::Named(name.to_owned()),
        None => {
            let (pid, fd) = place.trim_end().strip_prefix('@')?.split_once('.')?;
            Place::Holder { pid: pid.parse().ok()?, fd: fd.parse().ok()? }
        }
    };
    Some(QueueId { token: u128::from_str_radix(token, 16).ok()?, place })
}
