//! Child processes that cannot hang a test or outlive it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A child whose output is kept. Dropping it kills it with `SIGKILL`.
pub struct Process {
    pub child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    pub fn start(command: Command) -> Self {
        Self::start_with(command, |command| command)
    }

    /// `redirect` may replace the empty input and the kept outputs.
    pub fn start_with(
        mut command: Command,
        redirect: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::null());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Self { child: redirect(&mut command).spawn().unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> Vec<u8> {
        contents(&self.stdout)
    }

    /// Waits for the end, and gives the status and standard error.
    #[track_caller]
    pub fn end(&mut self) -> (Option<i32>, String) {
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        (self.child.wait().unwrap().code(), String::from_utf8(contents(&self.stderr)).unwrap())
    }

    /// Waits for a success with nothing on standard error, and gives standard output.
    #[track_caller]
    pub fn succeeds(mut self) -> Vec<u8> {
        assert_eq!(self.end(), (Some(0), String::new()));
        self.stdout()
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.succeeds()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn file_with(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
