//! Names, ids, descriptors and schema tags.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use corelane_engine::queue::{Capacity, ErrorKind, Queue, QueueId};

const SMALL: Capacity = Capacity::new(4, 64);

/// A unique name, removed when dropped.
struct Name(String);

impl Name {
    fn new(label: &str) -> Self {
        Self(format!("api {} {label}", std::process::id()))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = Queue::remove(&self.0);
    }
}

fn kind<T: std::fmt::Debug>(outcome: Result<T, corelane_engine::Error>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

#[test]
fn a_named_queue_is_private_listed_and_stays_until_removed() {
    let Name(name) = &Name::new("größe");
    assert_eq!(kind(Queue::open(name)), ErrorKind::NotFound);
    Queue::create(name, SMALL).unwrap().sender().unwrap().send(b"kept").unwrap();
    assert_eq!(
        std::fs::metadata(format!("/dev/shm/corelane.{name}")).unwrap().mode() & 0o777,
        0o600
    );
    assert!(Queue::list().unwrap().contains(name));
    assert_eq!(kind(Queue::create(name, SMALL)), ErrorKind::AlreadyExists);

    let queue = Queue::open_or_create(name, Capacity::new(9, 999)).unwrap();
    assert_eq!((queue.capacity(), queue.is_new(), queue.len()), (SMALL, false, 1));
    Queue::remove(name).unwrap();
    assert_eq!(kind(Queue::remove(name)), ErrorKind::NotFound);
    assert_eq!(&queue.receiver().unwrap().recv().unwrap()[..], b"kept");
}

#[test]
fn of_many_who_open_or_create_at_once_one_creates() {
    let Name(name) = &Name::new("race");
    let queues = std::thread::scope(|threads| {
        let opening = [(); 8].map(|()| threads.spawn(|| Queue::open_or_create(name, SMALL)));
        opening.map(|thread| thread.join().unwrap().unwrap())
    });
    assert_eq!(queues.iter().filter(|queue| queue.is_new()).count(), 1);
    assert!(queues.iter().all(|queue| queue.id() == queues[0].id()));
}

#[test]
fn an_old_handle_neither_finds_nor_removes_a_new_queue_of_its_name() {
    let Name(name) = &Name::new("reused");
    let old = Queue::create(name, SMALL).unwrap();
    assert_eq!(Queue::attach(&old.id().to_string().parse().unwrap()).unwrap().id(), old.id());
    old.unlink().unwrap();
    Queue::create(name, SMALL).unwrap();
    assert_eq!(kind(old.unlink()), ErrorKind::NotFound);
    assert_eq!(kind(Queue::attach(&old.id())), ErrorKind::NotFound);
    Queue::open(name).unwrap();
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    for (name, cause) in
        [("", "empty"), ("../x", "'/'"), ("ticks\r", "'\\r'"), (&"n".repeat(201), "at most 200")]
    {
        let error = Queue::create(name, SMALL).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_id_parses_with_a_line_ending_and_nonsense_does_not() {
    let queue = Queue::anonymous(SMALL).unwrap();
    let id: QueueId = format!("{}\r\n", queue.id()).parse().unwrap();
    assert_eq!(Queue::attach(&id).unwrap().id(), queue.id());
    for text in ["", "ticks", &"é".repeat(40), &format!("{:032x}@1", 5)] {
        assert_eq!(kind(text.parse::<QueueId>()), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_schema_tag_must_match_however_the_queue_is_opened() {
    let tagged = Queue::builder().schema("Tick/1");
    let queue = tagged.anonymous(SMALL).unwrap();
    let fd = || queue.as_fd().try_clone_to_owned().unwrap();
    assert_eq!(tagged.attach_fd(fd()).unwrap().schema(), Some("Tick/1"));
    assert_eq!(kind(Queue::attach_fd(fd())), ErrorKind::SchemaMismatch);
    Queue::builder().any_schema().attach(&queue.id()).unwrap();

    let error = Queue::builder().schema("Tick/2").attach(&queue.id()).unwrap_err();
    assert!(
        error.to_string().ends_with(r#"tag is "Tick/1", and "Tick/2" was asked for"#),
        "{error}"
    );
    assert_eq!(
        kind(Queue::builder().schema("x".repeat(129)).anonymous(SMALL)),
        ErrorKind::InvalidInput
    );
}

#[test]
fn an_unknown_group_is_refused() {
    assert_eq!(
        kind(Queue::builder().group("no such group").anonymous(SMALL)),
        ErrorKind::InvalidInput
    );
}
