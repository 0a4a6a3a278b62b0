//! Times how long a segment outlives its only holder, from just before `SIGKILL`.
//!
//! The end is inotify's `IN_DELETE_SELF`, which comes only when the file has no name, no mapping
//! and no descriptor left. corelane's manager has another client meanwhile, as in a job that goes
//! on. The stock manager frees nothing in such a job, so there the holder is the whole job.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FallocateFlags, fallocate, inotify};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::Job;
use super::server::{Contestant, Programs, Server, Session};
use super::wire::{self, Client};
use crate::child::wait_readable;
use crate::clock::now_ns;
use crate::scratch::SHARED_MEMORY;
use crate::shared_file::Mapping;
use crate::tournament::{Entrant, Round, Tournament};
use crate::turn::{self, PATIENCE};
use crate::{Role, usage};

/// The contest's name.
pub const CONTEST: &str = "last holder killed until memory is back";
/// torch's header, which starts with the reference count, and a storage of 1 MiB.
const SEGMENT_BYTES: u64 = 64 + (1 << 20);

/// Holds the contest. The stock manager has one turn, since that takes seconds.
pub fn measure(tournament: &mut Tournament, programs: &Programs) -> Result<()> {
    let suffix = programs.scratch.torch_suffix();
    let session = Session::open(programs.launch_without_grace()?)?;
    let entrant = Entrant::new(Contestant::Corelane.name(), |turn| {
        Round::repeat(turn.measured, || kill_holder(&session.server, suffix))
    });
    tournament.hold(CONTEST, vec![entrant])?;
    if programs.stock.is_some() {
        let delay_ns = kill_holder(&programs.launch(Contestant::Stock)?, suffix)?;
        let round = Round { latencies: vec![(delay_ns, 1)], ..Round::default() };
        tournament.enter(CONTEST, Contestant::Stock.name(), vec![round]);
    }
    Ok(())
}

fn kill_holder(server: &Server, suffix: &str) -> Result<u64> {
    let job = Holder { socket: server.socket.clone(), suffix: suffix.to_owned() };
    let mut team = turn::start_team([Role::Manager(Job::Holder(job))])?;
    let holder = team[0].process();
    let path = format!("{SHARED_MEMORY}{}", segment_name(holder.id(), suffix));
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watch, &path, inotify::WatchFlags::DELETE_SELF)
        .with_context(|| format!("cannot watch {path}, which a live process holds"))?;
    usage::await_sleep(holder.id())?;

    let start_ns = now_ns();
    holder.signal(Signal::KILL)?;
    wait_readable(&mut [PollFd::new(&watch, PollFlags::IN)], PATIENCE)
        .with_context(|| format!("{path} was not removed"))?;
    let delay_ns = now_ns() - start_ns;
    ensure!(!fs::exists(&path)?, "{path} is still there");
    Ok(delay_ns)
}

fn segment_name(pid: u32, suffix: &str) -> String {
    format!("/torch_{pid}{suffix}")
}

/// A process that makes a segment in torch's way, and holds it until it is killed.
#[derive(Serialize, Deserialize)]
pub struct Holder {
    socket: String,
    suffix: String,
}

impl Holder {
    /// The process's whole life.
    pub fn run(self) -> Result<()> {
        let name = segment_name(process::id(), &self.suffix);
        let mut client = Client::connect(&self.socket)?;
        client.exchange(&[wire::register(&name)])?;
        let path = format!("{SHARED_MEMORY}{name}");
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        fallocate(&file, FallocateFlags::empty(), 0, SEGMENT_BYTES)?;
        let _mapping = Mapping::populated(&path)?;
        file.write_all_at(&1_i32.to_ne_bytes(), 0)?;
        drop(file);
        turn::serve(|_| Ok(()))
    }
}
