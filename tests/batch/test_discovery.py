"""Which files a run finds, skips and reports."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import read_directory_contents, run_cli, write_scan
from PIL import Image

pytestmark = pytest.mark.wine
SCAN_NAMES = ["a.tif", "box/b.tif", "box/c.tif"]


def test_output_mirrors_input_and_invalid_file_fails_alone(source_directory, output_directory):
    unusual_names = ["Köln 1931 [b]=2.TIF", "写真/no extension"]
    if sys.platform == "linux":
        unusual_names.append(os.fsdecode(b"caf\xe9\x1b[31m\n.tif"))
    for name in unusual_names:
        write_scan(source_directory / name)
    for name in ("broken.png", "notes.txt", ".hidden.tif", "._a.tif"):
        (source_directory / name).write_text("words")
    source_contents = read_directory_contents(source_directory)

    process = run_cli("clean", source_directory, output_directory, status=1)

    reported = [line.partition(":")[0] for line in process.stderr.splitlines()]
    assert reported == ["skipped .hidden.tif", "failed broken.png"]
    assert "engine: cpu" in process.stdout and "\x1b" not in process.stdout
    summary = [line.split()[-1] for line in process.stdout.splitlines() if "skipped" in line]
    assert summary == ["3"]
    assert sorted(read_directory_contents(output_directory)) == sorted(SCAN_NAMES + unusual_names)
    assert read_directory_contents(source_directory) == source_contents

    run_cli("verify", output_directory, "--manifest", output_directory.parent / "sums")
    if os.name == "posix" and shutil.which("sha256sum"):
        subprocess.run(
            ["sha256sum", "--quiet", "-c", output_directory.parent / "sums"],
            cwd=output_directory,
            check=True,
        )


def test_possible_images_are_reported_by_name(cli, source_directory, output_directory):
    formats = {"print.tga": "TGA", "print.pdf": "PDF", "no extension": "GIF"}
    for name, format_name in formats.items():
        Image.new("L", (8, 8)).save(source_directory / name, format_name)
    (source_directory / "unknown.fff2").write_bytes(bytes(100))
    (source_directory / "Thumbs.db").write_bytes(bytes(100))

    records = cli.clean(source_directory, output_directory)

    assert set(records) == {*SCAN_NAMES, *formats, "unknown.fff2"}
    for name, format_name in formats.items():
        assert records[name]["status"] == "skipped" and format_name in records[name]["error"]


def test_dangling_links_are_reported_and_cycles_are_not_followed(
    cli, create_symlink, source_directory, output_directory
):
    create_symlink(source_directory / "box2", "unmounted")
    create_symlink(source_directory / "lost.tif", "nowhere.tif")
    create_symlink(source_directory / "box/loop", source_directory)

    records = cli.clean(source_directory, output_directory, status=1)

    assert set(records) == {*SCAN_NAMES, "box2", "lost.tif"}
    assert records["box2"]["error"] == "dangling link to unmounted"
    assert records["lost.tif"]["status"] == "failed"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_named_pipe_is_not_opened(cli, source_directory, output_directory):
    os.mkfifo(source_directory / "pipe.tif")
    assert (
        cli.get_statuses(source_directory, output_directory, "--dry-run")["pipe.tif"] == "skipped"
    )


def test_system_directories_are_ignored(cli, source_directory, output_directory):
    for name in ("$RECYCLE.BIN", "box/@eaDir", "#recycle", "__MACOSX", ".Trash-1000"):
        write_scan(source_directory / name / "deleted.tif")
    assert sorted(cli.clean(source_directory, output_directory, "--dry-run")) == SCAN_NAMES


def test_file_system_without_inode_numbers(cli, source_directory, output_directory, monkeypatch):
    class StatWithoutInode:
        st_ino = 0

        def __init__(self, stat):
            self.stat = stat

        def __getattr__(self, name):
            return getattr(self.stat, name)

    real_stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: StatWithoutInode(real_stat(*a, **k)))
    output_directory.mkdir()
    for options in ([], ["--strength", 0.5]):
        assert cli.get_statuses(source_directory, output_directory, *options) == dict.fromkeys(
            SCAN_NAMES, "cleaned"
        )
    cli.run("clean", source_directory, source_directory, status=2)


def test_output_inside_input_is_not_read_as_input(cli, source_directory):
    for name in ("out", "out", "second"):
        assert sorted(cli.clean(source_directory, source_directory / name)) == SCAN_NAMES


@pytest.mark.parametrize(("name", "options"), [("A.TIF", []), ("a.png", ["--format", "jpeg"])])
def test_name_collisions_are_reported_before_any_work(
    name, options, cli, source_directory, output_directory
):
    if (source_directory / name).exists():
        pytest.skip("the file system is case-insensitive")
    write_scan(source_directory / name)
    assert name in cli.run("clean", source_directory, output_directory, *options, status=2).err
    assert not output_directory.exists()


def test_dry_run_writes_nothing(cli, source_directory, output_directory):
    text = cli.run("clean", source_directory, output_directory, "--dry-run", "--format", "png").out
    assert "would clean box/b.tif -> box/b.png" in text and "space needed: about 73.7 kB" in text
    assert not output_directory.exists()
