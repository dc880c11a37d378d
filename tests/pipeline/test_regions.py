"""Several images on one scan are each denoised as they would be alone."""

import json
from functools import cache

import cv2
import numpy as np
import pytest
import tifffile
from helpers import add_noise, compute_psnr, load_test_image, quantize_image, run_cli

from restorer.formats.base import Page
from restorer.imaging.polygons import compute_depth

SIZE = 256
# The name, noise level and noise blur of each print.
PRINTS = [("camera", 10, 0.8), ("astronaut", 3, 0), ("coffee", 18, 0.6)]
# The mount's intensity and noise level, the page's shape, and each print's x, y and angle.
LAYOUTS = {
    "album": (0.93, 0.8, (620, 640), [(30, 24, 0), (350, 41, 0), (171, 330, 0)]),
    "rotated": (0.1, 1.5, (700, 720), [(50, 50, 12), (410, 60, -7), (220, 400, 3)]),
    "abutting": (0, 0, (SIZE, 3 * SIZE), [(0, 0, 0), (SIZE, 0, 0), (2 * SIZE, 0, 0)]),
    "rough mount": (0.8, 14, (440, 460), [None, (101, 90, 0), None]),
}


@cache
def generate_sheet(layout):
    """Return the uint16 scan, the noise-free page, and the mask of each print."""
    intensity, mount_level, shape, poses = LAYOUTS[layout]
    clean = np.full(shape, intensity, np.float32)
    noisy, masks = add_noise(clean, level=mount_level), []
    for seed, ((name, level, blur), pose) in enumerate(zip(PRINTS, poses, strict=True), 1):
        if pose is None:
            continue
        transform = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), pose[2], 1)
        transform[:, 2] += pose[:2]
        image = load_test_image(name)[40 : 40 + SIZE, 120 : 120 + SIZE]
        mask = cv2.warpAffine(np.ones_like(image), transform, shape[::-1]) > 0.5
        image = cv2.warpAffine(image, transform, shape[::-1], borderMode=cv2.BORDER_REFLECT)
        clean[mask], noisy[mask] = (
            image[mask],
            add_noise(image, level=level, size=blur, seed=seed)[mask],
        )
        masks.append(mask)
    return quantize_image(noisy), clean, masks


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_print_gains_what_it_gains_alone(layout, standard):
    scan, clean, masks = generate_sheet(layout)
    result = standard.clean_array(scan)
    for mask in masks:
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        margin = width - SIZE  # leaves out the mount around a rotated print
        box = np.s_[y + margin : y + height - margin, x + margin : x + width - margin]
        alone_psnr = compute_psnr(standard.clean_array(scan[box]), clean[box])
        assert compute_psnr(result[box], clean[box]) > alone_psnr - 0.5


@pytest.mark.parametrize("layout", ["album", "rotated", "rough mount"])
def test_region_borders_follow_the_prints(layout, standard):
    scan, _, masks = generate_sheet(layout)
    mount, *regions = standard.inspect(scan).regions
    assert mount.is_mount and len(regions) == len(masks)
    y, x = np.indices(scan.shape) + 0.5
    outlines = [compute_depth(np.array(each.corners, float), x, y) > 0 for each in regions]
    for mask in masks:
        mean_border_error = min((mask != each).sum() for each in outlines) / (4 * SIZE)
        assert mean_border_error < 1.5


def test_result_is_independent_of_tile_size_and_window(standard):
    scan = generate_sheet("rotated")[0]
    expected = standard.clean_array(scan).astype(int)
    tiled = standard.with_settings(tile=300).clean_array(scan)
    assert np.abs(tiled - expected).max() <= 65535 / 255
    page = Page.from_array(scan[..., None], 65535)
    estimate = standard.pipeline.estimate_noise(page)
    window, _ = standard.pipeline.restore_window(page, (251, 283, 200, 170), estimate)
    assert np.abs(window[..., 0] - expected[251:451, 283:453]).max() <= 65535 / 255


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("name", ["camera", "astronaut", "rocket", "coffee"])
def test_single_photograph_is_one_region(name, level, standard):
    noise = standard.inspect(quantize_image(add_noise(load_test_image(name), level=level)))
    assert (noise.regions, noise.halftone_pitch) == ([], None)


def test_sky_above_texture_is_one_region(standard):
    landscape = load_test_image("grass").copy()
    landscape[:200] = 0.8
    assert not standard.inspect(add_noise(landscape, level=3)).regions


def test_inspect_lists_the_regions(tmp_path):
    tifffile.imwrite(tmp_path / "sheet.tif", generate_sheet("album")[0])
    assert "region 4, image at x" in run_cli("inspect", tmp_path).stdout
    regions = json.loads(run_cli("inspect", tmp_path, "--json").stdout)["regions"]
    levels = sorted(region["level"] for region in regions if not region["is_mount"])
    assert levels == pytest.approx(sorted(level for _, level, _ in PRINTS), rel=0.3)
