import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from restorer.cli.main import app

RELEASED_MTIME = 1_700_000_000


@pytest.fixture(scope="session")
def release_directory():
    return Path(__file__).parent / "release-0.1.0"


@pytest.fixture
def released_scans(release_directory, tmp_path):
    """A copy of the scans, with the modification time that the released journals record."""
    directory = shutil.copytree(release_directory / "scans", tmp_path / "scans")
    for path in directory.rglob("*.*"):
        os.utime(path, (RELEASED_MTIME, RELEASED_MTIME))
    return directory


@pytest.fixture
def invoke_cli():
    """A function that runs a command in this process, and returns its standard output."""

    def invoke(*arguments, exit_code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stdout

    return invoke
