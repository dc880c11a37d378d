"""The journal's locks, damage to it, and failures while results are published."""

import errno
import json
import os
import shutil
import sqlite3

import pytest
from helpers import read_directory_contents

import restorer.batch.database
import restorer.batch.locks
from restorer import Restorer
from restorer.batch.database import get_journal_path, hold_lock
from restorer.batch.journal import open_journal
from restorer.errors import ExitCode

pytestmark = pytest.mark.wine
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 3],
    "zeroed": lambda data: bytes(len(data)),
    "invalid_utf8": lambda data: data.replace(b'"status"', b'"stat\xffs"'),
    "null_byte": lambda data: data.replace(b'"status"', b'"stat\0s"'),
    "wrong_key": lambda data: data.replace(b'"status"', b'"statas"'),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_journal_is_reported_and_overwrite_replaces_it(
    corruption, cli, source_directory, output_directory
):
    cli.clean(source_directory, output_directory)
    expected, path = read_directory_contents(output_directory), get_journal_path(output_directory)
    path.write_bytes(damaged_data := CORRUPTIONS[corruption](path.read_bytes()))

    for arguments in (
        ["verify", output_directory],
        ["clean", source_directory, output_directory],
        ["clean", source_directory, output_directory, "--dry-run"],
    ):
        message = cli.run(*arguments, status=2).err
        assert "is damaged" in message and "--overwrite" in message
    assert path.read_bytes() == damaged_data

    cli.clean(source_directory, output_directory, "--overwrite")
    cli.run("verify", output_directory)
    assert read_directory_contents(output_directory) == expected
    assert [each.read_bytes() for each in path.parent.glob("*damaged*")] == [damaged_data]


def test_empty_journal_without_results_is_initialized(cli, source_directory, output_directory):
    get_journal_path(output_directory).parent.mkdir(parents=True)
    get_journal_path(output_directory).touch()
    cli.clean(source_directory, output_directory)


def test_newer_journal_is_refused(cli, source_directory, output_directory):
    with hold_lock(output_directory, "run"), open_journal(output_directory, "run") as journal:
        journal.connection.execute("PRAGMA user_version = 99")
    assert (
        "upgrade restorer"
        in cli.run("clean", source_directory, output_directory, "--overwrite", status=2).err
    )


def test_second_run_is_refused_while_readers_proceed(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    expected = read_directory_contents(output_directory)
    with hold_lock(output_directory, "run"), open_journal(output_directory, "run"):
        (staged_path := output_directory / ".restorer/drafts/one").parent.mkdir()
        staged_path.touch()
        assert (
            "another run"
            in cli.run("clean", source_directory, output_directory, "--strength", 0.5, status=4).err
        )
        cli.run("verify", output_directory)
    assert staged_path.exists() and read_directory_contents(output_directory) == expected


def test_drive_without_locks_is_not_reported_as_busy(
    cli, source_directory, output_directory, monkeypatch
):
    def fail_to_lock(path, timeout_seconds):
        error = sqlite3.OperationalError("database is locked")
        error.sqlite_errorname = "SQLITE_BUSY"  # SQLite's translation of ENOLCK
        raise error

    for module in (restorer.batch.database, restorer.batch.locks):
        monkeypatch.setattr(module, "acquire_lock", fail_to_lock)
    assert (
        "does not support file locks"
        in cli.run("clean", source_directory, output_directory, status=2).err
    )


def test_earlier_result_is_recognized_after_kill_before_rename(
    cli, source_directory, output_directory
):
    cli.clean(source_directory, output_directory)
    shutil.copy2(
        output_directory / "a.tif", earlier_path := output_directory.parent / "earlier.tif"
    )
    cli.clean(source_directory, output_directory, "--strength", 0.5)
    expected = read_directory_contents(output_directory)
    earlier_path.replace(output_directory / "a.tif")
    assert "a.tif: outdated" in cli.run("verify", output_directory, status=1).out
    assert (
        cli.get_statuses(source_directory, output_directory, "--strength", 0.5)["a.tif"]
        == "cleaned"
    )
    assert read_directory_contents(output_directory) == expected


def test_result_that_cannot_be_replaced_stays_valid(
    cli, source_directory, output_directory, monkeypatch
):
    cli.clean(source_directory, output_directory)
    real_replace = os.replace

    def replace_unless_open(source, target):
        if os.path.basename(target) == "a.tif":
            raise PermissionError(errno.EACCES, "Access is denied")
        real_replace(source, target)

    with (output_directory / "a.tif").open("rb"), monkeypatch.context() as patch:
        if os.name != "nt":  # only Windows refuses to replace an open file
            patch.setattr(os, "replace", replace_unless_open)
        record = cli.clean(source_directory, output_directory, "--strength", 0.5, status=1)["a.tif"]
    assert ("open in another program" if os.name == "nt" else "denied") in record["error"]
    cli.run("verify", output_directory)
    assert cli.get_statuses(source_directory, output_directory)["a.tif"] == "current"


def test_json_output_has_no_nan(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    with open_journal(output_directory, "review") as journal:  # format 1 could store NaN
        result = journal.get_results(["a.tif"])["a.tif"]
        result.file_result.pages[0].removed = float("nan")
        journal.record_result("a.tif", result)
        journal.commit()
    line = cli.run("clean", source_directory, output_directory, "--json").out.splitlines()[0]
    assert json.loads(line, parse_constant=pytest.fail)["pages"][0]["removed"] is None


@pytest.mark.parametrize("options", [[], ["--verbose"]])
def test_internal_error_is_named_and_verbose_shows_traceback(
    options, cli, source_directory, output_directory, monkeypatch
):
    monkeypatch.setattr(Restorer, "restore_scan", lambda *arguments, **keywords: 1 / 0)
    message = cli.run(
        "clean", source_directory, output_directory, *options, status=ExitCode.FILE_FAILED
    ).err
    assert message.count("internal error in restorer") == 3
    assert ("Traceback" in message) == bool(options)
