"""The start-up hook leaves Python as the user has set it up."""

from pathlib import Path

import pytest
from sandbox import CORELANE, PYTHON, Sandbox

DESCRIBE = """
import json, sys
own = getattr(sys.modules.get("sitecustomize"), "__file__", None)
print(json.dumps([sys.path, own, "torch" in sys.modules, "multiprocessing" in sys.modules]))
"""


@pytest.mark.parametrize("path", [None, "", ":", "{}", "{}/other:{}:"])
def test_the_search_path_and_the_users_sitecustomize_are_unchanged(
    sandbox: Sandbox, tmp_path: Path, path: str | None
) -> None:
    (tmp_path / "sitecustomize.py").touch()
    if path is not None:
        sandbox.environment["PYTHONPATH"] = path.replace("{}", str(tmp_path))
    plain, hooked = sandbox.start(PYTHON, "-c", DESCRIBE), sandbox.exec(PYTHON, "-c", DESCRIBE)
    assert hooked.report() == plain.report()
    hooked.succeeds()


def test_a_fault_in_the_users_sitecustomize_is_reported(sandbox: Sandbox, tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    sandbox.environment["PYTHONPATH"] = str(tmp_path)
    program = sandbox.exec(PYTHON, "-c", "")
    assert program.status() == 0 and "no_such_module" in program.errors()


def test_the_users_sitecustomize_may_probe_and_import_torch(
    sandbox: Sandbox, tmp_path: Path
) -> None:
    (tmp_path / "sitecustomize.py").write_text("""
import importlib.util
assert importlib.util.find_spec("torch").loader.is_package("torch")
import torch
print(f'"{type(torch.__spec__.loader).__name__}"')
""")
    sandbox.environment["PYTHONPATH"] = str(tmp_path)
    program = sandbox.run("holder.py")
    assert program.report() == "SourceFileLoader"
    program.report()
    [manager] = sandbox.managers()
    assert Path(f"/proc/{manager}/exe").samefile(CORELANE)
    program.tell()
    program.succeeds()


def test_a_torch_whose_manager_cannot_be_replaced_gets_a_warning(
    sandbox: Sandbox, tmp_path: Path
) -> None:
    (tmp_path / "torch.py").touch()
    program = sandbox.exec(PYTHON, "-c", "import torch", cwd=tmp_path)
    assert program.status() == 0
    assert program.errors().startswith("corelane: cannot replace the manager of this torch")
