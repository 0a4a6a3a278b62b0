//! Files that must not outlive a run, however it ends.
//!
//! Each has one of the run's marks in its name. A janitor process waits on a pipe that the harness
//! and all its children hold open, and removes those files once the last of them has gone, even by
//! `SIGKILL`.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::{Role, child};

/// Where POSIX shared memory lives.
pub const SHARED_MEMORY: &str = "/dev/shm";

/// The run's claim on names in `/dev/shm`. Drop it after every other child process.
pub struct Scratch {
    token: String,
    torch_suffix: String,
    janitor: Child,
}

impl Scratch {
    /// Picks a token and starts the janitor.
    pub fn new() -> Result<Self> {
        let token = format!("bench-{}-{:08x}", std::process::id(), fastrand::u32(..));
        let torch_suffix = format!("_{}_{}", fastrand::u32(1_000_000_000..), std::process::id());
        let marks = vec![token.clone(), torch_suffix.clone()];
        let janitor = child::in_role(&Role::Janitor { marks })?
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0) // Out of the reach of Ctrl-C.
            .spawn()
            .context("cannot start the janitor")?;
        fcntl_setfd(janitor.stdin.as_ref().context("the janitor has no input")?, FdFlags::empty())?;
        Ok(Self { token, torch_suffix, janitor })
    }

    /// The last two numbers for segments of torch's form, whose names have no room for the token.
    pub fn torch_suffix(&self) -> &str {
        &self.torch_suffix
    }

    /// A new name. Whatever in `/dev/shm` contains it is removed when it is dropped.
    pub fn name(&self) -> Name {
        Name(format!("{}-{:08x}", self.token, fastrand::u32(..)))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first. The janitor reports its own errors.
        let _ = self.janitor.wait();
    }
}

/// A name for files in `/dev/shm`, which go with it.
pub struct Name(String);

impl Name {
    /// The name itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Makes a private directory of this name.
    pub fn directory(&self) -> Result<String> {
        let path = format!("{SHARED_MEMORY}/{}", self.0);
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {path}"))?;
        Ok(path)
    }

    /// The files that now carry this name.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        files_containing(&self.0)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // The janitor tries again, and reports a failure.
        let _ = sweep(&self.0);
    }
}

/// The janitor's whole life.
pub fn sweep_when_run_ends(marks: &[String]) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    marks.iter().try_for_each(|mark| {
        sweep(mark).with_context(|| format!("cannot remove {SHARED_MEMORY}/*{mark}*"))
    })
}

fn sweep(part: &str) -> io::Result<()> {
    let remove =
        |path: &Path| if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    files_containing(part)?.iter().try_for_each(|path| remove(path))
}

fn files_containing(part: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(SHARED_MEMORY)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().contains(part) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}
