//! A job's private folder, which is first on its `PYTHONPATH`.
//!
//! | Entry | Content |
//! |---|---|
//! | `sitecustomize.py` | The start-up hook. |
//! | `manager` | A link to the executable that torch is to launch. |
//! | `file-system` | Present if every process starts out with that strategy. |
//! | `pids` | A line for each Python process of the job, which it appends itself. |
//! | `mp/` | The temporary files of Python's `multiprocessing`. |

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{self, Path};
use std::{env, io};

use tempfile::TempDir;

use super::during;

const PREFIX: &str = "corelane-job-";
/// A socket's path has at most 107 bytes, and `multiprocessing` makes sockets in the folder.
const MAX_PARENT_LEN: usize = 107 - "/corelane-job-XXXXXX/mp/listener-XXXXXXXX".len();

/// Dropping it removes the folder.
pub(super) struct Folder {
    directory: TempDir,
    /// `systemd-tmpfiles` spares a locked folder, however old.
    _lock: File,
}

impl Folder {
    /// Makes it in the temporary directory, or in `/tmp` or `/dev/shm` if that is unusable.
    pub(super) fn create(manager: &Path) -> io::Result<Self> {
        let fits = |parent: &Path| {
            let bytes = parent.as_os_str().as_bytes();
            bytes.len() <= MAX_PARENT_LEN && !bytes.contains(&b':')
        };
        let preferred = path::absolute(env::temp_dir()).ok().filter(|parent| fits(parent));
        if let Some(Ok(folder)) = preferred.map(|parent| Self::create_in(&parent, manager)) {
            return Ok(folder);
        }
        Self::create_in(Path::new("/tmp"), manager)
            .or_else(|_| Self::create_in(Path::new("/dev/shm"), manager))
            .map_err(during("making a folder in TMPDIR, /tmp or /dev/shm"))
    }

    fn create_in(parent: &Path, manager: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let path = directory.path();
        fs::write(path.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
        symlink(manager, path.join("manager"))?;
        File::create(path.join("pids"))?;
        fs::create_dir(path.join("mp"))?;
        let lock = File::open(path)?;
        // Some network file systems have no locks.
        let _ = lock.try_lock_shared();
        Ok(Self { directory, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.directory.path()
    }

    /// The job's own name, with which the hook also begins the names of semaphores.
    pub(super) fn name(&self) -> &str {
        self.path().file_name().and_then(OsStr::to_str).expect("the name is ASCII")
    }

    /// Every Python process that the job has had.
    pub(super) fn pids(&self) -> HashSet<u32> {
        let lines = fs::read_to_string(self.path().join("pids")).unwrap_or_default();
        lines.lines().filter_map(|line| line.parse().ok()).collect()
    }
}

pub(super) fn select_file_system(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("file-system"), "").map_err(during("selecting the strategy"))
}

/// Puts `folder` before the user's entries, and leaves out that of a job around this one.
pub(super) fn python_path(folder: &Path, inherited: Option<OsString>) -> OsString {
    let is_job = |entry: &Path| {
        entry.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
    };
    let mut path = folder.as_os_str().to_owned();
    // An empty entry means the current directory, but an empty variable has no entries.
    if let Some(inherited) = inherited.filter(|value| !value.is_empty()) {
        for entry in env::split_paths(&inherited).filter(|entry| !is_job(entry)) {
            path.push(":");
            path.push(entry);
        }
    }
    path
}
