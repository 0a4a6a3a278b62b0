//! Nameless files in memory, which the harness makes and its children open. They go with their last
//! holder.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::{process, slice};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

/// The harness's hold on a file.
pub struct SharedFile(File);

impl SharedFile {
    /// Makes a file of `len` zero bytes.
    pub fn new(len: usize) -> Result<Self> {
        let file = File::from(memfd_create("corelane-bench", MemfdFlags::CLOEXEC)?);
        file.set_len(len as u64)?;
        Ok(Self(file))
    }

    /// The file itself.
    pub fn file(&self) -> &File {
        &self.0
    }

    /// Where other processes find the file, for as long as this value lives.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

/// Opens a [`SharedFile::path`] for reading and writing.
pub fn open(path: &str) -> Result<File> {
    File::options().read(true).write(true).open(path).with_context(|| format!("cannot open {path}"))
}

/// A whole shared file, mapped.
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps the file; each page is faulted in at its first use.
    pub fn lazy(path: &str) -> Result<Self> {
        Ok(Self(MmapOptions::new().map_raw(&open(path)?)?))
    }

    /// Maps the file with all its pages in place.
    pub fn populated(path: &str) -> Result<Self> {
        Ok(Self(MmapOptions::new().populate().map_raw(&open(path)?)?))
    }

    /// The first byte, which starts a page.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// The file as atomic words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, covers this many words and lasts as long as the
        // borrow; no shared file ever shrinks. Any bits make an atomic, and other processes may
        // change one at any time.
        unsafe { slice::from_raw_parts(self.base().cast(), self.0.len() / size_of::<AtomicU64>()) }
    }
}
