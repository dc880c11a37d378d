"""The command under unusual standard streams, arguments and home directories."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import (
    COMMAND,
    get_cache_variables,
    read_directory_contents,
    requires_posix,
    requires_windows,
    run_cli,
    start_cli,
    write_scan,
)


@pytest.mark.parametrize("options", [pytest.param([], marks=pytest.mark.wine), ["--json"]])
def test_clean_completes_after_its_reader_exits(options, scans, output_directory):
    with start_cli(
        "clean", scans, output_directory, "--model", "fast", *options, stderr=subprocess.STDOUT
    ) as child:
        child.stdout.close()
    assert child.returncode == 0
    assert read_directory_contents(output_directory).keys() == read_directory_contents(scans).keys()


@requires_posix
def test_clean_completes_with_closed_standard_descriptors(scans, output_directory):
    command = [*COMMAND, "clean", scans, output_directory, "--model", "fast"]
    subprocess.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command], check=True)
    assert read_directory_contents(output_directory).keys() == read_directory_contents(scans).keys()


@requires_posix
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_output_lost_to_a_full_disk_is_reported_after_the_work(scans, output_directory):
    with (
        open("/dev/full", "wb") as full_device,
        start_cli(
            "clean", scans, output_directory, "--model", "fast", "--json", stdout=full_device
        ) as child,
    ):
        error_output = child.stderr.read()
    assert child.returncode == 5 and "full" in error_output
    assert read_directory_contents(output_directory).keys() == read_directory_contents(scans).keys()


@pytest.mark.wine
def test_redirected_output_is_utf8_in_any_locale(tmp_path, output_directory):
    write_scan(tmp_path / "scans/Köln 写真.tif")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_cli("clean", tmp_path / "scans", output_directory, "--dry-run", env=environment)
    assert "Köln 写真.tif" in process.stdout


@pytest.mark.wine
@pytest.mark.parametrize("name", ["Box [1]", "~/%BOX% $BOX"])
def test_arguments_are_literal_names(name, tmp_path):
    write_scan(tmp_path / name / "expected.tif")
    write_scan(tmp_path / "Box 1/other.tif")
    environment = os.environ | {"BOX": "Box 1"}
    output = run_cli("clean", name, "out", "--dry-run", cwd=tmp_path, env=environment).stdout
    assert "expected.tif" in output and "other.tif" not in output


@pytest.mark.wine
@requires_windows
def test_wildcards_are_expanded_on_windows(tmp_path):
    for name in ("Box [1]/a.tif", "Box [1]/b.tif", "Box [1]/c.tiff", "Box 1/d.tif"):
        write_scan(tmp_path / name)
    lines = run_cli("inspect", "Box [1]/*.tif", "--json", cwd=tmp_path).stdout.splitlines()
    assert len(lines) == 2 and "a.tif" in lines[0] and "b.tif" in lines[1]


def test_doctor_works_without_a_writable_cache(tmp_path):
    (regular_file := tmp_path / "home").touch()  # not even root can create a directory under it
    environment = os.environ | get_cache_variables(regular_file / "cache")
    output = run_cli("doctor", env=environment).stdout
    assert "works: cpu" in output and "not writable" in output
