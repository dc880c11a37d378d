"""The PSNR of `--repair` on damaged and undamaged scenes, and of infrared cleaning.

python benchmarks/repair.py DATA_DIRECTORY

The scenes are those of repair_scenes.py, with another seed than the decision rule is fitted on.
"""

import sys
from collections import defaultdict

import cv2
import numpy as np
import skimage.data
from common import compute_psnr
from repair_scenes import DENOISED_KINDS, SIZE, SceneGenerator

from restorer import Restorer
from restorer.imaging.filters import blur

SENSITIVITIES = (0.25, 0.5, 0.75)
MIN_UNDAMAGED_PSNR = 42  # an undamaged image below this has lost something visible


def measure_network(restorer, generator):
    variants = [{"repair": False}, *({"repair_sensitivity": value} for value in SENSITIVITIES)]
    scores = defaultdict(list)
    for kind, scan, expected in generator.iterate_scenes(step=2):
        strength = int(kind in DENOISED_KINDS)
        restorers = (restorer.with_settings(strength=strength, **each) for each in variants)
        scores[kind].append([compute_psnr(each.clean_array(scan), expected) for each in restorers])
    print(f"{'mean PSNR':24} count  no repair", *(f"{value:9}" for value in SENSITIVITIES))
    for kind, rows in scores.items():
        summaries = {kind: np.mean(rows, 0)}
        if summaries[kind][0] == 60:
            summaries["  worst"] = np.min(rows, 0)
            summaries[f"  count under {MIN_UNDAMAGED_PSNR} dB"] = (
                np.array(rows) < MIN_UNDAMAGED_PSNR
            ).sum(0)
        for label, values in summaries.items():
            print(f"{label:24} {len(rows):5} ", *(f"{value:9.2f}" for value in values))


def measure_infrared(restorer, generator):
    """The infrared has 10% crosstalk and noise, is blurred, and is offset by (1.5, -0.7) pixels."""
    rng, scores = generator.rng, defaultdict(list)
    for name in ("astronaut", "coffee", "rocket") * 2:
        clean = getattr(skimage.data, name)()[:SIZE, :SIZE] / np.float32(255)
        dust = generator.sample_real_dust()
        opacities = {"real dust": 0.97 * dust, "soft dust": blur(3 * dust, 2.5).clip(0, 0.6)}
        for kind, opacity in opacities.items():
            visible = clean * (1 - opacity[..., None]) + rng.normal(0, 0.008, clean.shape)
            infrared = blur(0.85 * (clean[..., 0] + 0.02) ** 0.1 * (1 - opacity), 0.6)
            matrix = np.array([[1, 0, -0.7], [0, 1, 1.5]])
            infrared = cv2.warpAffine(infrared, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)
            infrared += rng.normal(0, 0.005, infrared.shape)
            results = (
                restorer.with_settings(repair=False).clean_array(visible),
                restorer.clean_array(visible),
                restorer.clean_array(visible, infrared=infrared),
            )
            scores[kind].append([compute_psnr(result, clean) for result in results])
    print(f"\n{'mean PSNR':24} count  no repair   network  infrared")
    for kind, rows in scores.items():
        print(f"{kind:24} {len(rows):5} ", *(f"{value:9.2f}" for value in np.mean(rows, 0)))


def main():
    restorer, generator = Restorer(repair=True), SceneGenerator(sys.argv[1], seed=1)
    measure_network(restorer, generator)
    measure_infrared(restorer, generator)


if __name__ == "__main__":
    main()
