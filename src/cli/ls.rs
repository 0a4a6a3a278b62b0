//! `corelane ls`: one row for each named queue on this host.

use anyhow::Result;
use bytesize::ByteSize;
use corelane::ErrorKind;
use corelane::queue::{Queue, Role};
use serde::Serialize;

use super::snapshot::Snapshot;
use super::stdio::{self, printable};

const HEADINGS: [&str; 8] =
    ["NAME", "STATE", "QUEUED", "HELD", "USED", "CAPACITY", "SENDERS", "RECEIVERS"];

/// List the named queues
#[derive(clap::Args)]
pub struct Ls {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    Queue(Snapshot),
    Unreadable { name: String, error: String },
}

impl Ls {
    pub fn run(self) -> Result<()> {
        let rows: Vec<Row> = Queue::list()?.into_iter().filter_map(Row::of).collect();
        stdio::print(&if self.json { serde_json::to_string_pretty(&rows)? } else { table(&rows) })
    }
}

impl Row {
    /// `None` if the queue has gone since it was listed.
    fn of(name: String) -> Option<Self> {
        match Snapshot::of(&name) {
            Ok(queue) => Some(Self::Queue(queue)),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(Self::Unreadable { name, error: error.to_string() }),
        }
    }

    fn cells(&self) -> Vec<String> {
        match self {
            Self::Queue(queue) => vec![
                printable(&queue.name),
                queue.state().to_owned(),
                queue.queued.to_string(),
                queue.held.to_string(),
                ByteSize(queue.used_bytes).to_string(),
                ByteSize(queue.capacity_bytes).to_string(),
                queue.holders_in(Role::Sender).to_string(),
                queue.holders_in(Role::Receiver).to_string(),
            ],
            Self::Unreadable { name, error } => vec![printable(name), printable(error)],
        }
    }
}

/// A row's last cell sets no width, so that a reason runs across the columns.
fn table(rows: &[Row]) -> String {
    let headings = HEADINGS.map(str::to_owned).to_vec();
    let rows: Vec<_> = [headings].into_iter().chain(rows.iter().map(Row::cells)).collect();
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len() - 1]) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ") + "\n"
    };
    rows.iter().map(line).collect()
}
