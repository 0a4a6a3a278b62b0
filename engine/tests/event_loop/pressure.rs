//! Full rings, no buffers, no descriptors, racing cancels, and no io_uring at all.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use corelane_engine::ErrorKind;
use corelane_engine::event_loop::{Builder, Event, EventLoop, PollableReceiver};
use corelane_engine::queue::{Capacity, Queue};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rig::Child;
use crate::{MS, expect_silence, new_loop, pair, pattern, run_until};

fn limit_descriptors(current: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: current.or(maximum), maximum }).unwrap();
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Every client sends at once, and gets its own bytes back.
fn echo_to_all(builder: Builder, clients: usize) {
    limit_descriptors(None);
    let mut event_loop: EventLoop = builder.build().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    event_loop.listen(listener);
    let mut expected = HashMap::new();
    for client in 0..clients {
        let (id, bytes) = (
            event_loop.connect_tcp(address).unwrap(),
            pattern(300 + client % 251).split_off(client % 251),
        );
        event_loop.send(id, &bytes).unwrap();
        expected.insert(id, bytes);
    }
    let mut closed = 0;
    run_until(&mut event_loop, |cx, event| {
        match event {
            Event::Received(id, bytes) => match expected.get_mut(&id) {
                Some(rest) => {
                    assert!(rest.drain(..bytes.len()).eq(bytes.iter().copied()));
                    if rest.is_empty() {
                        cx.close(id);
                    }
                }
                None => cx.send(id, bytes).unwrap(),
            },
            Event::Closed(_, None) => closed += 1,
            Event::Closed(..) | Event::AcceptFailed(..) => panic!("{event:?}"),
            _ => {}
        }
        closed == 2 * clients
    });
    assert!(expected.values().all(Vec::is_empty));
}

#[test]
fn four_thousand_connections_are_served() {
    Child::spawn(|_| echo_to_all(Builder::new(), 2000)).finish();
}

#[test]
fn a_full_submission_queue_and_an_overflowing_completion_queue_lose_nothing() {
    Child::spawn(|_| echo_to_all(Builder::new().ring_entries(1).receive_buffers(1024, 64), 300))
        .finish();
}

#[test]
fn running_out_of_buffers_loses_nothing() {
    Child::spawn(|_| echo_to_all(Builder::new().receive_buffers(1, 64), 100)).finish();
}

#[test]
fn running_out_of_descriptors_is_reported_once_and_passes() {
    Child::spawn(|_| {
        let mut event_loop = new_loop();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(b"patient").unwrap();
        limit_descriptors(Some(64));
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        event_loop.listen(listener);
        run_until(&mut event_loop, |_, event| match event {
            Event::AcceptFailed(_, error) => error.raw_os_error() == Some(libc::EMFILE),
            other => panic!("{other:?}"),
        });
        expect_silence(&mut event_loop, 120 * MS);
        drop(hoard);
        run_until(&mut event_loop, |_, event| matches!(event, Event::Received(_, b"patient")));
    })
    .finish();
}

#[test]
fn aborts_that_race_completions_end_each_connection_once_and_leak_nothing() {
    Child::spawn(|_| {
        let before = descriptors();
        let mut event_loop: EventLoop = Builder::new().receive_buffers(4, 16).build().unwrap();
        for round in 0..300 {
            let mut open = HashMap::new();
            for _ in 0..8 {
                let (id, mut peer) = pair(&mut event_loop);
                event_loop.send(id, &pattern(round * 1000)).unwrap();
                open.insert(id, false);
                std::thread::spawn(move || {
                    while peer
                        .write_all(b"chatter")
                        .and_then(|()| peer.read(&mut [0; 9999]))
                        .is_ok_and(|len| len > 0)
                    {}
                });
            }
            run_until(&mut event_loop, |cx, event| {
                match event {
                    Event::Received(id, _) => {
                        assert!(!open[&id], "bytes came after the abort");
                        for (&id, is_aborted) in
                            open.iter_mut().filter(|(_, is_aborted)| !**is_aborted).take(3)
                        {
                            cx.abort(id);
                            *is_aborted = true;
                        }
                        let _ = cx.send(id, b"more");
                    }
                    Event::Closed(id, None) => assert!(open.remove(&id).unwrap()),
                    other => panic!("{other:?}"),
                }
                open.is_empty()
            });
        }
        drop(event_loop);
        crate::rig::wait_until("the descriptors to be closed", || descriptors() == before);
    })
    .finish();
}

#[test]
fn dropping_a_loop_in_mid_flight_closes_every_socket_before_it_returns() {
    Child::spawn(|_| {
        let before = descriptors();
        let mut event_loop = new_loop();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        event_loop.listen(listener);
        let (id, mut peer) = pair(&mut event_loop);
        event_loop.send(id, &pattern(4 << 20)).unwrap();
        expect_silence(&mut event_loop, 5 * MS);
        let late = [(); 20].map(|()| TcpStream::connect(address).unwrap());
        drop(event_loop);

        assert_eq!(descriptors(), before + 1 + late.len());
        let mut part = Vec::new();
        peer.read_to_end(&mut part).unwrap();
        assert!(!part.is_empty() && part == pattern(part.len()));
    })
    .finish();
}

#[test]
#[allow(unsafe_code)]
fn where_io_uring_is_refused_the_error_names_the_cure_and_queues_still_work() {
    Child::spawn(|_| {
        let statement = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            statement(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_io_uring_setup as u32),
            statement(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            statement(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the program outlives the call, and only makes one system call fail.
        let status =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(status, 0);

        let error = EventLoop::<()>::new().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains("seccomp profile"),
            "{error}"
        );
        let queue = Queue::anonymous(Capacity::new(1, 8)).unwrap();
        assert_eq!(
            PollableReceiver::new(queue.receiver().unwrap()).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
        queue.sender().unwrap().send(b"fine").unwrap();
        assert_eq!(&queue.receiver().unwrap().recv().unwrap()[..], b"fine");
    })
    .finish();
}
