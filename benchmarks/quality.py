"""PSNR on simulated degradations of real scans, through the Python API, in int8 and in fp32.

python benchmarks/quality.py CLEAN_IMAGE_DIRECTORY
"""

import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import build_scene, compute_psnr, generate_noise, quantize_image, read_image

from restorer import Restorer


def add_grain(clean, rng, sigma, blur_sigma):
    return clean + generate_noise(clean.shape, sigma, blur_sigma, rng)


def add_compressed_grain(clean, rng):
    pixels = (quantize_image(add_grain(clean, rng, 4, 0.6)) >> 8).astype(np.uint8)
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) / np.float32(255)


def add_sharpened_grain(clean, rng):
    noise = generate_noise(clean.shape, 7, 0.8, rng)
    return clean + 2.2 * noise - 1.2 * cv2.GaussianBlur(noise, (0, 0), 2)


def add_signal_dependent_grain(clean, rng):
    return clean + generate_noise(clean.shape, 18, 0.6, rng) * (1.1 - clean)


def add_spatially_varying_grain(clean, rng):
    return clean + generate_noise(clean.shape, 10, 0.6, rng) * np.linspace(0.4, 1.6, clean.shape[1])


def add_streaks(clean, rng):
    return add_grain(clean, rng, 5, 0.5) + generate_noise((len(clean), 1), 5, 0, rng)


# Each maps a (height, width) float image from 0 to 1 to a noisy one. Sigma is in 8-bit steps.
DEGRADATIONS = {
    "white, sigma 1": partial(add_grain, sigma=1, blur_sigma=0),
    "white, sigma 3": partial(add_grain, sigma=3, blur_sigma=0),
    "white, sigma 25": partial(add_grain, sigma=25, blur_sigma=0),
    "fine grain": partial(add_grain, sigma=10, blur_sigma=0.6),
    "grain of 3 px": partial(add_grain, sigma=10, blur_sigma=1.3),
    "grain of 6 px": partial(add_grain, sigma=10, blur_sigma=2.5),
    "signal-dependent": add_signal_dependent_grain,
    "spatially varying": add_spatially_varying_grain,
    "sharpened": add_sharpened_grain,
    "streaked": add_streaks,
    "sigma 4, then JPEG": add_compressed_grain,
}


def print_row(title, pairs, restorers, region=np.s_[:]):
    """Mean PSNR of the input and of each restorer, then the largest shift of an image's mean."""
    inputs, references = zip(*pairs, strict=True)
    outputs = [list(map(restorer.clean_array, inputs)) for restorer in restorers]
    scores = [
        np.mean(
            [
                compute_psnr(image[region], reference[region])
                for image, reference in zip(images, references, strict=True)
            ]
        )
        for images in [inputs, *outputs]
    ]
    mean_shift = max(
        abs(image.mean() - noisy.mean())
        for images in outputs
        for image, noisy in zip(images, inputs, strict=True)
    )
    print(f"{title:22}", *(f"{value:7.2f}" for value in [*scores, 255 * mean_shift]), flush=True)


def main():
    images = [read_image(path) for path in sorted(Path(sys.argv[1]).iterdir())]
    restorers = [
        Restorer(model, exact=exact) for model in ("standard", "fast") for exact in (False, True)
    ]
    print(f"{'':22} input  standard (fp32)    fast (fp32)   mean shift, of 255")
    for title, degrade in DEGRADATIONS.items():
        rng = np.random.default_rng(0)
        print_row(title, [(degrade(clean, rng), clean) for clean in images], restorers)

    rng, add_fine_grain = np.random.default_rng(0), DEGRADATIONS["fine grain"]
    pairs = [(1 - add_fine_grain(clean, rng), 1 - clean) for clean in images]
    print_row("fine grain, negative", pairs, restorers)
    pairs = [
        (add_fine_grain(1.5 * clean, rng).clip(0, 1), (1.5 * clean).clip(0, 1)) for clean in images
    ]
    print_row("clipped highlights", pairs, restorers)

    clean = build_scene(3600, 5400)
    gain = np.sqrt(clean * (1.1 - clean) + 0.02) * 1.6
    noisy = clean + generate_noise(clean.shape, 16, 1.3, rng) * gain
    pair = [
        np.pad(np.pad(image.clip(0, 1), 120), 180, constant_values=1) for image in (noisy, clean)
    ]
    print(f"{'':22} input  standard   fast")
    print_row("25 MP, with borders", [pair], restorers[::2], np.s_[300:-300, 300:-300])


if __name__ == "__main__":
    main()
