"""The command from disk to disk, against the baselines' bare networks in the same run.

python benchmarks/speed.py [--data DATA] [--plot FILE] [--engine NAME] [--scans COUNT]

DATA holds peers/ffdnet_gray.npz and peers/dncnn_blind.npz; without it, baselines are left out.
Each round times every method once, so that a change in the machine's load affects them alike, and
the rates are the medians of the rounds. PSNR is measured on a crop of the timed scan, with each
baseline's sigma tuned on the reference.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import baselines
import common
import numpy as np

from restorer import Restorer
from restorer.engines.example_inputs import create_example_inputs
from restorer.imaging.tiling import compute_padded_tile_size

HEIGHT, WIDTH, UNIQUE_SCAN_COUNT = 4000, 6000, 3
SCORED_CROP = np.s_[400:784, 600:984]


class Measurement(NamedTuple):
    name: str
    rate: float  # MP/s
    psnr: float | None


def measure_rate(function, megapixels, repeat_count=1):
    """Return the median MP/s of `function`, after one warm-up call."""
    durations = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return megapixels / statistics.median(durations[1:])


def measure_network(model_name, engine_name):
    """Return the MP/s of the network on full tiles in device memory, halos counted as pixels."""
    pipeline = Restorer(model_name, engine=engine_name).pipeline
    engine, card = pipeline.engine, pipeline.model.card
    size = compute_padded_tile_size(engine.tile_size, card.halo, card.alignment)
    inputs = list(map(engine.device.upload, create_example_inputs(card, (1, 1, size, size))))
    runners = engine.create_runners(pipeline.model, (1, size, size))
    tile_count = 3 if engine_name == "cpu" else 50

    def run_tiles(runner):
        for _ in range(tile_count):
            (output,) = runner(*inputs)
        engine.device.download(output[..., 0, 0])  # waits for the device

    with ThreadPoolExecutor(len(runners)) as pool:
        megapixels = size**2 * tile_count * len(runners) / 1e6
        return measure_rate(lambda: list(pool.map(run_tiles, runners)), megapixels)


def iter_baselines(data_directory, noisy, reference):
    """Yield a function for each baseline, which returns one Measurement."""

    def measure(name, denoise, size, psnr, repeat_count):
        denoise_tile = partial(denoise, noisy[:size, :size].copy(), 15)
        return Measurement(name, measure_rate(denoise_tile, size**2 / 1e6, repeat_count), psnr)

    for name, denoise, size, sigmas, repeat_count in [
        ("FFDNet", baselines.load_ffdnet(data_directory), 512, range(10, 36, 4), 9),
        ("DnCNN", baselines.load_dncnn(data_directory), 384, [0], 1),
        ("DRUNet, random weights", baselines.build_drunet(), 256, [], 1),
        ("non-local means", baselines.denoise_non_local_means, 512, range(5, 15), 3),
    ]:
        scores = [
            common.compute_psnr(denoise(noisy[SCORED_CROP].copy(), sigma), reference)
            for sigma in sigmas
        ]
        yield partial(measure, name, denoise, size, max(scores, default=None), repeat_count)


def measure_command(model_name, source_directory, reference, options):
    output_directory = source_directory.with_name("out")
    shutil.rmtree(output_directory, ignore_errors=True)
    settings = ["--model", model_name, "--engine", options.engine]
    seconds, _ = common.time_command("clean", source_directory, output_directory, *settings)
    rate = options.scans * HEIGHT * WIDTH / 1e6 / seconds
    result = common.read_image(output_directory / "0.tif")[SCORED_CROP]
    return Measurement(f"restorer {model_name}", rate, common.compute_psnr(result, reference))


def write_scans(directory, count):
    for index in range(count):
        path = directory / f"{index}.tif"
        if index < UNIQUE_SCAN_COUNT:
            common.write_image(path, common.build_scan(HEIGHT, WIDTH, seed=index))
        else:
            path.hardlink_to(directory / f"{index % UNIQUE_SCAN_COUNT}.tif")
    os.sync()


def plot_measurements(measurements, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, rate, psnr in measurements:
        if psnr:
            axes.scatter(rate, psnr, color="tab:red" if "restorer" in name else "gray")
            y_offset = -15 if name in ("restorer fast", "non-local means") else 7
            axes.annotate(
                name, (rate, psnr), (0, y_offset), textcoords="offset points", ha="center"
            )
    axes.set(xscale="log", xlabel="MP/s", ylabel="PSNR (dB) on simulated film grain")
    axes.margins(0.15)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scans", type=int, default=UNIQUE_SCAN_COUNT)
    parser.add_argument("--models", nargs="+", default=["standard", "fast"])
    options = parser.parse_args()
    reference, methods = common.build_scene(HEIGHT, WIDTH)[SCORED_CROP], []
    with tempfile.TemporaryDirectory() as directory:
        write_scans(source_directory := Path(directory, "scans"), options.scans)
        noisy = common.read_image(source_directory / "0.tif")
        for model_name in options.models:
            network_rate = measure_network(model_name, options.engine)
            print(f"{model_name}: network alone {network_rate:.2f} MP/s", flush=True)
            arguments = model_name, source_directory, reference, options
            methods.append(partial(measure_command, *arguments))
        if options.data:
            methods += iter_baselines(options.data, noisy, reference)
        rounds = [[measure() for measure in methods] for _ in range(options.repeats)]
    measurements = [
        repeats[0]._replace(rate=statistics.median(each.rate for each in repeats))
        for repeats in zip(*rounds, strict=True)
    ]
    print(f"input {common.compute_psnr(noisy[SCORED_CROP], reference):.2f} dB")
    ffdnet_rate = next((each.rate for each in measurements if each.name == "FFDNet"), None)
    for name, rate, psnr in measurements:
        ratio = f"{rate / ffdnet_rate:5.1f}x FFDNet" if ffdnet_rate else ""
        print(f"{name:24} {rate:8.3f} MP/s  {ratio}  {f'{psnr:.2f} dB' if psnr else ''}")
    if options.plot:
        plot_measurements(measurements, options.plot)


if __name__ == "__main__":
    main()
