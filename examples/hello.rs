//! A process sends a greeting to its parent through a queue: `cargo run --example hello`.

use corelane::queue::{Capacity, Queue};
use std::{env, process};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let Some(id) = env::args().nth(1) {
        // The child finds the queue by its id.
        let mut sender = Queue::attach(&id.parse()?)?.sender()?;
        return Ok(sender.send(format!("hello from process {}", process::id()).as_bytes())?);
    }
    let queue = Queue::anonymous(Capacity::for_host()?)?;
    process::Command::new(env::current_exe()?).arg(queue.id().to_string()).status()?;

    // The message has outlived its sender. It is read where it lies, and released when dropped.
    let receiver = queue.receiver()?;
    let message = receiver.try_recv()?;
    println!("process {} got: {}", process::id(), str::from_utf8(&message)?);
    Ok(())
}
