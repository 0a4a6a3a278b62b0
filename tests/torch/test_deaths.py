"""Shared memory comes back whoever is killed, and nothing that is still needed goes."""

import os
import signal
import time
from pathlib import Path

import pytest
from sandbox import CORELANE, SHM, START_METHODS, Sandbox, wait_until


@pytest.mark.parametrize("method", START_METHODS)
def test_a_killed_workers_private_tensor_returns_during_the_run(
    sandbox: Sandbox, method: str
) -> None:
    program = sandbox.run("doomed_worker.py", method)
    worker, private, shared, unread = program.report()
    assert {private, shared, unread} <= sandbox.segments()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: private not in sandbox.segments(), lambda: f"{private} remains")
    assert {shared, unread} <= sandbox.segments()
    program.tell()
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_killed_parent_leaves_nothing_once_its_workers_notice(
    sandbox: Sandbox, method: str
) -> None:
    program = sandbox.run("loader.py", method)
    program.report()
    assert sandbox.segments()
    os.kill(program.pid, signal.SIGKILL)
    assert program.status() == -signal.SIGKILL
    sandbox.ends_empty()


@pytest.mark.parametrize(
    ("method", "file_system"), [*((method, True) for method in START_METHODS), ("spawn", False)]
)
def test_a_killed_process_group_leaves_nothing(
    sandbox: Sandbox, method: str, file_system: bool
) -> None:
    program = sandbox.run("loader.py", method, file_system=file_system)
    program.report()
    os.killpg(program.pid, signal.SIGKILL)
    assert program.status() == -signal.SIGKILL
    sandbox.ends_empty()


def test_sigterm_to_every_process_leaves_nothing(sandbox: Sandbox) -> None:
    """So a service manager or a batch scheduler stops a job."""
    program = sandbox.run("loader.py", "fork")
    program.report()
    sandbox.signal_all(signal.SIGTERM)
    assert program.status() != 0
    sandbox.ends_empty()


def test_a_kill_in_the_middle_of_an_allocation_leaves_nothing(sandbox: Sandbox) -> None:
    """Under `file_descriptor` a segment has a name for a moment, of which no manager hears."""
    program = sandbox.run("allocator.py", file_system=False)
    child = program.report()

    def is_stopped() -> bool:
        return "(stopped)" in Path(f"/proc/{child}/status").read_text()

    def stop_with_a_named_segment() -> bool:
        os.kill(child, signal.SIGCONT)
        time.sleep(0.005)
        os.kill(child, signal.SIGSTOP)
        wait_until(is_stopped, lambda: "the child runs on")
        return bool(sandbox.segments())

    wait_until(stop_with_a_named_segment, lambda: "no segment had a name")
    # Other jobs' files. The second has a handle out, and a pid from another PID namespace.
    foreign = {SHM / "torch_1_2_3": bytes(128), SHM / f"torch_{child}_2_3": b"\1" * 128}
    for path, content in foreign.items():
        path.write_bytes(content)
    os.killpg(program.pid, signal.SIGKILL)
    sandbox.ends_idle()
    assert set(SHM.iterdir()) == set(foreign)


def test_clean_removes_what_a_killed_manager_left(sandbox: Sandbox) -> None:
    program = sandbox.run("holder.py")
    program.report()
    for pid in [*sandbox.managers(), program.pid]:
        os.kill(pid, signal.SIGKILL)
    sandbox.ends_idle()
    assert sandbox.segments()
    assert sandbox.start(CORELANE, "clean", "--older-than", "1ms").status() == 0
    sandbox.ends_empty()
