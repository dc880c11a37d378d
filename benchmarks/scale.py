"""Time and peak memory on inputs of many kinds, sizes and counts.

python benchmarks/scale.py ratios|formats|memory|planning|pairs ...
"""

import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import common
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from restorer import Restorer
from restorer.batch.journal import FileRecord
from restorer.batch.messages import FileResult, JobFinished
from restorer.batch.planner import Plan, Request
from restorer.batch.publishing import create_result_row
from restorer.batch.scheduler import Listener, open_run
from restorer.imaging.filters import blur
from restorer.results import PageResult
from restorer.settings import Settings
from restorer.utils.filesystem import compute_sha256

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples/scans"


def report_command(title, megapixels, *arguments, environment=None):
    """Print the time, memory and rate of a `restorer` command. Return its seconds."""
    seconds, megabytes = common.time_command(*arguments, environment=environment)
    rate = f"{megapixels / seconds:6.2f} MP/s" if megapixels else ""
    print(f"{title:44} {seconds:6.2f} s {megabytes:5.0f} MB  {rate}", flush=True)
    return seconds


def report_clean(title, megapixels, source_path, *options, environment=None):
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["clean", source_path, directory, *options]
        return report_command(title, megapixels, *arguments, environment=environment)


def write_copies(source_path, directory, count):
    data = source_path.read_bytes()
    for index in range(count):
        path = directory / f"{index // 1000}/{index}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return directory


