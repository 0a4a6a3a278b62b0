//! What every process did with every message, recorded outside the queue, and its audit.

use std::collections::BTreeMap;

/// Something that happened to a message. A death can fall between an act and its record, so acts
/// that count are recorded both before and after.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// It is about to be committed.
    Offered,
    Accepted,
    /// The send failed.
    Refused,
    /// It was handed out, with this delivery count.
    Delivered(u32),
    /// It is about to be released or acknowledged.
    Finishing,
    Finished,
    /// A batch of [`BATCH`] is about to be taken. It has no id of its own.
    Batching,
}

pub const BATCH: usize = 3;

impl Event {
    const PLAIN: [Self; 6] = [
        Self::Offered,
        Self::Accepted,
        Self::Refused,
        Self::Finishing,
        Self::Finished,
        Self::Batching,
    ];

    /// Reads what `Debug` prints.
    pub fn parse(text: &str) -> Self {
        match text.strip_prefix("Delivered(") {
            Some(count) => Self::Delivered(count.trim_end_matches(')').parse().unwrap()),
            None => Self::PLAIN.into_iter().find(|event| format!("{event:?}") == text).unwrap(),
        }
    }
}

/// One process's events, each with its message's id.
pub type Records = Vec<(u32, Event)>;

/// Each process numbers its messages upwards from a multiple of this.
pub const IDS_PER_ACTOR: u32 = 1 << 20;

/// Checks the records of a queue that has been drained. `deaths` processes were killed.
pub fn audit(all: &[&Records], deaths: u32) {
    let mut histories = BTreeMap::<u32, Vec<Event>>::new();
    for records in all {
        audit_order(records);
        for &(id, event) in *records {
            histories.entry(id).or_default().push(event);
        }
    }
    let mut unseen_deliveries = 0;
    for (id, history) in &histories {
        let count = |event| history.iter().filter(|&&other| other == event).count();
        let mut deliveries: Vec<u32> = (history.iter())
            .filter_map(|event| if let Event::Delivered(nth) = event { Some(*nth) } else { None })
            .collect();
        deliveries.sort_unstable();

        let check = |holds: bool, fault| assert!(holds, "message {id} {fault}: {history:?}");
        let may_arrive = count(Event::Offered) > count(Event::Refused);
        let must_arrive = count(Event::Accepted) > 0 || !deliveries.is_empty();
        check(may_arrive || deliveries.is_empty(), "arrived without a commit");
        check(!must_arrive || count(Event::Finishing) > 0, "was lost");
        check(count(Event::Finished) <= 1, "was finished twice");
        check(deliveries.is_sorted_by(|a, b| a < b), "had one delivery count twice");
        unseen_deliveries += deliveries.last().map_or(0, |last| last - deliveries.len() as u32);
    }
    // A receiver can die between taking one message, or one batch, and recording it.
    let has_batch = histories.values().flatten().any(|&event| event == Event::Batching);
    let most = deaths * if has_batch { BATCH as u32 } else { 1 };
    assert!(unseen_deliveries <= most, "{unseen_deliveries} deliveries went to nobody");
}

/// A receiver gets the new messages of each sender in order.
fn audit_order(records: &Records) {
    let mut newest = BTreeMap::new();
    for &(id, _) in records.iter().filter(|(_, event)| *event == Event::Delivered(1)) {
        let before = newest.insert(id / IDS_PER_ACTOR, id);
        assert!(before < Some(id), "message {id} came after {before:?}");
    }
}
