//! What a queue costs while nothing happens: a waiting receiver's CPU time, and memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use corelane::queue::{Capacity, Queue, RecvTimeoutError};
use serde::Serialize;

use crate::clock::{cpu_ns, now_ns};
use crate::scratch::Scratch;

/// The cost of a receiver that waits in vain.
#[derive(Serialize)]
pub struct Idle {
    pub watched_s: f64,
    pub cpu_percent: f64,
}

/// Waits on an empty queue that has a live sender, and counts the whole process's CPU time
/// meanwhile.
pub fn idle(capacity: Capacity, time: Duration) -> Result<Idle> {
    let queue = Queue::anonymous(capacity)?;
    let (_sender, receiver) = (queue.sender()?, queue.receiver()?);
    let (start_ns, start_cpu_ns) = (now_ns(), cpu_ns());
    let outcome = receiver.recv_timeout(time);
    let (used_ns, watched_ns) = ((cpu_ns() - start_cpu_ns) as f64, (now_ns() - start_ns) as f64);
    ensure!(
        matches!(outcome, Err(RecvTimeoutError::TimedOut { .. })),
        "a wait on an empty queue did not time out"
    );
    Ok(Idle { watched_s: watched_ns / 1e9, cpu_percent: 100.0 * used_ns / watched_ns })
}

/// The size of a queue.
#[derive(Serialize)]
pub struct Memory {
    pub file_bytes: u64,
    pub beyond_capacity_bytes: u64,
}

/// Makes a named queue, and asks the file system what it takes.
pub fn memory(capacity: Capacity, scratch: &Scratch) -> Result<Memory> {
    let name = scratch.name();
    let _queue = Queue::create(name.as_str(), capacity)?;
    let mut file_bytes = 0;
    for path in name.files()? {
        let file = fs::metadata(path)?;
        file_bytes += file.len().max(file.blocks() * 512);
    }
    ensure!(
        file_bytes >= capacity.bytes() as u64,
        "cannot find the file of the queue {:?}",
        name.as_str()
    );
    Ok(Memory { file_bytes, beyond_capacity_bytes: file_bytes - capacity.bytes() as u64 })
}
