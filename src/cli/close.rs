//! `corelane close`: ends a queue for everyone.

use anyhow::Result;

use super::lifetime;

/// Close a queue: sends fail, and receivers end once they have taken what is left
#[derive(clap::Args)]
pub struct Close {
    /// The queue's name
    name: String,
}

impl Close {
    pub fn run(self) -> Result<()> {
        Ok(lifetime::open(&self.name)?.close()?)
    }
}
