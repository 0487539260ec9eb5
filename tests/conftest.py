import os
import sys
from pathlib import Path

import numpy as np
import pytest

from cavity.cli.app import main
from cavity.cli.terminal import COMPILING


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run `cavity` in this process, and return its status, output and errors."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["cavity", *map(str, words)])
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
        with pytest.raises(SystemExit) as stopped:
            main()
        output, errors = capsys.readouterr()
        # Whether a command compiles depends on which tests ran before it.
        return stopped.value.code, output, errors.replace(f"{COMPILING}\n", "")

    return run


@pytest.fixture(scope="session")
def data():
    """The folder of outside files and answers. Tests that need it skip without it, except in CI."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is not there")
    return folder
