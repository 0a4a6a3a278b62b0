"""Rust and PyTorch share a storage in both directions, through either manager."""

import os
from pathlib import Path

import pytest
from sandbox import CORELANE, PROGRAMS, PYTHON, Sandbox

EXAMPLE = Path(CORELANE).parent / "examples/torch_share"
FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').origin, end='')"


def stock_manager(sandbox: Sandbox) -> Path:
    origin = os.fsdecode(sandbox.start(PYTHON, "-c", FIND_TORCH).line())
    return Path(origin).parent / "bin/torch_shm_manager"


@pytest.mark.parametrize("manager", ["corelane", "stock"])
def test_each_side_changes_the_others_storage_in_place(sandbox: Sandbox, manager: str) -> None:
    executable = CORELANE if manager == "corelane" else stock_manager(sandbox)
    program = sandbox.start(EXAMPLE, executable, PYTHON, PROGRAMS / "rust_peer.py")
    program.succeeds()
    assert program.process.stdout.read().decode().splitlines() == [
        "torch doubled ours: [2.0, 4.0, 6.0, 8.0]",
        "torch sent: [10.0, 20.0, 30.0, 40.0]",
        "references left: 1 and 1",
    ]
    assert not sandbox.segments()
    sandbox.ends_empty()
