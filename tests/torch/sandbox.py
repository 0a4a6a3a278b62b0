"""One test's own /dev/shm, temporary directory and processes."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CORELANE = os.environ["CORELANE_BIN"]
PYTHON = os.environ["TORCH_PYTHON"]
PROGRAMS = Path(__file__).parent / "programs"
SHM = Path("/dev/shm")
START_METHODS = ["fork", "spawn", "forkserver"]
DEADLINE_S = 90
# Longer than the manager's grace time and its wait after the last client, together.
LONG_WHILE_S = 5


def wait_until(condition: Callable[[], object], describe: Callable[[], str]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline, f"timed out: {describe()}"
        time.sleep(0.01)


class Program:
    """A process group that reports in lines of JSON, and waits for lines on its input."""

    def __init__(self, command: list[Any], **options: Any) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(
            command, bufsize=0, start_new_session=True, **(streams | options)
        )
        self.pid = self.process.pid

    def errors(self) -> str:
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def line(self) -> bytes:
        ready, _, _ = select.select([self.process.stdout], [], [], DEADLINE_S)
        assert ready, f"the program is silent\n{self.errors()}"
        return self.process.stdout.readline()

    def report(self) -> Any:
        line = self.line()
        assert line, f"the program has ended\n{self.errors()}"
        return json.loads(line)

    def tell(self, line: str = "") -> None:
        self.process.stdin.write(line.encode() + b"\n")

    def status(self) -> int:
        return self.process.wait(DEADLINE_S)

    def succeeds(self) -> None:
        assert (self.status(), self.errors()) == (0, "")


class Sandbox:
    """Moves the calling thread to a new mount namespace, which marks all that it starts."""

    def __init__(self, temporary: Path) -> None:
        os.unshare(os.CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", SHM], check=True)
        self._namespace = os.readlink("/proc/thread-self/ns/mnt")
        self.temporary = temporary
        self.environment = os.environ | {"TMPDIR": str(temporary), "OMP_NUM_THREADS": "1"}
        for inherited in ["PYTHONPATH", "CORELANE_MANAGER_SOCKET"]:
            self.environment.pop(inherited, None)

    def start(self, *command: Any, **options: Any) -> Program:
        return Program(list(command), env=self.environment, **options)

    def exec(self, *command: Any, file_system: bool = False, **options: Any) -> Program:
        flags = ["--file-system"] if file_system else []
        return self.start(CORELANE, "exec", *flags, "--", *command, **options)

    def run(self, script: str, *arguments: str, file_system: bool = True) -> Program:
        """Starts one of `programs/` under `corelane exec`."""
        return self.exec(PYTHON, PROGRAMS / script, *arguments, file_system=file_system)

    def processes(self) -> dict[int, str]:
        """The argv[0] of each live process that this test has started, directly or not."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns/mnt") == self._namespace:
                    found[int(entry.name)] = (entry / "cmdline").read_text().split("\0")[0]
        found.pop(os.getpid(), None)
        return found

    def managers(self) -> list[int]:
        """Without the launches that only point to a manager."""

        def serves(pid: int) -> bool:
            try:
                return Path(f"/proc/{pid}/comm").read_text() != "manager-pointer\n"
            except OSError:
                return False

        launched = [pid for pid, name in self.processes().items() if name == "torch_shm_manager"]
        return list(filter(serves, launched))

    def segments(self) -> set[str]:
        return {"/" + name for name in os.listdir(SHM) if name.startswith("torch_")}

    def ends_idle(self) -> None:
        # One look can miss a process that forks and exits meanwhile.
        wait_until(
            lambda: not self.processes() and not self.processes(),
            lambda: f"these still run: {self.processes()}",
        )

    def ends_empty(self) -> None:
        self.ends_idle()
        assert [*SHM.iterdir(), *self.temporary.iterdir()] == []

    def signal_all(self, number: int) -> bool:
        """Tells whether there was any process."""
        pids = self.processes()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return bool(pids)

    def close(self) -> None:
        wait_until(lambda: not self.signal_all(signal.SIGKILL), lambda: str(self.processes()))
        subprocess.run(["umount", "--lazy", SHM], check=True)
