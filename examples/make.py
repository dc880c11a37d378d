"""Generate examples/scans, and the before-and-after images in docs/. Needs the test extra."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data
import tifffile

from restorer import Restorer
from restorer.formats.grayscale import read_grayscale
from restorer.review.contact_sheet import write_contact_sheet
from restorer.training.degradations.defect_masks import get_mask_generators

EXAMPLES_DIRECTORY = Path(__file__).parent
SCANS_DIRECTORY = EXAMPLES_DIRECTORY / "scans"
rng = np.random.default_rng(4)


def load_noisy_image(name, sigma, grain_size):
    clean = np.atleast_3d(getattr(skimage.data, name)()).mean(-1, dtype=np.float32) / 255
    noise = cv2.GaussianBlur(rng.standard_normal(clean.shape, np.float32), (0, 0), grain_size)
    return (clean + noise / noise.std() * sigma / 255 * (0.4 + 3 * clean * (1 - clean))).clip(0, 1)


def write_comparison(scan, window, image, **settings):
    before = read_grayscale(SCANS_DIRECTORY / scan)
    columns = {
        "scan (simulated damage)": [before[window]],
        "restored": [Restorer(**settings).clean_array(before)[window]],
    }
    write_contact_sheet(EXAMPLES_DIRECTORY.parent / "docs" / image, columns, horizontal=False)


SCANS_DIRECTORY.mkdir(exist_ok=True)
portrait = np.rint(load_noisy_image("astronaut", 14, 0.65) * 65535).astype(np.uint16)
tifffile.imwrite(
    SCANS_DIRECTORY / "portrait.tif",
    portrait,
    compression="zlib",
    predictor=True,
    resolution=(2400, 2400),
)
cv2.imwrite(
    str(SCANS_DIRECTORY / "coffee.jpg"),
    cv2.convertScaleAbs(load_noisy_image("coffee", 9, 0.6), alpha=255),
)
dusty = load_noisy_image("camera", 6, 0.6)[:384, 100:484]
generators = get_mask_generators()
masks = [
    [np.maximum(*(generators[name](rng) for name in ("dust", "wear"))) for _ in range(2)]
    for _ in range(2)
]
opacity = cv2.GaussianBlur(np.block(masks)[:384, :384] / np.float32(255), (0, 0), 0.5)
damaged = dusty + (0.98 - dusty) * opacity
cv2.imwrite(str(SCANS_DIRECTORY / "dusty.png"), cv2.convertScaleAbs(damaged.clip(0, 1), alpha=255))

write_comparison("portrait.tif", np.s_[10:310, 40:440], "before-after.png")
write_comparison("dusty.png", np.s_[:], "repair.png", repair=True)
