//! What a run's figures were measured on.

use std::{fmt, fs};

use serde::Serialize;

use crate::clock;

/// The build and the host.
#[derive(Serialize)]
pub struct Machine {
    pub version: &'static str,
    pub debug_build: bool,
    pub processor: Option<String>,
    pub kernel: String,
    pub cpus: Vec<usize>,
    pub clock_cost_ns: u64,
}

impl Machine {
    /// Describes this host, of which the run uses `cpus`.
    pub fn new(cpus: &[usize]) -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            debug_build: cfg!(debug_assertions),
            processor: model.map(|(_, name)| name.to_owned()),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            cpus: cpus.to_vec(),
            clock_cost_ns: clock::cost_ns(),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, kernel, cpus, .. } = self;
        let processor = self.processor.as_deref().unwrap_or("an unnamed processor");
        write!(f, "corelane-bench {version} on {processor}, Linux {kernel}, CPUs {cpus:?}")?;
        if self.debug_build {
            f.write_str("\nThis is a debug build, so its figures mean nothing: use --release.")?;
        }
        Ok(())
    }
}
