"""Gives each test a sandbox."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("sandbox")

from sandbox import Sandbox  # noqa: E402


@pytest.fixture
def sandbox() -> Iterator[Sandbox]:
    # pytest's own folders have paths too long for a socket.
    with tempfile.TemporaryDirectory() as temporary:
        sandbox = Sandbox(Path(temporary))
        yield sandbox
        sandbox.close()
