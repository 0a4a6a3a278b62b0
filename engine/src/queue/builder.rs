//! Making and opening queues, with every option.

use std::fs::File;
use std::os::fd::OwnedFd;

use super::id::Place;
use super::storage::{Description, Storage};
use super::{Capacity, Queue, QueueId, WaitStrategy};
use crate::segment::{anonymous, named};
use crate::{Error, ErrorKind};

/// How often `open_or_create` lets others make and remove the queue between its two steps.
const MAX_RACES: usize = 100;

/// Options for making or opening a queue, from [`Queue::builder`].
///
/// ```
/// # use corelane_engine as corelane;
/// use corelane::queue::{Capacity, ErrorKind, Queue, WaitStrategy};
///
/// let options = Queue::builder().schema("Tick/2").wait_strategy(WaitStrategy::Spin);
/// let queue = options.anonymous(Capacity::for_host()?)?;
/// assert!(options.attach(&queue.id()).is_ok());
/// assert_eq!(Queue::attach(&queue.id()).unwrap_err().kind(), ErrorKind::SchemaMismatch);
/// # Ok::<(), corelane::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    group: Option<String>,
    schema: Option<String>,
    any_schema: bool,
    is_transient: bool,
    strategy: WaitStrategy,
}

impl Builder {
    /// Shares a new queue with a group, given by name or number, that the caller is in.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Gives a new queue this tag of 1 to 128 bytes, and requires it of an existing one. A queue
    /// that has a tag cannot be opened without it.
    pub fn schema(mut self, tag: impl Into<String>) -> Self {
        self.schema = Some(tag.into());
        self
    }

    /// Opens a queue whatever its tag, as a tool does that never looks into messages.
    pub fn any_schema(mut self) -> Self {
        self.any_schema = true;
        self
    }

    /// Marks a new named queue as one that its last reader should remove, as `corelane recv` does.
    /// The library itself only stores the mark; see [`Queue::is_transient`].
    pub fn transient(mut self) -> Self {
        self.is_transient = true;
        self
    }

    /// How the senders and receivers that are made from this [`Queue`] value wait. It is not stored
    /// in the queue, so each process chooses for itself.
    pub fn wait_strategy(mut self, strategy: WaitStrategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// As [`Queue::create`].
    pub fn create(&self, name: &str, capacity: Capacity) -> Result<Queue, Error> {
        let create = || {
            let description = self.describe(capacity, Some(name))?;
            named::create(name, description.file_len(), self.group.as_deref(), |file| {
                self.fill(file, description)
            })
        };
        create().map_err(|error| error.during(format_args!("create queue {name:?}")))
    }

    /// As [`Queue::open`].
    pub fn open(&self, name: &str) -> Result<Queue, Error> {
        named::open(name)
            .and_then(|file| self.adopt(file, Some(name)))
            .map_err(|error| error.during(format_args!("open queue {name:?}")))
    }

    /// As [`Queue::open_or_create`].
    pub fn open_or_create(&self, name: &str, capacity: Capacity) -> Result<Queue, Error> {
        let mut outcome = self.open(name);
        for _ in 0..2 * MAX_RACES {
            outcome = match outcome.as_ref().map_err(Error::kind) {
                Err(ErrorKind::NotFound) => self.create(name, capacity),
                Err(ErrorKind::AlreadyExists) => self.open(name),
                _ => break,
            };
        }
        outcome
    }

    /// As [`Queue::anonymous`].
    pub fn anonymous(&self, capacity: Capacity) -> Result<Queue, Error> {
        let create = || {
            let description = self.describe(capacity, None)?;
            let file = anonymous::create(
                description.token,
                description.file_len(),
                self.group.as_deref(),
            )?;
            self.fill(file, description)
        };
        create().map_err(|error| error.during("create an anonymous queue"))
    }

    /// As [`Queue::attach`].
    pub fn attach(&self, id: &QueueId) -> Result<Queue, Error> {
        let attach = || {
            let queue = match &id.place {
                Place::Named(name) => self.adopt(named::open(name)?, Some(name))?,
                Place::Holder { pid, fd } => {
                    self.adopt(anonymous::find(id.token, *pid, *fd)?, None)?
                }
            };
            if queue.id() != *id {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    "it is gone, and another queue has its name",
                ));
            }
            Ok(queue)
        };
        attach().map_err(|error| error.during(format_args!("attach to queue {:?}", id.to_string())))
    }

    /// As [`Queue::attach_fd`].
    pub fn attach_fd(&self, fd: OwnedFd) -> Result<Queue, Error> {
        self.adopt(fd.into(), None).map_err(|error| error.during("attach to a queue by descriptor"))
    }

    fn describe(&self, capacity: Capacity, name: Option<&str>) -> Result<Description, Error> {
        Description::new(capacity, name, self.schema.as_deref(), self.is_transient)
    }

    fn fill(&self, file: File, description: Description) -> Result<Queue, Error> {
        let (storage, ring) = Storage::create(file, description)?;
        Ok(Queue { storage, ring, strategy: self.strategy, is_new: true })
    }

    fn adopt(&self, file: File, name: Option<&str>) -> Result<Queue, Error> {
        let (storage, ring) = Storage::open(file, name)?;
        if !self.any_schema && storage.description.schema != self.schema {
            let [has, asked] = [&storage.description.schema, &self.schema]
                .map(|tag| tag.as_ref().map_or("none".to_owned(), |tag| format!("{tag:?}")));
            let fault = format_args!("its schema tag is {has}, and {asked} was asked for");
            return Err(Error::new(ErrorKind::SchemaMismatch, fault));
        }
        Ok(Queue { storage, ring, strategy: self.strategy, is_new: false })
    }
}
