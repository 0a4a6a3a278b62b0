//! The event loop, with real sockets, processes and signals.

mod commands;
mod pressure;
mod processes;
mod queues;
#[path = "../rig/mod.rs"]
mod rig;
mod sockets;
mod timers;

use std::os::unix::net::UnixStream;
use std::time::Duration;

use corelane_engine::event_loop::{ConnectionId, Context, Event, EventLoop};

/// Longer than anything should take on a busy machine.
const AMPLE: Duration = Duration::from_secs(60);
const MS: Duration = Duration::from_millis(1);

fn new_loop() -> EventLoop {
    EventLoop::new().unwrap()
}

/// A connection of the loop, and its other end.
fn pair(cx: &mut Context) -> (ConnectionId, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_read_timeout(Some(AMPLE)).unwrap();
    (cx.adopt(ours), theirs)
}

/// Runs the loop until `handler` says that it is done.
fn run_until<C>(
    event_loop: &mut EventLoop<C>,
    mut handler: impl FnMut(&mut Context, Event<'_, C>) -> bool,
) {
    let deadline = event_loop.timer_after(AMPLE);
    let outcome = event_loop.run(|cx, event| {
        assert!(!matches!(event, Event::Timer(timer) if timer == deadline), "the test timed out");
        if handler(cx, event) {
            cx.stop();
        }
        Ok::<_, corelane_engine::Error>(())
    });
    outcome.unwrap();
    event_loop.cancel_timer(deadline);
}

/// Runs the loop for `time`, in which nothing else may happen.
fn expect_silence(event_loop: &mut EventLoop, time: Duration) {
    let end = event_loop.timer_after(time);
    run_until(event_loop, |_, event| match event {
        Event::Timer(timer) if timer == end => true,
        other => panic!("{other:?}"),
    });
}

/// Bytes in which a shift or a gap shows.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}
