//! `corelane manager`: PyTorch's shared-memory manager as a pinned service in the foreground.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use corelane::host;
use corelane::manager::{self, Server};

use super::stdio::Stream;
use super::units;

/// Serve as PyTorch's shared-memory manager until stopped
///
/// It prints its socket's path once it is ready. After SIGTERM or SIGINT it serves the clients that
/// are left and then cleans up; a second signal ends it at once.
#[derive(clap::Args)]
pub struct Manager {
    /// Where to listen [default: manager.sock in $XDG_RUNTIME_DIR/corelane or /tmp/corelane-UID]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// How long a dead process's segments stay, such as 0 or 500ms [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::time_or_zero, allow_hyphen_values = true)]
    grace: Option<Duration>,
    /// The CPU to run on [default: the last one allowed]
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
}

impl Manager {
    pub fn run(self) -> Result<()> {
        if let Some(cpu) = self.cpu.or_else(|| host::allowed_cpus().last().copied()) {
            host::pin_to(cpu)?;
        }
        let socket = self.socket.map_or_else(manager::default_socket, Ok)?;
        let server = Server::bind(socket, self.grace.unwrap_or(manager::DEFAULT_GRACE))?;
        let line = [server.socket().as_os_str().as_bytes(), b"\n"].concat();
        Stream::output()?.write_all(&line).context("cannot write to standard output")?;
        Ok(server.run()?)
    }
}
