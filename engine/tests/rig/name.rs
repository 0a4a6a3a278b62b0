//! Names of queues that no other test uses and that do not outlive their test.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Dropping it removes whatever has the name.
pub struct Name(String);

impl Name {
    pub fn unique() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = Self(format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed)));
        // A run that was killed may have had the same pid.
        let _ = std::fs::remove_file(name.path());
        name
    }

    pub fn path(&self) -> PathBuf {
        format!("/dev/shm/corelane.{self}").into()
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.path());
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
