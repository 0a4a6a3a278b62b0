//! Too little memory is an error when a queue is made, never a crash later; and a lot can be used.

use std::fs;

use corelane_engine::host;
use corelane_engine::queue::{Capacity, ErrorKind, Queue, TrySendError};

use crate::rig::{Child, PATIENCE, payload};
use crate::system::mount_private_tmpfs;

const MIB: usize = 1 << 20;

#[test]
fn a_small_dev_shm_is_an_error_at_creation_that_leaves_nothing() {
    let child = Child::spawn(|_| {
        mount_private_tmpfs("/dev/shm", 2 * MIB);
        let error = Queue::create("frames", Capacity::new(16, 4 * MIB)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoRoom);
        for part in ["\"frames\"", "4.2 MiB", "/dev/shm has 2.0 MiB free"] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert_eq!(host::shm_free().unwrap(), 2 * MIB as u64);
        assert!(Queue::list().unwrap().is_empty());

        Queue::create("fitted", Capacity::for_host().unwrap()).unwrap();
        Queue::anonymous(Capacity::new(16, 4 * MIB)).unwrap();
    });
    child.finish();
}

#[test]
fn a_queue_is_usable_to_its_last_byte_after_dev_shm_has_filled_up() {
    let child = Child::spawn(|_| {
        mount_private_tmpfs("/dev/shm", 2 * MIB);
        Queue::create("first", Capacity::new(16, MIB)).unwrap();
        assert!(fs::write("/dev/shm/filler", vec![1; 2 * MIB]).is_err());
        assert_eq!(host::shm_free().unwrap(), 0);

        let queue = Queue::open("first").unwrap();
        queue.sender().unwrap().try_send(&payload::make(7, MIB)).unwrap();
        assert_eq!(payload::id_of(&queue.receiver().unwrap().try_recv().unwrap()), 7);
    });
    child.finish();
}

#[test]
fn a_cgroups_limit_is_an_error_at_creation_and_shrinks_the_default_capacity() {
    let child = Child::spawn(|_| {
        // Files in place of the kernel's, for both versions. A limit at the root binds every group.
        mount_private_tmpfs("/sys/fs/cgroup", MIB);
        mount_private_tmpfs("/dev/shm", 64 * MIB);
        for (dir, limit, usage) in [
            ("/sys/fs/cgroup", "memory.max", "memory.current"),
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
        ] {
            fs::create_dir_all(dir).unwrap();
            fs::write(format!("{dir}/{limit}"), (16 * MIB).to_string()).unwrap();
            fs::write(format!("{dir}/{usage}"), (8 * MIB).to_string()).unwrap();
            fs::write(format!("{dir}/memory.stat"), "").unwrap();
        }

        let too_much = Capacity::new(16, 12 * MIB);
        for outcome in [Queue::anonymous(too_much), Queue::create("frames", too_much)] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NoRoom);
            assert!(error.to_string().contains("cgroup has 8.0 MiB free"), "{error}");
        }
        assert!(Queue::list().unwrap().is_empty());
        assert_eq!(
            Queue::anonymous(Capacity::for_host().unwrap()).unwrap().capacity().bytes(),
            MIB
        );
    });
    child.finish();
}

#[test]
fn a_message_past_4_gib_crosses_between_processes_and_around_the_ring() {
    const LEN: usize = (4 << 30) + 4099;
    /// Marks at these places would collide if an offset were cut to 32 bits.
    const PLACES: [usize; 5] = [0, 1 << 31, (1 << 32) - 8, 1 << 32, LEN - 8];
    fn mark(round: usize, place: usize) -> [u8; 8] {
        (round << 40 | place).to_le_bytes()
    }

    let queue = Queue::anonymous(Capacity::new(4, LEN + MIB))
        .expect("this test needs a little over 4 GiB of free memory");
    let mut sender = Child::with(queue.id(), |link| {
        let mut sender = link.attach().sender().unwrap();
        // The second starts past 4 GiB and runs over the ring's end.
        for round in 1..=2 {
            let mut draft = sender.reserve(LEN + 100 * (round - 1)).unwrap();
            draft.truncate(LEN);
            PLACES.iter().for_each(|&at| draft[at..at + 8].copy_from_slice(&mark(round, at)));
            draft.commit();
            assert_eq!(sender.try_reserve(2 * MIB).unwrap_err(), TrySendError::Full);
            link.pause();
        }
    });
    let receiver = queue.receiver().unwrap();
    for round in 1..=2 {
        sender.expect("ready");
        assert!(queue.stats().unwrap().used_bytes >= LEN as u64);
        let message = receiver.recv_timeout(PATIENCE).unwrap();
        assert_eq!(message.len(), LEN);
        PLACES.iter().for_each(|&at| assert_eq!(message[at..at + 8], mark(round, at)));
        sender.say("go");
    }
    sender.finish();
}
