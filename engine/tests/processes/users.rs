//! Two users: a queue is private unless it is shared with a group, and planted files are refused.

use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use corelane_engine::queue::{Builder, Error, ErrorKind, Queue};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::holders::{SMALL, expect};
use crate::rig::{Child, Link, Name};
use crate::system::become_user;

// These need no entry in the user database.
const OWNER: u32 = 61_001;
const OTHER: u32 = 61_002;
const TEAM: u32 = 61_000;

#[track_caller]
fn assert_refused(outcome: Result<impl Debug, Error>, kind: ErrorKind) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
}

/// As `OWNER`, makes a queue that holds "secret", passes it to the test and stays alive.
fn own(link: &mut Link, builder: Builder) {
    become_user(OWNER, &[TEAM]);
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let queue = match link.hear().as_str() {
        "" => builder.anonymous(SMALL).unwrap(),
        name => builder.create(name, SMALL).unwrap(),
    };
    let receiver = queue.receiver().unwrap();
    queue.sender().unwrap().send(b"secret").unwrap();
    let _message = receiver.recv().unwrap();
    link.pass(&queue);
    link.hear();
}

fn private(link: &mut Link) {
    own(link, Queue::builder());
}

fn for_the_team(link: &mut Link) {
    own(link, Queue::builder().group(TEAM.to_string()));
}

fn ownership(name: &Name) -> (u32, u32, u32) {
    let meta = fs::metadata(name.path()).unwrap();
    (meta.uid(), meta.gid(), meta.mode() & 0o7777)
}

#[test]
fn another_user_can_neither_open_nor_remove_a_private_queue() {
    let name = Name::unique();
    let mut owner = Child::with(&name, private);
    owner.take_fd();
    assert_eq!(ownership(&name), (OWNER, OWNER, 0o600));
    let other = Child::with(&name, |link| {
        become_user(OTHER, &[TEAM]);
        let name = link.hear();
        let error = Queue::open(&name).unwrap_err().to_string();
        assert!(error.contains(&name) && error.contains(&format!("user {OWNER}")), "{error}");
        assert_refused(Queue::open_or_create(&name, SMALL), ErrorKind::PermissionDenied);
        assert_refused(Queue::remove(&name), ErrorKind::PermissionDenied);
    });
    other.finish();
    // The kernel would let root in.
    assert_refused(Queue::open(&name), ErrorKind::PermissionDenied);
}

#[test]
fn a_group_member_uses_a_shared_queue_and_recovers_from_its_owners_death() {
    let name = Name::unique();
    let mut owner = Child::with(&name, for_the_team);
    owner.take_fd();
    assert_eq!(ownership(&name), (OWNER, TEAM, 0o660));
    let mut member = Child::with(&name, |link| {
        become_user(OTHER, &[TEAM]);
        let queue = Queue::open(&link.hear()).unwrap();
        let receiver = queue.receiver().unwrap();
        queue.sender().unwrap().send(b"ours").unwrap();
        expect(&receiver, "ours", 1);
        assert_eq!(queue.stats().unwrap().held, 1);
        link.say("ready");
        expect(&receiver, "secret", 2);
    });
    member.expect("ready");
    owner.kill();
    member.finish();

    let outsider = Child::with(&name, |link| {
        become_user(OTHER, &[]);
        assert_refused(Queue::open(&link.hear()), ErrorKind::PermissionDenied);
    });
    outsider.finish();
}

#[test]
fn a_passed_descriptor_serves_another_user_only_if_the_queue_is_shared_with_them() {
    let member: fn(&mut Link) = |link| try_descriptor(link, &[TEAM]);
    let outsider: fn(&mut Link) = |link| try_descriptor(link, &[]);
    let cases = [
        (for_the_team as fn(&mut Link), member, "Ok(())"),
        (for_the_team, outsider, "Err(PermissionDenied)"),
        (private, member, "Err(PermissionDenied)"),
    ];
    for (owner, other, outcome) in cases {
        let name = Name::unique();
        for name in [&*name, ""] {
            let (mut owner, mut other) = (Child::with(name, owner), Child::spawn(other));
            other.pass(owner.take_fd());
            other.expect(outcome);
        }
    }
}

fn try_descriptor(link: &mut Link, groups: &[u32]) {
    become_user(OTHER, groups);
    let outcome = Queue::attach_fd(link.take_fd()).map(|queue| {
        queue.sender().unwrap().send(b"ours").unwrap();
        expect(&queue.receiver().unwrap(), "ours", 1);
    });
    link.say(format_args!("{:?}", outcome.map_err(|error| error.kind())));
}

#[test]
fn an_anonymous_queues_id_serves_its_own_user_and_no_other() {
    let mut owner = Child::spawn(|link| {
        become_user(OWNER, &[]);
        let queue = Queue::anonymous(SMALL).unwrap();
        link.say(queue.id());
        link.hear();
    });
    let id = owner.hear();
    let same = Child::with(&id, |link| {
        become_user(OWNER, &[]);
        link.attach().sender().unwrap();
    });
    let other = Child::with(&id, |link| {
        become_user(OTHER, &[]);
        assert_refused(Queue::attach(&link.hear().parse().unwrap()), ErrorKind::NotFound);
    });
    same.finish();
    other.finish();
}

#[test]
fn sharing_with_a_group_that_one_is_not_in_fails_and_leaves_nothing() {
    let name = Name::unique();
    let owner = Child::with(&name, |link| {
        become_user(OWNER, &[]);
        let outcome = Queue::builder().group(TEAM.to_string()).create(&link.hear(), SMALL);
        assert_refused(outcome, ErrorKind::PermissionDenied);
    });
    owner.finish();
    assert!(!name.path().exists());
}

#[test]
fn a_strangers_queue_that_is_open_to_all_is_refused() {
    let name = Name::unique();
    Child::with(&name, for_the_team).take_fd();
    fs::set_permissions(name.path(), Permissions::from_mode(0o666)).unwrap();
    let other = Child::with(&name, |link| {
        become_user(OTHER, &[TEAM]);
        assert_refused(Queue::open_or_create(&link.hear(), SMALL), ErrorKind::PermissionDenied);
    });
    other.finish();
}

#[test]
fn a_link_or_a_pipe_in_a_queues_place_is_refused_and_can_be_removed() {
    let (target, missing) = (Name::unique(), Name::unique());
    Queue::create(&target, SMALL).unwrap();
    let names = [(); 3].map(|()| Name::unique());
    symlink(target.path(), names[0].path()).unwrap();
    symlink(missing.path(), names[1].path()).unwrap();
    mkfifoat(CWD, names[2].path(), Mode::from_raw_mode(0o600)).unwrap();

    for name in names {
        assert_refused(Queue::open(&name), ErrorKind::NotAQueue);
        assert_refused(Queue::open_or_create(&name, SMALL), ErrorKind::NotAQueue);
        assert_refused(Queue::create(&name, SMALL), ErrorKind::AlreadyExists);
        Queue::remove(&name).unwrap();
    }
    assert!(target.path().exists() && !missing.path().exists());
}
