//! `corelane create`: makes a named queue.

use anyhow::Result;
use corelane::queue::{Builder, Capacity};

use super::lifetime::Target;
use super::units;

/// Make a queue that stays until it is removed
#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    target: Target,
    /// The most messages that it holds [default: to suit its size]
    #[arg(long, value_name = "N", value_parser = units::count, allow_hyphen_values = true)]
    messages: Option<usize>,
    /// Share it with this group, given by name or number
    #[arg(long)]
    group: Option<String>,
}

impl Create {
    pub fn run(self) -> Result<()> {
        let suited = self.target.capacity()?;
        let capacity = Capacity::new(self.messages.unwrap_or(suited.messages()), suited.bytes());
        let builder = self.group.iter().fold(self.target.builder(), Builder::group);
        builder.create(&self.target.name, capacity)?;
        Ok(())
    }
}
