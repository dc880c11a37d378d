"""Runs the command line in the test's own process, which avoids starting a worker for each run."""

import json
import sys
from contextlib import nullcontext
from functools import cache
from queue import SimpleQueue

import pytest
from helpers import write_scan

import restorer.batch.scheduler
import restorer.batch.worker
import restorer.cli.commands.clean
from restorer import Restorer
from restorer.cli.main import main

create_cached_restorer = cache(Restorer)


def create_restorer(**settings):
    is_builtin = settings["model"] in ("standard", "fast")  # a test may rewrite a model file
    return (create_cached_restorer if is_builtin else Restorer)(**settings)


class InlineExecutor:
    """The real worker, called synchronously."""

    def __init__(self, config, first_process):
        self.events = SimpleQueue()
        self.worker = restorer.batch.worker.Worker(config, 0)
        self.events.put(self.worker.started_event)

    def submit(self, job):
        self.events.put(self.worker.clean(job, self.events.put))
        return True

    def close(self):
        pass


class CommandLine:
    def __init__(self, monkeypatch, capsys):
        self.monkeypatch, self.capsys = monkeypatch, capsys

    def run(self, *arguments, status=0):
        """Return the captured output, which has the attributes `out` and `err`."""
        self.monkeypatch.setattr(sys, "argv", ["restorer", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = self.capsys.readouterr()
        assert (exit_info.value.code or 0) == status, output.out + output.err
        return output

    def clean(self, *arguments, status=0):
        """Return the JSON record of each source."""
        lines = self.run("clean", *arguments, "--json", status=status).out.splitlines()
        return {record["source"]: record for record in map(json.loads, lines)}

    def get_statuses(self, *arguments, status=0):
        records = self.clean(*arguments, status=status)
        return {name: record["status"] for name, record in records.items()}


@pytest.fixture
def cli(monkeypatch, capsys):
    monkeypatch.setattr(restorer.cli.commands.clean, "prespawn_worker", lambda _: nullcontext())
    monkeypatch.setattr(restorer.batch.scheduler, "LocalExecutor", InlineExecutor)
    monkeypatch.setattr(restorer.batch.worker, "Restorer", create_restorer)
    return CommandLine(monkeypatch, capsys)


@pytest.fixture
def create_symlink():
    def create(path, target):
        try:
            path.symlink_to(target)
        except OSError as error:
            pytest.skip(f"this account cannot create symbolic links: {error}")
        if not path.is_symlink():
            pytest.skip("this system has no symbolic links")

    return create


@pytest.fixture
def source_directory(tmp_path):
    for seed, name in enumerate(["a.tif", "box/b.tif", "box/c.tif"]):
        write_scan(tmp_path / "scans" / name, seed)
    return tmp_path / "scans"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"
