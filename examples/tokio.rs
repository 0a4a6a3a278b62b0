//! Receives from a queue inside tokio, through the receiver's descriptor.

use std::time::Duration;

use corelane::event_loop::PollableReceiver;
use corelane::queue::{Capacity, Queue, TryRecvError};
use tokio::io::{Interest, unix::AsyncFd};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let queue = Queue::anonymous(Capacity::for_host()?)?;
    #[allow(deprecated, reason = "sound for a type that owns its descriptor, as this one does")]
    let mut receiver =
        AsyncFd::with_interest(PollableReceiver::new(queue.receiver()?)?, Interest::READABLE)?;

    // A task on the same thread, which could not run if the receiver blocked.
    let mut sender = queue.sender()?;
    tokio::spawn(async move {
        for tick in 1..=3 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            sender.try_send(format!("tick {tick}").as_bytes())?;
        }
        anyhow::Ok(queue.close()?)
    });

    loop {
        let mut ready = receiver.readable_mut().await?;
        let end = loop {
            match ready.get_inner().try_recv() {
                Ok(message) => println!("{}", String::from_utf8_lossy(&message)),
                Err(end) => break end,
            }
        };
        match end {
            TryRecvError::Empty => ready.clear_ready(),
            TryRecvError::Closed => return Ok(()),
            other => return Err(other.into()),
        }
    }
}
