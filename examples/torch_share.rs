//! Rust and PyTorch each make a storage, and the other changes it in place:
//!
//! ```sh
//! cargo run --example torch_share -- corelane python tests/torch/programs/rust_peer.py
//! ```
//!
//! The first argument is the manager to launch, which may be torch's `bin/torch_shm_manager` too.
//! The rest is the peer, with which handles are exchanged as lines of `SIZE NAME SOCKET`.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{cast, cast_slice};
use corelane::manager::{Client, Handle, Segment};

type Values = [f32; 4];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [manager, program, arguments @ ..] = &arguments[..] else {
        bail!("usage: torch_share MANAGER PEER...");
    };
    let client = Client::launch(manager)?;
    let mut peer = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program:?}"))?;
    let mut to_peer = peer.stdin.take().expect("it is piped");
    let mut from_peer = BufReader::new(peer.stdout.take().expect("it is piped")).lines();

    let mut ours = client.create(size_of::<Values>())?;
    ours.write_at(0, cast_slice(&[1.0_f32, 2.0, 3.0, 4.0]));
    let Handle { socket, name, size } = ours.share();
    writeln!(to_peer, "{size} {name} {}", socket.display())?;

    // The peer answers once it has doubled our values.
    let line = from_peer.next().context("the peer sent no handle")??;
    println!("torch doubled ours: {:?}", values(&ours));
    let [size, name, socket] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        bail!("{line:?} is not a handle");
    };
    let handle = Handle { socket: socket.into(), name: name.into(), size: size.parse()? };
    let mut theirs = client.open(handle)?;
    println!("torch sent: {:?}", values(&theirs));
    theirs.write_at(0, cast_slice(&values(&theirs).map(|value| -value)));

    drop(to_peer);
    ensure!(peer.wait()?.success(), "the peer failed");
    println!("references left: {} and {}", ours.references(), theirs.references());
    Ok(())
}

fn values(segment: &Segment) -> Values {
    let mut bytes = [0_u8; size_of::<Values>()];
    segment.read_at(0, &mut bytes);
    cast(bytes)
}
