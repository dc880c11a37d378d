"""A small cleaned archive, an in-process client of its server, and a real browser."""

import os
import re
import shutil
import sqlite3
import unicodedata
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from helpers import IS_WINDOWS, add_noise, quantize_image, run_clean, start_cli, wait_until

from restorer.review.server import create_app

# The specks are given by a mask, so that no test depends on what the repairer detects.
CLEAN_OPTIONS = ("--model", "fast", "--masks")


@dataclass
class Archive:
    scans: Path
    output_directory: Path

    # (x, y, radius), largest first. Only the first two lie in one crop of 512 pixels.
    specks = ((150, 100, 4), (220, 170, 3), (700, 300, 2))
    markup_name = (
        "&lt;b&gt; $x.tif" if IS_WINDOWS else "<img src=x onerror=alert(1)><!--<script>.tif"
    )
    long_name = unicodedata.normalize("NFD", f"{'glass plates ' * 6}of 1912/Zürich.tif")

    def clean(self, *options, status=1):
        records = run_clean(
            self.scans,
            self.output_directory,
            *CLEAN_OPTIONS,
            self.scans.with_name("masks"),
            *options,
            status=status,
        )
        return {name: record["status"] for name, record in records.items()}


def write_scans(directory):
    def create_pixels(height, width, level):
        gradient = np.linspace(0.5, 0.8, width, dtype=np.float32) * np.ones((height, 1), np.float32)
        return add_noise(gradient, level=level)

    dusty = create_pixels(360, 800, 5)
    mask = np.zeros(dusty.shape, np.uint8)
    for x, y, radius in Archive.specks:
        cv2.circle(dusty, (x, y), radius, 0.05, -1)
        cv2.circle(mask, (x, y), radius + 1, 255, -1)
    directory.with_name("masks").mkdir()
    cv2.imwrite(str(directory.with_name("masks") / "dusty.png"), mask)
    images = {
        "dusty.tif": dusty,
        Archive.markup_name: create_pixels(96, 128, 12),
        Archive.long_name: create_pixels(96, 128, 3),
    }
    for name, pixels in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(directory / name, quantize_image(pixels))
    with tifffile.TiffWriter(directory / "pages.tif") as writer:
        writer.write(quantize_image(create_pixels(96, 128, 4)), metadata=None)
        rotated = [(274, "H", 1, 6, False)]  # Orientation: shown rotated clockwise
        writer.write(quantize_image(create_pixels(80, 160, 4)), metadata=None, extratags=rotated)
    (directory / "bad.tif").write_text("not an image")


@pytest.fixture(scope="session")
def cleaned_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    write_scans(directory / "scans")
    Archive(directory / "scans", directory / "out").clean()
    return directory


@pytest.fixture
def archive(cleaned_directory, tmp_path):
    """A private copy of the cleaned archive, whose journal names the copied sources."""
    directory = shutil.copytree(cleaned_directory, tmp_path / "a")
    with closing(sqlite3.connect(directory / "out/.restorer/journal.sqlite")) as connection:
        connection.execute(
            "UPDATE results SET source = CAST(replace(source, ?, ?) AS BLOB)",
            [str(cleaned_directory), str(directory)],
        )
        connection.commit()
    return Archive(directory / "scans", directory / "out")


class Client:
    """Calls the application in this process, as the page does."""

    def __init__(self, output_directory):
        self.http = create_app(output_directory, "127.0.0.1:8000", "token").test_client()

    def request(self, path, method="GET", status=200, **options):
        response = self.http.open(f"http://127.0.0.1:8000/token/{path}", method=method, **options)
        assert response.status_code == status, response.text
        return response

    def get_rows(self):
        return {row["name"]: row for row in self.request("scans").json["scans"]}

    def get_scan(self, name):
        return self.request(f"scans/{self.get_rows()[name]['id']}").json

    def save_review(self, scan, status=200, **changes):
        body = scan["review"] | {"version": scan["version"]} | changes
        return self.request(f"scans/{scan['id']}/review", "PUT", status, json=body).json

    def get_tile(self, scan, tile="after/0/0/0", position=0):
        response = self.request(f"scans/{scan['id']}/pages/{position}/tiles/{tile}")
        return cv2.imdecode(np.frombuffer(response.data, np.uint8), cv2.IMREAD_UNCHANGED)


@pytest.fixture
def create_client():
    return Client


@pytest.fixture
def client(archive):
    return Client(archive.output_directory)


@pytest.fixture
def start_server():
    """Return a function that starts `restorer review --serve`, and returns (process, URL)."""
    processes = []

    def start(output_directory):
        processes.append(process := start_cli("review", output_directory, "--serve"))
        match = re.search(r"http://\S+", process.stdout.readline())
        assert match, process.stderr.read()
        return process, match[0]

    yield start
    for process in processes:
        process.kill()
        assert "Traceback" not in process.communicate()[1]


class ReviewPage:
    """The page in Chromium."""

    def __init__(self, driver):
        self.driver = driver

    def resize(self, width, height, zoom=1):
        metrics = {"width": width // zoom, "height": height // zoom, "deviceScaleFactor": zoom}
        self.driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", metrics | {"mobile": False}
        )

    def open(self, url):
        self.driver.get(url)
        wait_until(lambda: self.get_text("progress-text"))
        self.wait_until_idle()

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_text(self, element_id):
        return self.evaluate(f"document.getElementById('{element_id}').textContent")

    def get_listed_names(self):
        return self.evaluate("[...document.querySelectorAll('[role=option]')].map(e => e.title)")

    def wait_for_text(self, element_id, expected):
        self.wait_for(
            f"document.getElementById('{element_id}').textContent.includes(arguments[0])", expected
        )

    def wait_for(self, expression, *arguments):
        """Poll in the page, where that is cheap, until the expression is true."""
        self.driver.execute_async_script(
            f"const poll = () => ({expression}) ? arguments[arguments.length - 1]()"
            " : setTimeout(poll, 10); poll()",
            *arguments,
        )

    def wait_until_idle(self):
        self.wait_for(
            "canvas.ariaBusy === 'false' && loading.hidden && document.body.ariaBusy !== 'true'"
        )

    def create_actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)

    def press(self, *keys, modifier=None):
        """Type `keys`. An upper-case word is a key name, such as "ENTER"."""
        from selenium.webdriver import Keys

        actions = self.create_actions()
        if modifier:
            actions.key_down(getattr(Keys, modifier))
        actions.send_keys(*(getattr(Keys, key, key) for key in keys))
        if modifier:
            actions.key_up(getattr(Keys, modifier))
        actions.perform()
        self.wait_until_idle()

    def get_canvas_level(self, x_fraction, y_fraction=0.5, offset=(0, 0)):
        """The mean gray level of the 4 x 4 canvas pixels at a position."""
        x = f"canvas.width * {x_fraction} - 2 + {offset[0]}"
        y = f"canvas.height * {y_fraction} - 2 + {offset[1]}"
        data = self.evaluate(f"[...canvas.getContext('2d').getImageData({x}, {y}, 4, 4).data]")
        return np.mean(data[1::4])


@pytest.fixture(scope="session")
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver_path := shutil.which("chromedriver")):
        pytest.skip("requires Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in (
        "headless=new",
        "disable-gpu",
        "disable-background-networking",
        "disable-dev-shm-usage",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # its sandbox refuses to start as root
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        driver.set_script_timeout(90)
        yield driver


@pytest.fixture
def page(chromium):
    page = ReviewPage(chromium)
    page.resize(1366, 700)
    yield page
    chromium.get("about:blank")
    assert [entry for entry in chromium.get_log("browser") if entry["source"] != "network"] == []
