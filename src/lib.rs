//! Low-latency pipelines of Linux processes, any of which may be killed at any instruction.
//!
//! - [`queue`]: a zero-copy queue in shared memory, for any number of senders and receivers.
//! - [`host`]: CPUs, pinning, memory and thread names.

pub use corelane_engine::{Error, ErrorKind, host, queue};
