//! Low-latency pipelines of Linux processes, any of which may be killed at any instruction.
//!
//! - [`queue`]: a zero-copy queue in shared memory, for any number of senders and receivers.
//! - [`host`]: CPUs, pinning, memory and thread names.

pub use corelane_engine::{Error, ErrorKind, host, queue};

/// Runs the manual's Rust examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/queue.md")]
struct Manual;
