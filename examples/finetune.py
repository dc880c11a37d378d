"""A fine-tuning tutorial: python examples/finetune.py WORK_DIRECTORY [MINUTES]

It simulates a scanner with a ripple and dead pixels, which the built-in models were not trained
on, over the public-domain images that are installed with restorer.
"""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np

work_directory = Path(sys.argv[1])
minutes = sys.argv[2] if len(sys.argv) > 2 else "3"
rng = np.random.default_rng(0)


def simulate_scan(image):
    ripple = 9 * np.sin(np.arange(image.shape[1]) * 0.8 + rng.uniform(0, 7))
    scan = image + ripple + rng.normal(0, 3, image.shape)
    return np.where(rng.random(image.shape) < 0.01, 0, scan)


def simulate_retouch(image):
    """A real reference is never exact: this one is shifted, rotated and brightened."""
    transform = cv2.getRotationMatrix2D((0, 0), rng.uniform(-0.5, 0.5), 1)
    transform[:, 2] += rng.uniform(-4, 4, 2)
    return 15 + 0.92 * cv2.warpAffine(image, transform, image.shape[::-1], flags=cv2.INTER_LANCZOS4)


def save_image(name, image):
    path = work_directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image.clip(0, 255).round().astype(np.uint8))


def run_restorer(arguments):
    print("\n$ restorer", arguments, flush=True)
    command = [sys.executable, "-m", "restorer", *arguments.split()]
    subprocess.run(command, cwd=work_directory, check=True)


# 1. Put the scans and their retouched references in two directories, under the same stems.
photo_directory = Path(str(files("restorer.training.data")), "photos")
test_path, *training_paths = sorted(photo_directory.glob("*.png"))
for path in training_paths:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    save_image(f"noisy/{path.stem}.tif", simulate_scan(image))
    save_image(f"clean/{path.name}", simulate_retouch(image))
image = cv2.imread(str(test_path), cv2.IMREAD_GRAYSCALE)
save_image("new/scan.tif", simulate_scan(image))
save_image("reference/scan.png", image)

# 2. Train. The table gives the gain, and mine-sheet.png shows validation crops.
run_restorer(f"finetune --noisy noisy --clean clean --out mine.safetensors --minutes {minutes}")

# 3. Compare the two models on an image that was not in the fine-tuning data.
run_restorer("evaluate --noisy new --clean reference --model standard --model mine.safetensors")

# 4. Clean with the new model.
run_restorer("clean new cleaned --model mine.safetensors")
