"""Output directories of release 0.1.0 (journal format 1) stay current, verify and review."""

import json
import os
import shutil

import pytest
import tifffile
from helpers import read_directory_contents


@pytest.fixture(params=["builtin", "finetuned"])
def released_run(request, release_directory, tmp_path):
    """A copy of a released output directory, and the options of `clean` that wrote it."""
    options = {
        "builtin": ["--repair", "--save-masks"],
        "finetuned": [
            *("--model", release_directory / "finetuned.safetensors", "--strength", 0.8),
            *("--format", "tiff", "--compression", "lzw", "--exact"),
        ],
    }
    source = release_directory / f"output-{request.param}"
    return shutil.copytree(source, tmp_path / "output"), options[request.param]


def parse_statuses(stdout):
    return {row["source"]: row["status"] for row in map(json.loads, stdout.splitlines())}


def test_released_results_stay_current(released_run, released_scans, invoke_cli):
    output_directory, options = released_run
    (released_scans / "empty.tif").unlink()
    expected = read_directory_contents(output_directory)
    for _ in ("migration", "migrated journal"):
        stdout = invoke_cli("clean", released_scans, output_directory, *options, "--json")
        assert parse_statuses(stdout) == {"a.tif": "current", "box/b.png": "current"}
        assert "0 of" not in invoke_cli("verify", output_directory)
    assert read_directory_contents(output_directory) == expected


def test_released_result_is_outdated_by_another_setting(released_run, released_scans, invoke_cli):
    output_directory, options = released_run
    (released_scans / "empty.tif").unlink()
    arguments = (*options, "--strength", 0.5, "--dry-run", "--json")
    stdout = invoke_cli("clean", released_scans, output_directory, *arguments)
    assert parse_statuses(stdout) == {"a.tif": "planned", "box/b.png": "planned"}


def test_retouched_released_result_is_preserved(released_run, released_scans, invoke_cli):
    output_directory, options = released_run
    (released_scans / "empty.tif").unlink()
    path = output_directory / "a.tif"
    tifffile.imwrite(path, tifffile.imread(path) // 2)
    stdout = invoke_cli("clean", released_scans, output_directory, *options, "--json")
    assert parse_statuses(stdout) == {"a.tif": "kept", "box/b.png": "current"}
    assert "a.tif" in invoke_cli("verify", output_directory, exit_code=1)


def test_released_records_are_reported_in_full(
    release_directory, released_scans, tmp_path, invoke_cli
):
    output_directory = shutil.copytree(release_directory / "output-builtin", tmp_path / "output")
    (released_scans / "empty.tif").unlink()
    arguments = ("--repair", "--save-masks", "--json")
    stdout = invoke_cli("clean", released_scans, output_directory, *arguments)
    actual = {row["source"]: row for row in map(json.loads, stdout.splitlines())}
    released = (release_directory / "json/clean.jsonl").read_text("utf-8").splitlines()
    for expected in map(json.loads, released[1:]):
        assert_contains(actual[expected["source"]], expected | {"status": "current"})


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def test_verify_reads_released_journal_without_changing_it(released_run, tmp_path, invoke_cli):
    output_directory, _ = released_run
    journal_path = output_directory / ".restorer/journal.sqlite"
    expected = journal_path.read_bytes()
    invoke_cli("verify", output_directory, "--manifest", tmp_path / "sums.txt")
    lines = (tmp_path / "sums.txt").read_text("utf-8").splitlines()
    assert {line.split("  ")[1] for line in lines} == set(read_directory_contents(output_directory))
    assert journal_path.read_bytes() == expected


def test_review_lists_released_results_and_failures(released_run, invoke_cli):
    output_directory, _ = released_run
    stdout = invoke_cli("review", output_directory)
    assert os.path.join(".restorer", "review", "index.html") in stdout
    report = (output_directory / ".restorer/review/index.html").read_text("utf-8")
    assert all(name in report for name in ("a.tif", "box/b.png", "empty.tif"))
