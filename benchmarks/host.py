"""The host's side of a GPU run, against a plain copy with both checksums and fsync.

python benchmarks/host.py

The device does nothing: it receives a copy of each tile, as pinned memory would, and returns it.
Reading, the noise estimate, tiling, stitching, encoding, the checksums and fsync are all real.
The time that Python takes to launch kernels is not included.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import common

from restorer import Restorer
from restorer.batch.worker_launch import WORKER_ENVIRONMENT
from restorer.engines import selection
from restorer.engines.base import Device, Engine
from restorer.engines.cuda import CudaEngine
from restorer.pipeline import tile_processors
from restorer.utils.filesystem import compute_sha256, flush_to_disk

HEIGHT, WIDTH, SCAN_COUNT, REPEAT_COUNT = 4000, 6000, 12, 3


class NullDevice(Device):
    def upload(self, array):
        return array.copy()


class NullEngine(Engine):
    name = description = "null"
    device = NullDevice()
    stream_count, tile_size = CudaEngine.stream_count, CudaEngine.tile_size

    def create_runners(self, model, shape):
        return []


def copy_file(source_path, output_path):
    compute_sha256(source_path)
    shutil.copyfile(source_path, output_path)
    flush_to_disk(output_path)
    compute_sha256(output_path)


def measure_rate(process_file, source_paths, thread_count):
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadPoolExecutor(thread_count) as pool,
    ):
        output_paths = [Path(directory, f"{index}.tif") for index in range(len(source_paths))]
        start_time = time.perf_counter()
        list(pool.map(process_file, source_paths, output_paths))
        return len(source_paths) * HEIGHT * WIDTH / 1e6 / (time.perf_counter() - start_time)


@mock.patch.object(selection, "_create_engine", lambda *_: NullEngine())
@mock.patch.object(tile_processors.DenoiserProcessor, "compute_residuals", lambda *_: [])
@mock.patch.object(tile_processors, "add_residuals", lambda pixels, *_: pixels)
def main():
    restorer = Restorer()

    def clean_file(source_path, output_path):
        restorer.clean_file(source_path, output_path)  # includes the source's checksum, and fsync
        compute_sha256(output_path)

    with tempfile.TemporaryDirectory() as directory:
        source_paths = [
            common.write_image(
                Path(directory, f"{seed}.tif"), common.build_scan(HEIGHT, WIDTH, seed)
            )
            for seed in range(2)
        ] * (SCAN_COUNT // 2)
        thread_count = restorer.pipeline.thread_count + 2  # as a worker has
        rates = [
            [measure_rate(each, source_paths, thread_count) for each in (copy_file, clean_file)]
            for _ in range(REPEAT_COUNT)
        ]
    copy_rate, host_rate = map(statistics.median, zip(*rates, strict=True))
    print(f"plain copy with both checksums and fsync: {copy_rate:.0f} MP/s")
    print(f"host around a null device: {host_rate:.0f} MP/s, {host_rate / copy_rate:.0%} of that")


if __name__ == "__main__":
    if WORKER_ENVIRONMENT.keys() <= os.environ.keys():
        main()
    else:  # these variables are read when a process starts
        subprocess.run([sys.executable, __file__], env=os.environ | WORKER_ENVIRONMENT, check=True)