def measure_ratios(directory):
    """The first run, and the cost of color, repair and small files against large gray scans."""
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache")}
    report_clean("first run on examples/scans", 0, EXAMPLE_DIRECTORY, environment=environment)
    environment["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
    report_clean("the same with no bytecode", 0, EXAMPLE_DIRECTORY, environment=environment)

    planes = [common.build_scan(4000, 6000, seed) for seed in range(3)]
    gray_path, *_ = [
        common.write_image(directory / f"large/{i}.tif", each) for i, each in enumerate(planes)
    ]
    color_path = common.write_image(directory / "color.tif", np.dstack(planes))
    gray_seconds = report_clean("24 MP gray", 24, gray_path)
    color_seconds = report_clean("24 MP RGB with chroma noise", 24, color_path)
    repair_seconds = report_clean("24 MP gray with --repair", 24, gray_path, "--repair")
    large_seconds = report_clean("3 x 24 MP gray, fast", 72, gray_path.parent, "--model", "fast")

    count = int(os.environ.get("FILE_COUNT", 10_000))
    small_path = common.write_image(directory / "small.tif", common.build_scan(274, 365))
    source_directory = write_copies(small_path, directory / "small", count)
    arguments = ["clean", source_directory, directory / "out", "--model", "fast"]
    small_seconds = report_command(f"{count} x 0.1 MP gray, fast", count / 10, *arguments)
    report_command("verify them", 0, "verify", directory / "out")
    report_command("review them", 0, "review", directory / "out")
    report_command("report them", 0, "report", directory / "out", "--csv", directory / "out.csv")
    print(f"RGB over gray: {color_seconds / gray_seconds:.2f}x the time")
    print(f"--repair over plain: {repair_seconds / gray_seconds:.2f}x the time")
    print(
        f"small files over large: {count / 10 / small_seconds * large_seconds / 72:.0%} of the rate"
    )


def measure_formats(directory):
    """Other formats and shapes, the other commands, and the Python API."""
    gray, rng = common.build_scan(3000, 4000), np.random.default_rng(0)
    (directory / "gray.png").write_bytes(imagecodecs.png_encode(gray, level=1))
    (directory / "gray.jp2").write_bytes(imagecodecs.jpeg2k_encode(gray, reversible=True))
    Image.fromarray((gray >> 8).astype(np.uint8)).save(directory / "gray.jpg", quality=95)
    common.write_image(directory / "gray.tif", gray)
    common.write_image(directory / "lzw.tif", gray, compression="lzw", predictor=True)
    common.write_image(directory / "neutral.tif", np.dstack([gray] * 3))
    common.write_image(
        directory / "pages.tif",
        gray.reshape(3, 1000, 4, 1000).swapaxes(1, 2).reshape(12, 1000, 1000),
    )
    common.write_image(directory / "strip.tif", common.build_scan(120, 100_000))
    sheet = common.quantize_image(0.9 + common.generate_noise(gray.shape, 1, 0, rng))
    for index, (top, left) in enumerate(itertools.product((100, 1550), (100, 2050))):
        noise = common.generate_noise((1350, 1850), 4 * (index + 1), 0.7, rng)
        scene = 0.8 * common.build_scene(1350, 1850)
        sheet[top : top + 1350, left : left + 1850] = common.quantize_image(scene + noise)
    common.write_image(directory / "sheet.tif", sheet)
    dust = blur((rng.random(gray.shape) < 1e-4).astype(np.float32), 1.5) * 10
    infrared = common.quantize_image(0.8 + common.generate_noise(gray.shape, 1, 0, rng))
    planes = [gray, *(common.build_scan(3000, 4000, seed) for seed in (1, 2)), infrared]
    rgbi = (np.dstack(planes) * (1 - dust.clip(0, 1))[..., None]).astype(np.uint16)
    common.write_image(directory / "rgbi.tif", rgbi, photometric="rgb", extrasamples=[0])
    report_command("--help", 0, "--help")
    report_clean("64 x 64 pixels", 0, common.write_image(directory / "tiny.tif", gray[:64, :64]))
    for title, name in [
        ("TIFF", "gray.tif"),
        ("LZW TIFF", "lzw.tif"),
        ("PNG", "gray.png"),
        ("JPEG", "gray.jpg"),
        ("JPEG 2000", "gray.jp2"),
        ("neutral RGB TIFF", "neutral.tif"),
        ("RGBI TIFF", "rgbi.tif"),
        ("sheet of four prints", "sheet.tif"),
        ("TIFF in 12 pages", "pages.tif"),
        ("TIFF of 100,000 x 120", "strip.tif"),
    ]:
        report_clean(f"12 MP {title}", 12, directory / name)
    report_clean("12 MP RGBI TIFF with --repair", 12, directory / "rgbi.tif", "--repair")
    report_command("inspect 12 MP", 0, "inspect", directory / "gray.tif")
    preview_options = ["--out", directory / "preview.png"]
    report_command("preview 12 MP", 0, "preview", directory / "gray.tif", *preview_options)
    restorer = Restorer()
    for array in (gray[:256, :256], gray[:1000, :1000], gray):
        restorer.clean_array(array)  # compiles the network
        start_time = time.perf_counter()
        restorer.clean_array(array)
        print(f"clean_array, {array.size / 1e6:.2g} MP: {time.perf_counter() - start_time:.3f} s")


def measure_memory(directory):
    """TIFFs of one uncompressed strip, 16,000 pixels wide."""
    band, path = common.build_scan(2000, 16000), directory / "scan.tif"
    for band_count in (1, 10):
        pixels = tifffile.memmap(path, shape=(band_count * 2000, 16000), dtype="u2")
        pixels.reshape(band_count, 2000, -1)[:] = band
        del pixels
        report_clean(f"{32 * band_count} MP", 32 * band_count, path)


def measure_planning(directory):
    """A dry run and a no-op rerun. The journal is filled directly, without cleaning anything."""
    scan_path = common.write_image(directory / "scan.tif", common.build_scan(32, 32))
    sha256 = compute_sha256(scan_path)
    pages = [PageResult(height=32, width=32, noise=Restorer().inspect(scan_path))]
    for count in (10_000, 100_000):
        source_directory = write_copies(scan_path, directory / f"scans{count}", count)
        output_directory = directory / f"out{count}"
        arguments = ["clean", source_directory, output_directory]
        report_command(f"{count} files, --dry-run", 0, *arguments, "--dry-run")
        plan = Plan(
            Request(source=source_directory, output_directory=output_directory, settings=Settings())
        )
        plan.discover_files()
        with open_run(plan, Listener()) as journal:
            plan.select_jobs(journal, print, print)
            write_copies(scan_path, output_directory, count)
            for job in plan.jobs:
                stat = (output_directory / job.target).stat()
                journal.record_file(
                    job.target, FileRecord(stat.st_size, stat.st_mtime_ns, sha256, None)
                )
                file_result = FileResult(
                    source=job.source.name,
                    status="cleaned",
                    output=job.target,
                    source_sha256=sha256,
                    output_sha256=sha256,
                    pages=pages,
                )
                journal.record_result(job.target, create_result_row(job, JobFinished(file_result)))
            journal.commit()
        report_command(f"{count} files, no-op rerun", 0, *arguments)


def measure_pairs(directory):
    """The start-up of `finetune` on 50 pairs of 100 MP, and `evaluate` on one of them."""
    reference = common.quantize_image(np.roll(common.build_scene(8500, 11800), (3, 5), (0, 1)))
    for name, pixels in (("noisy", common.build_scan(8500, 11800)), ("clean", reference)):
        path = common.write_image(directory / f"{name}/0.tif", pixels)
        for index in range(1, 50):
            path.with_stem(str(index)).hardlink_to(path)
    options = ["--noisy", directory / "noisy", "--clean", directory / "clean"]
    options += ["--out", directory / "tuned.safetensors", "--minutes", 0.1]
    report_command("finetune for 6 s on 50 pairs of 100 MP", 0, "finetune", *options)
    options = ["--noisy", directory / "noisy/0.tif", "--clean", directory / "clean/0.tif"]
    report_command("evaluate one such pair", 100, "evaluate", *options, "--align")


BENCHMARKS = {
    "ratios": measure_ratios,
    "formats": measure_formats,
    "memory": measure_memory,
    "planning": measure_planning,
    "pairs": measure_pairs,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[name](Path(temporary_directory))
