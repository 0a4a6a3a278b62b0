//! What `ls` and `stat` know about one queue. The field names are those of `--json`.

use corelane::queue::{self, Role};
use serde::Serialize;

use super::lifetime;

#[derive(Serialize)]
pub struct Snapshot {
    pub name: String,
    pub schema: Option<String>,
    pub transient: bool,
    pub closed: bool,
    pub capacity_messages: usize,
    pub capacity_bytes: u64,
    pub memory_bytes: u64,
    pub used_bytes: u64,
    pub queued: u64,
    pub held: u64,
    pub drafts: u64,
    pub sent: u64,
    pub received: u64,
    pub redelivered: u64,
    pub aborted: u64,
    pub deaths: u64,
    #[serde(serialize_with = "each_as::<Holder, _, _>")]
    pub holders: Vec<queue::Holder>,
    #[serde(serialize_with = "each_as::<Blocker, _, _>")]
    pub blockers: Vec<queue::Blocker>,
}

impl Snapshot {
    pub fn of(name: &str) -> Result<Self, corelane::Error> {
        let queue = lifetime::open(name)?;
        let stats = queue.stats()?;
        Ok(Self {
            name: name.to_owned(),
            schema: queue.schema().map(str::to_owned),
            transient: queue.is_transient(),
            closed: stats.is_closed,
            capacity_messages: stats.capacity.messages(),
            capacity_bytes: stats.capacity.bytes() as u64,
            memory_bytes: stats.memory_bytes,
            used_bytes: stats.used_bytes,
            queued: stats.queued,
            held: stats.held,
            drafts: stats.drafts,
            sent: stats.sent,
            received: stats.received,
            redelivered: stats.redelivered,
            aborted: stats.aborted,
            deaths: stats.deaths,
            holders: stats.holders,
            blockers: stats.blockers,
        })
    }

    pub fn state(&self) -> &'static str {
        if self.closed { "closed" } else { "open" }
    }

    pub fn holders_in(&self, role: Role) -> usize {
        self.holders.iter().filter(|holder| holder.role == role).count()
    }
}

#[derive(Serialize)]
struct Holder {
    role: String,
    pid: u32,
    in_other_namespace: bool,
}

impl From<queue::Holder> for Holder {
    fn from(queue::Holder { role, pid, in_other_namespace, .. }: queue::Holder) -> Self {
        Self { role: role.to_string(), pid, in_other_namespace }
    }
}

#[derive(Serialize)]
struct Blocker {
    #[serde(flatten)]
    holder: Holder,
    blocks: String,
    duration_ms: u128,
}

impl From<queue::Blocker> for Blocker {
    fn from(queue::Blocker { holder, blocks, duration, .. }: queue::Blocker) -> Self {
        Self {
            holder: holder.into(),
            blocks: blocks.to_string(),
            duration_ms: duration.as_millis(),
        }
    }
}

fn each_as<J: Serialize + From<T>, T: Copy, S: serde::Serializer>(
    items: &[T],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().copied().map(J::from))
}
