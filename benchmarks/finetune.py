"""The gain from fine-tuning on a test set, through the installed command.

python benchmarks/finetune.py MINUTES ripple|impulse|unpaired CLEAN_IMAGE_DIRECTORY
python benchmarks/finetune.py MINUTES pairs DIRECTORY_WITH_NOISY_AND_CLEAN

`ripple` and `impulse` train on eight misaligned pairs, and `unpaired` on eight rippled scans with
no references. `pairs` trains on half of the given pairs, and tests on the other half.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import generate_noise, quantize_image, read_image, write_image

rng = np.random.default_rng(0)


def add_ripple(clean):
    wave = np.sin(np.arange(len(clean)) * 2 * np.pi / 7.3 + rng.uniform(0, 7))[:, None]
    return clean + 0.04 * wave + generate_noise(clean.shape, 4, 0, rng)


def add_impulse_noise(clean):
    uniform = rng.random(clean.shape)
    return np.where(uniform < 0.02, uniform < 0.01, clean + generate_noise(clean.shape, 4, 0, rng))


def misalign_image(clean):
    transform = cv2.getRotationMatrix2D((0, 0), rng.uniform(-0.8, 0.8), 1)
    transform[:, 2] += rng.uniform(-5, 5, 2)
    return 0.04 + 0.9 * cv2.warpAffine(
        clean, transform, clean.shape[::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
    )


def split_pairs(source_directory, work_directory):
    for name in ("noisy", "clean"):
        paths = sorted((source_directory / name).iterdir())
        for index, path in enumerate(paths):
            directory = work_directory / ("train" if index < len(paths) // 2 else "test") / name
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, directory)


def synthesize_pairs(degrade, source_directory, work_directory):
    for index, path in enumerate(sorted(source_directory.iterdir())[:16]):
        clean, split = read_image(path), "train" if index < 8 else "test"
        write_image(work_directory / split / f"noisy/{index}.tif", quantize_image(degrade(clean)))
        reference = misalign_image(clean) if split == "train" else clean
        write_image(work_directory / split / f"clean/{index}.tif", quantize_image(reference))


def main(minutes, scenario, source_directory):
    with tempfile.TemporaryDirectory() as directory:
        if scenario == "pairs":
            split_pairs(Path(source_directory), Path(directory))
        else:
            degrade = {"ripple": add_ripple, "unpaired": add_ripple, "impulse": add_impulse_noise}
            synthesize_pairs(degrade[scenario], Path(source_directory), Path(directory))
        command = f"restorer finetune --noisy train/noisy --out tuned --minutes {minutes}".split()
        command += [] if scenario == "unpaired" else ["--clean", "train/clean"]
        if subprocess.run(command, cwd=directory).returncode == 0:
            command = ["restorer", "evaluate", "--noisy", "test/noisy", "--clean", "test/clean"]
            command += ["--model", "standard", "--model", "tuned"]
            table = subprocess.check_output(command, cwd=directory, text=True)
            print(*table.splitlines()[-3:], sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
