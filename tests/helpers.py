"""Images, files and commands that the tests share."""

import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile

from restorer.formats.io import open_scan

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "restorer"]
IS_WINDOWS = sys.platform == "win32"
requires_posix = pytest.mark.skipif(IS_WINDOWS, reason="requires a POSIX system")
requires_windows = pytest.mark.skipif(not IS_WINDOWS, reason="requires Windows")


def get_cache_variables(directory):
    """Environment variables that move the user's cache to `directory`."""
    return dict.fromkeys(["XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"], os.fspath(directory))


@cache
def load_test_image(name="camera"):
    pixels = getattr(skimage.data, name)() / np.float32(255)
    return pixels.mean(-1) if pixels.ndim == 3 else pixels


def generate_noise(shape, level=10, size=0.7, seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape, np.float32)
    if size:
        noise = cv2.GaussianBlur(noise, (0, 0), size).reshape(shape)
    return noise * np.float32(level / 255 / (noise.std() or 1))


def add_noise(clean, **options):
    return clean + generate_noise(clean.shape, **options)


def add_dust(image):
    opacity, rng = np.zeros(image.shape[:2], np.float32), np.random.default_rng(0)
    for center in rng.integers(10, 290, (25, 2)):
        cv2.ellipse(opacity, (center.astype(float), rng.uniform(3, 8, 2), 30), 0.9, -1)
    cv2.line(opacity, (20, 0), (70, 295), 0.8, 2)
    opacity = cv2.GaussianBlur(opacity, (0, 0), 0.6).reshape(
        *opacity.shape, *[1] * (image.ndim - 2)
    )
    return image + (1 - image) * opacity


def quantize_image(values, dtype=np.uint16):
    return np.rint(values.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


def compute_psnr(result, reference):
    if result.dtype.kind == "u":
        result = result / np.iinfo(result.dtype).max
    return -10 * np.log10(np.mean(np.square(result - reference)) + 1e-12)


def write_scan(path, seed=0, size=(96, 128)):
    clean = np.resize(load_test_image()[100:, 150 : 150 + size[1]], size)
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, quantize_image(add_noise(clean, seed=seed)))
    return path


def read_pixels(path):
    with open_scan(Path(path)) as scan:
        return scan.main_page.read(0, scan.main_page.height)


def read_directory_contents(directory):
    """Return the bytes of every file in `directory`, except those of the state directory."""
    files = (
        path for path in directory.rglob("*") if path.is_file() and ".restorer" not in path.parts
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def run_cli(*arguments, status=0, **options):
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        **options,
    )
    assert process.returncode == status, process.stdout + process.stderr
    assert "Traceback" not in process.stderr
    return process


def run_clean(*arguments, status=0):
    """Return each source's JSON record from a run of `restorer clean`."""
    lines = run_cli("clean", *arguments, "--json", status=status).stdout.splitlines()
    return {record["source"]: record for record in map(json.loads, lines)}


def get_statuses(*arguments, status=0):
    return {name: record["status"] for name, record in run_clean(*arguments, status=status).items()}


def start_cli(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], encoding="utf-8", **pipes | options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timeout: the condition stayed false for 120 s"
        time.sleep(0.005)
    return result
