"""Unchanged programs share tensors under every start method, exit, and leave nothing."""

import os
import time
from pathlib import Path

import pytest
from sandbox import CORELANE, LONG_WHILE_S, PROGRAMS, PYTHON, START_METHODS, Sandbox


def assert_one_manager_and_it_is_corelane(sandbox: Sandbox) -> None:
    executables = [Path(f"/proc/{pid}/exe").resolve() for pid in sandbox.managers()]
    assert executables == [Path(CORELANE).resolve()]


@pytest.mark.parametrize("method", START_METHODS)
def test_a_data_loader_runs_on_one_manager(sandbox: Sandbox, method: str) -> None:
    program = sandbox.run("loader.py", method)
    assert program.report() == ["file_system"]
    assert sandbox.segments()
    program.tell()
    assert program.report() == "done"
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("method", START_METHODS)
def test_queues_share_storages_both_ways(sandbox: Sandbox, method: str) -> None:
    program = sandbox.run("round_trip.py", method)
    assert program.report() == "file_system"
    assert_one_manager_and_it_is_corelane(sandbox)
    program.tell()
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("choice", [[], ["file_system"]], ids=["default", "file_system"])
def test_a_program_keeps_its_own_strategy(sandbox: Sandbox, choice: list[str]) -> None:
    program = sandbox.run("round_trip.py", "spawn", *choice, file_system=False)
    assert [program.report()] == (choice or ["file_descriptor"])
    assert_one_manager_and_it_is_corelane(sandbox)
    program.tell()
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("method", START_METHODS)
def test_a_tensor_is_readable_long_after_its_sender_exited(sandbox: Sandbox, method: str) -> None:
    program = sandbox.run("late_reader.py", method)
    assert program.report() == 0
    time.sleep(LONG_WHILE_S)
    program.tell()
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_program_exits_promptly_when_workers_launch_managers(
    sandbox: Sandbox, method: str
) -> None:
    """A manager that kept a worker's pipes would delay its end, and then hang the program's."""
    unset = ["env", "-u", "CORELANE_MANAGER_SOCKET"]
    program = sandbox.exec(*unset, PYTHON, PROGRAMS / "loader.py", method, file_system=True)
    program.report()
    managers = sandbox.managers()
    assert len(managers) == 3
    for pid in managers:
        held = [os.readlink(descriptor) for descriptor in Path(f"/proc/{pid}/fd").iterdir()]
        assert not [target for target in held if target.startswith("pipe:")]
    program.tell()
    assert program.report() == "done"
    program.succeeds()
    sandbox.ends_empty()


@pytest.mark.parametrize("name", ["long" * 40, "missing", "a:b"], ids=["long", "missing", "colon"])
def test_an_awkward_tmpdir_works(sandbox: Sandbox, name: str) -> None:
    temporary = sandbox.temporary / name
    if name != "missing":
        temporary.mkdir()
    sandbox.environment["TMPDIR"] = str(temporary)
    script = 'echo "\\"$PYTHONPATH\\""; exec "$@"'
    program = sandbox.exec(
        "sh", "-c", script, "sh", PYTHON, PROGRAMS / "holder.py", file_system=True
    )
    folder, socket = Path(program.report()), Path(program.report())
    assert folder.is_dir() and socket.is_socket()
    program.tell()
    program.succeeds()
    sandbox.ends_idle()
    assert not folder.exists() and not socket.parent.exists()
    if name != "missing":
        temporary.rmdir()
    sandbox.ends_empty()
