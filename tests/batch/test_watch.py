"""`clean --watch`, and its poller."""

import json
import os
import queue
import threading
import time

import pytest
import tifffile
from helpers import (
    load_test_image,
    quantize_image,
    requires_windows,
    start_cli,
    wait_until,
    write_scan,
)

from restorer.batch import directory_poller, watch
from restorer.batch.directory_poller import DirectoryPoller
from restorer.cli.progress import RunDisplay

pytestmark = pytest.mark.wine


@pytest.fixture
def poller(source_directory, monkeypatch):
    """A poller that has reported the existing files. OUT is inside the source directory."""
    monkeypatch.setattr(directory_poller, "SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(directory_poller, "_SWEEP_DUTY_CYCLE", 0.5)
    for name in ("output/a.tif", "@eaDir/a.tif", ".hidden.tif"):
        write_scan(source_directory / name)
    poller, names = DirectoryPoller(source_directory, source_directory / "output"), set()
    wait_until(lambda: names.update(poller.poll()) or not poller.has_unsettled_files())
    assert names == {"a.tif", "box/b.tif", "box/c.tif"}
    return poller


def test_poller_finds_changes_that_leave_directory_mtime(poller, source_directory):
    directory = source_directory / "box"
    stat = directory.stat()
    write_scan(directory / "b.tif", size=(50, 50))
    assert wait_until(poller.poll) == {"box/b.tif"}
    write_scan(directory / "new/d.tif")
    os.utime(directory, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert wait_until(poller.poll) == {"box/new/d.tif"}


def test_poller_holds_scan_while_its_infrared_file_grows(poller, source_directory):
    write_scan(source_directory / "d.tif")
    for size in range(1, 20):
        (source_directory / "d_IR.tif").write_bytes(bytes(size))
        assert poller.poll() == set()
        time.sleep(0.01)
    assert wait_until(poller.poll) == {"d.tif", "d_IR.tif"}


@requires_windows
def test_poller_holds_file_that_is_open_for_writing(poller, source_directory):
    with (source_directory / "d.tif").open("wb"):
        for _ in range(20):
            assert poller.poll() == set()
            time.sleep(0.01)
    assert wait_until(poller.poll) == {"d.tif"}


def test_watch_retries_paused_scan_and_reloads_rules(
    cli, source_directory, output_directory, monkeypatch
):
    monkeypatch.setattr(directory_poller, "SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(directory_poller, "_SWEEP_DUTY_CYCLE", 0.5)
    monkeypatch.setattr(watch, "POLL_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(watch, "RETRY_DELAY_SECONDS", 0.3)
    data, paused_path = (source_directory / "a.tif").read_bytes(), source_directory / "d.tif"
    other_image = quantize_image(load_test_image("coins")[:96, :128])

    def act(display):
        """Each `yield` waits until the watcher has finished a batch."""
        while display.counts["cleaned"] < 3:
            yield
        paused_path.write_bytes(data[: len(data) // 2])
        yield
        assert not (output_directory / "d.tif").exists()
        paused_path.write_bytes(data)
        yield
        assert display.counts == {"cleaned": 4}
        # The scanner's counter restarts: a name is deleted, and then used for another scan.
        (source_directory / "a.tif").unlink()
        write_scan(source_directory / "e.tif")
        yield
        tifffile.imwrite(source_directory / "a.tif", other_image)
        yield
        yield
        assert display.counts == {"cleaned": 5, "failed": 1}
        (source_directory / "a.tif").unlink()
        (output_directory / "restorer.toml").write_text('[[rule]]\nmatch = "b.tif"\nstrength = 0.5')
        while display.counts["cleaned"] < 6:
            yield
        raise KeyboardInterrupt

    scripts = {}
    monkeypatch.setattr(
        RunDisplay, "on_idle", lambda self: next(scripts.setdefault(self, act(self)))
    )
    output = cli.run("clean", source_directory, output_directory, "--watch", "--json", status=130)

    records = [json.loads(line) for line in output.out.splitlines()]
    assert "the result of another scan" in records[5]["error"]
    assert (records[-1]["source"], records[-1]["settings"]) == ("box/b.tif", {"strength": 0.5})


def test_watch_starts_on_empty_directory_and_allows_readers(cli, output_directory, tmp_path):
    (source_directory := tmp_path / "incoming").mkdir()
    lines = queue.SimpleQueue()
    with start_cli(
        "clean", source_directory, output_directory, "--watch", "--model", "fast"
    ) as process:
        try:
            threading.Thread(target=lambda: [*map(lines.put, process.stdout)], daemon=True).start()
            assert lines.get(timeout=120).startswith("engine:")
            write_scan(source_directory / "box/a.tif")
            assert lines.get(timeout=120).startswith("cleaned box/a.tif")
            assert "1 of 1" in cli.run("verify", output_directory).out
            cli.run("clean", source_directory, output_directory, status=4)
        finally:
            process.kill()
