//! Timers, and that nothing starves them or is starved by them.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use corelane_engine::event_loop::{Builder, Event, EventLoop};
use corelane_engine::queue::{Capacity, Queue};

use crate::{MS, expect_silence, new_loop, pair, run_until};

#[test]
fn of_200_000_timers_those_not_cancelled_fire_in_order_and_never_early() {
    for builder in [Builder::new(), Builder::new().busy_poll()] {
        let mut event_loop: EventLoop = builder.build().unwrap();
        let (start, mut due) = (Instant::now() + 300 * MS, HashMap::new());
        for number in 0..200_000u64 {
            let at = start + Duration::from_micros(number * 7919 % 100_000);
            let timer = event_loop.timer_at(at);
            if number % 3 == 0 {
                assert!(event_loop.cancel_timer(timer) && !event_loop.cancel_timer(timer));
            } else {
                due.insert(timer, (at, number));
            }
        }
        let mut last = (start, 0);
        run_until(&mut event_loop, |_, event| {
            let Event::Timer(timer) = event else { panic!("{event:?}") };
            let this = due.remove(&timer).unwrap();
            assert!(Instant::now() >= this.0 && std::mem::replace(&mut last, this) < this);
            due.is_empty()
        });
    }
}

#[test]
fn a_timer_that_is_due_can_be_cancelled_by_the_one_before_it() {
    let mut event_loop = new_loop();
    let now = Instant::now();
    let (_, second) = (event_loop.timer_at(now), event_loop.timer_at(now));
    event_loop.timer_after(Duration::MAX);
    run_until(&mut event_loop, |cx, _| cx.cancel_timer(second));
    expect_silence(&mut event_loop, 5 * MS);
}

#[test]
fn a_periodic_timer_leaves_out_the_ticks_that_it_missed() {
    let mut event_loop = new_loop();
    let started = Instant::now();
    event_loop.timer_every(10 * MS);
    let mut ticks = 0;
    run_until(&mut event_loop, |_, _| {
        ticks += 1;
        if ticks == 1 {
            while started.elapsed() < 100 * MS {}
        }
        ticks == 4
    });
    assert!(started.elapsed() >= 120 * MS);
}

#[test]
fn a_due_timer_comes_before_the_next_event_of_any_flood() {
    let mut event_loop: EventLoop = Builder::new().receive_buffers(128, 1).build().unwrap();
    let queue = Queue::anonymous(Capacity::new(1000, 8000)).unwrap();
    queue.sender().unwrap().send_batch([b"x"; 1000]).unwrap();
    event_loop.watch_queue(queue.receiver().unwrap()).unwrap();
    let (_, mut peer) = pair(&mut event_loop);
    peer.write_all(&[0; 1000]).unwrap();
    (0..1000).for_each(|_| event_loop.remote().send(()).unwrap());

    let (mut is_timer_due, mut others) = (false, 0);
    run_until(&mut event_loop, |cx, event| {
        assert_eq!(matches!(event, Event::Timer(_)), is_timer_due, "{event:?}");
        is_timer_due = !is_timer_due;
        if is_timer_due {
            cx.timer_after(Duration::ZERO);
            others += 1;
        }
        others == 3000
    });
}

#[test]
fn timers_that_are_always_due_do_not_starve_a_socket() {
    let mut event_loop = new_loop();
    let (_, mut peer) = pair(&mut event_loop);
    peer.write_all(b"x").unwrap();
    let past = Instant::now();
    let mut again = event_loop.timer_at(past);
    event_loop.timer_every(Duration::ZERO);
    run_until(&mut event_loop, |cx, event| {
        if matches!(event, Event::Timer(timer) if timer == again) {
            again = cx.timer_at(past);
        }
        matches!(event, Event::Received(..))
    });
}

#[test]
fn a_timer_that_is_always_set_in_the_past_does_not_starve_the_others() {
    let mut event_loop = new_loop();
    let past = Instant::now();
    event_loop.timer_at(past);
    let later = event_loop.timer_after(5 * MS);
    run_until(&mut event_loop, |cx, event| {
        assert!(past.elapsed() < crate::AMPLE);
        cx.timer_at(past);
        matches!(event, Event::Timer(timer) if timer == later)
    });
}
