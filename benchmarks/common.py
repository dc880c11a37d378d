"""Shared by the benchmarks: simulated scans, and timing the command."""

import itertools
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

import cv2
import numpy as np
import psutil
import skimage.data
import tifffile

from restorer.errors import ExitCode


def read_image(path):
    pixels = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH)
    return pixels / np.float32(np.iinfo(pixels.dtype).max)


def quantize_image(values):
    return np.rint(values.clip(0, 1) * 65535).astype(np.uint16)


def compute_psnr(result, reference):
    """Capped at 60 dB, so that one exact image cannot lift a mean."""
    return float(-10 * np.log10(max(np.square(result.clip(0, 1) - reference).mean(), 1e-6)))


def generate_noise(shape, sigma, grain_size, rng):
    noise = rng.standard_normal(shape, np.float32)
    noise = cv2.GaussianBlur(noise, (0, 0), grain_size) if grain_size else noise
    return noise * (sigma / 255 / noise.std())


@cache
def build_mosaic():
    """A square of public-domain photographs, enlarged as a scanner would see a negative."""
    images = [
        getattr(skimage.data, name)()[:300, :400]
        for name in ("camera", "astronaut", "coffee", "chelsea")
    ]
    a, b, c, d = (np.atleast_3d(image).mean(-1, dtype=np.float32) / 255 for image in images)
    return cv2.resize(
        np.block([[a, b], [c, d]]), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC
    ).clip(0, 1)


def build_scene(height, width):
    return np.pad(
        build_mosaic()[:height, :width],
        [
            (0, max(size - mosaic_size, 0))
            for size, mosaic_size in zip((height, width), build_mosaic().shape, strict=True)
        ],
        "symmetric",
    )


def build_scan(height, width, seed=0):
    return quantize_image(
        build_scene(height, width)
        + generate_noise((height, width), 9, 0.7, np.random.default_rng(seed))
    )


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


def time_command(*arguments, environment=None):
    """Return the seconds that `restorer` takes, and the peak MB of its processes together."""
    command = [sys.executable, "-m", "restorer", *map(str, arguments)]
    environment = dict(environment or os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile its imports
    start_time, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        for sample_index in itertools.count():
            if process.poll() is not None:
                break
            with suppress(psutil.Error):
                if sample_index % 25 == 0:  # listing children reads all of /proc
                    processes = [process, *process.children()]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in processes))
            time.sleep(0.02)
    assert process.returncode in (ExitCode.SUCCESS, ExitCode.NO_IMPROVEMENT), arguments
    return time.perf_counter() - start_time, peak_bytes / 1e6
