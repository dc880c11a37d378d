"""Time `restorer review --serve` in Chromium: one 100 MP TIFF, and a journal of 100,000 scans.

usage: python benchmarks/review.py WORK_DIRECTORY [none|lzw|deflate|list ...]
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from common import build_scan, time_command, write_image
from selenium import webdriver

SIZE = 10_000
SCAN_COUNT = 100_000
IS_IDLE = "canvas.ariaBusy === 'false' && loading.hidden && document.body.ariaBusy !== 'true'"


@contextmanager
def open_review(output_directory):
    """Yield a function that times one step in the page and prints the server's peak memory."""
    options = webdriver.ChromeOptions()
    for flag in (
        "headless=new",
        "disable-gpu",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=1920,1080",
    ):
        options.add_argument(f"--{flag}")
    command = [sys.executable, "-m", "restorer", "review", output_directory, "--serve"]
    with (
        webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver,
        psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        url = server.stdout.readline().split()[-1]
        driver.set_script_timeout(600)
        driver.command_executor.client_config.timeout = 600

        def measure_cpu_seconds():
            browser = psutil.Process(driver.service.process.pid).children(recursive=True)
            groups = ([server], browser)
            return np.array([sum(sum(each.cpu_times()[:2]) for each in group) for group in groups])

        def time_step(title, keys=None, condition=IS_IDLE):
            """Without `keys`, load the page. With "", keep waiting."""
            start, cpu_start = time.perf_counter(), measure_cpu_seconds()
            if keys is None:
                driver.get(url)
            elif keys:
                webdriver.ActionChains(driver).send_keys(keys).perform()
            driver.execute_async_script(
                f"const poll = () => ({condition}) ? arguments[0]() : setTimeout(poll, 5); poll()"
            )
            seconds, cpu = time.perf_counter() - start, measure_cpu_seconds() - cpu_start
            assert driver.execute_script("return problem.hidden") or "list" in str(output_directory)
            status = Path(f"/proc/{server.pid}/status").read_text()
            peak_megabytes = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
            print(f"  [peak {peak_megabytes:.0f} MB]", end="")
            print(
                f"  {title}: {seconds:.2f} s (CPU: server {cpu[0]:.2f}, browser {cpu[1]:.2f})",
                flush=True,
            )

        try:
            yield time_step
        finally:
            server.kill()


def time_large_scan(directory, compression):
    if not (directory / "out").exists():
        planes = [build_scan(SIZE // 10, SIZE, seed) for seed in range(3)]
        pixels = np.tile(np.dstack(planes), (10, 1, 1))
        write_image(directory / "scans/large.tif", pixels, compression=compression)
        del pixels
        time_command("clean", directory / "scans", directory / "out", "--strength", 0)
    with closing(sqlite3.connect(directory / "out/.restorer/journal.sqlite")) as connection:
        connection.executescript("DELETE FROM reviews")
    print(f"100 MP, 16-bit RGB, compression {compression}")
    with open_review(directory / "out") as time_step:
        time_step("first image", condition="document.getElementById('left-label').textContent")
        time_step("then sharp, before and after", "")
        time_step("what was removed", "d")
        time_step("100%", "d1")
        time_step("overview again", "0")
        time_step("100% again", "1")
        time_step("first preview of an edit", "w")
        time_step("next preview", "w")


def time_long_list(directory):
    if not (directory / "out").exists():
        write_image(directory / "scans/a.tif", build_scan(200, 300))
        time_command("clean", directory / "scans", directory / "out")
        with closing(sqlite3.connect(directory / "out/.restorer/journal.sqlite")) as connection:
            _, *fields = connection.execute("SELECT * FROM results").fetchone()
            record, rng = json.loads(fields[5]), np.random.default_rng(0)
            for index in range(1, SCAN_COUNT):
                record["source"] = record["output"] = name = f"box {index // 500}/{index:06}.tif"
                record["pages"][0]["risk"] = rng.random() / 1000
                row = (name.encode(), *fields[:5], json.dumps(record), *fields[6:])
                connection.execute(f"INSERT INTO results VALUES (?{',?' * len(fields)})", row)
            connection.commit()
    print(f"{SCAN_COUNT:,} scans")
    with open_review(directory / "out") as time_step:
        time_step("list and first scan")
        time_step("accept", "a")
        time_step("first filter key", "/7")
        time_step("next filter key", "7")
    print(
        "  offline report: {:.1f} s, {:.0f} MB".format(*time_command("review", directory / "out"))
    )


if __name__ == "__main__":
    for case in sys.argv[2:] or ["none", "lzw", "list"]:
        if case == "list":
            time_long_list(Path(sys.argv[1], case))
        else:
            time_large_scan(Path(sys.argv[1], case), None if case == "none" else case)
