"""Joins a Python process to its `corelane exec` job, then gives way to the user's `sitecustomize`.

Every Python process of the job runs this at start-up, from the job's folder, so it loads little
and has to work on Python 3.7. `folder.rs` describes the files beside it.
"""

from __future__ import annotations

import _socket
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)


def record_pid() -> None:
    """Lets the keeper tell this process's files in /dev/shm from those of other jobs."""
    try:
        pids = os.open(os.path.join(FOLDER, "pids"), os.O_WRONLY | os.O_APPEND)
        try:
            os.write(pids, b"%d\n" % os.getpid())
        finally:
            os.close(pids)
    except OSError:
        pass  # The program matters more than the sweep after it.


def hold_manager() -> None:
    """Keeps the manager up while this process lives, even if it inherited no connection."""
    try:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.setblocking(False)
            connection.connect(os.environ["CORELANE_MANAGER_SOCKET"])
            # With no object that owns it, the number is never closed after the program reused it.
            connection.detach()
        finally:
            connection.close()
    except (KeyError, OSError):
        pass  # Torch launches another manager if it needs one.


def adapt_torch(torch: ModuleType) -> None:
    """Has torch launch corelane in place of its own manager, and selects the strategy."""
    try:
        import ctypes

        # `libshm_init(const char*)`. The search covers the libraries that the extension links.
        set_manager = ctypes.CDLL(torch._C.__file__)["_Z11libshm_initPKc"]
        set_manager.restype = None
        set_manager(os.fsencode(os.readlink(os.path.join(FOLDER, "manager"))))
    except (AttributeError, ImportError, OSError) as error:
        print(f"corelane: cannot replace the manager of this torch: {error}", file=sys.stderr)
    if os.path.exists(os.path.join(FOLDER, "file-system")):
        __import__("torch.multiprocessing")
        torch.multiprocessing.set_sharing_strategy("file_system")


def adapt_multiprocessing(process: ModuleType) -> None:
    """Puts semaphores and sockets where the keeper finds them if their owners are killed."""
    settings = getattr(process.current_process(), "_config", {})
    settings["semprefix"] = "/" + os.path.basename(FOLDER)
    settings["tempdir"] = os.path.join(FOLDER, "mp")


def adapt_temp_dir(util: ModuleType) -> None:
    """Leaves a process that has changed its user, and so lost the folder, to make its own."""
    get_temp_dir = util.get_temp_dir

    def get_usable_temp_dir() -> Any:
        settings = getattr(util.process.current_process(), "_config", {})
        ours = os.path.join(FOLDER, "mp")
        if settings.get("tempdir") == ours and not os.access(ours, os.W_OK, effective_ids=True):
            del settings["tempdir"]
        return get_temp_dir()

    vars(util)["get_temp_dir"] = get_usable_temp_dir


class AdaptingLoader:
    """Stands in for a module's loader until the module runs, and adapts the module afterwards."""

    def __init__(self, spec: ModuleSpec, adapt: Callable[[ModuleType], None]) -> None:
        self._loader: Any = spec.loader
        self._spec = spec
        self._adapt = adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._adapt(module)


class AdaptingFinder:
    """Has the other finders find a module, and gives it an `AdaptingLoader`."""

    def __init__(self, adapters: dict[str, Callable[[ModuleType], None]]) -> None:
        self._adapters = adapters
        # Another finder of this kind would otherwise ask this one again, without end.
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._adapters or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = AdaptingLoader(spec, self._adapters[name])
        return spec  # type: ignore[no-any-return]


def join_job() -> None:
    hold_manager()
    record_pid()
    os.register_at_fork(after_in_child=record_pid)
    adapters: dict[str, Callable[[ModuleType], None]] = {
        "multiprocessing.process": adapt_multiprocessing,
        "multiprocessing.util": adapt_temp_dir,
        "torch": adapt_torch,
    }
    sys.meta_path.insert(0, AdaptingFinder(adapters))
    for name, adapt in adapters.items():
        if name in sys.modules:  # A .pth file has imported it.
            adapt(sys.modules[name])


def give_way() -> None:
    """Repeats the import without this file. `site` expects the error if there is no other."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


join_job()
give_way()
