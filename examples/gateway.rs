//! Puts each line that TCP clients send into a queue, and a heartbeat every second.
//!
//! ```text
//! cargo run --example gateway lines 127.0.0.1:7070 & corelane recv lines
//! ```

use std::collections::{HashMap, HashSet, VecDeque};
use std::{env, net::TcpListener, time::Duration};

use anyhow::{Context, Result};
use corelane::event_loop::{Builder, Event, EventLoop};
use corelane::queue::{Capacity, Queue, TrySendError};

fn main() -> Result<()> {
    let [name, address] =
        [1, 2].map(|n| env::args().nth(n).context("usage: gateway QUEUE HOST:PORT"));
    let queue = Queue::open_or_create(&name?, Capacity::for_host()?)?;
    let listener = TcpListener::bind(address?)?;
    println!("listening on {}", listener.local_addr()?);
    let cpu = corelane::host::allowed_cpus()[0];
    Builder::new()
        .name("gateway")
        .spawn(cpu, |event_loop| serve(event_loop, listener, queue))?
        .join()
}

fn serve(mut event_loop: EventLoop, listener: TcpListener, queue: Queue) -> Result<()> {
    let (mut sender, max_len) = (queue.sender()?, queue.capacity().bytes());
    event_loop.listen(listener);
    let heartbeat = event_loop.timer_every(Duration::from_secs(1));
    // Each client's unfinished line, and the lines that wait for room with their clients.
    let (mut unfinished, mut lines) = (HashMap::<_, Vec<u8>>::new(), VecDeque::new());
    let (mut paused, mut retry) = (HashSet::new(), None);
    event_loop.run(|cx, event| {
        match event {
            Event::Received(client, bytes) => {
                for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                    let line = unfinished.entry(client).or_default();
                    line.extend_from_slice(piece.strip_suffix(b"\n").unwrap_or(piece));
                    if line.len() > max_len {
                        unfinished.remove(&client);
                        cx.abort(client);
                        break;
                    } else if piece.ends_with(b"\n") {
                        lines.extend(unfinished.remove_entry(&client));
                    }
                }
            }
            Event::Ended(client) => lines.extend(unfinished.remove_entry(&client)),
            Event::Closed(client, _) => drop(unfinished.remove(&client)),
            Event::Timer(timer) if timer == heartbeat => _ = sender.try_send(b"heartbeat"),
            _ => {}
        }
        while let Some((_, line)) = lines.front() {
            match sender.try_send(line) {
                Err(TrySendError::Full) => break,
                sent => sent?,
            }
            lines.pop_front();
        }
        // While the queue is full the clients wait, and the loop does not.
        if let Some(&(client, _)) = lines.back() {
            cx.pause(client);
            paused.insert(client);
            retry.get_or_insert_with(|| cx.timer_every(Duration::from_millis(1)));
        } else if let Some(timer) = retry.take() {
            cx.cancel_timer(timer);
            paused.drain().for_each(|client| cx.resume(client));
        }
        Ok(())
    })
}
