"""Protected pixels, and settings that vary on one engine."""

import numpy as np
import pytest
import tifffile
from helpers import add_noise, load_test_image, quantize_image

from restorer import RestorerError

CLEAN = load_test_image("astronaut")[:256, 60:316]
SCAN = quantize_image(add_noise(CLEAN, level=4))


def test_protected_pixels_are_exact_and_left_out_of_the_estimate(standard, tmp_path):
    scan, mask = SCAN.copy(), np.zeros(SCAN.shape, bool)
    mask[:, :150] = True
    scan[mask] = quantize_image(add_noise(CLEAN, level=25))[mask]
    tifffile.imwrite(tmp_path / "scan.tif", scan)
    tifffile.imwrite(tmp_path / "mask.tif", mask * np.uint8(255))
    (page,) = standard.clean_file(
        tmp_path / "scan.tif", tmp_path / "result.tif", protect=tmp_path / "mask.tif"
    )
    result = tifffile.imread(tmp_path / "result.tif")
    assert page.noise.level == pytest.approx(4, rel=0.25)
    assert np.array_equal(result[mask], scan[mask]) and (result != scan)[~mask].mean() > 0.9
    assert np.array_equal(standard.clean_array(scan, protect=mask), result)


def test_fully_protected_page_is_unchanged(standard):
    assert np.array_equal(standard.clean_array(SCAN, protect=np.ones(SCAN.shape)), SCAN)


def test_mask_of_another_shape_is_refused(standard):
    with pytest.raises(RestorerError, match=r"protect must have the shape \(256, 256\)"):
        standard.clean_array(SCAN, protect=np.ones((4, 4)))


def test_with_settings_shares_the_engine_and_leaves_the_original(standard):
    variant = standard.with_settings(model="fast", strength=0.5)
    assert variant.pipeline.engine is standard.pipeline.engine
    assert (variant.models[0].name, variant.settings.strength) == ("fast", 0.5)
    assert (standard.models[0].name, standard.settings.strength) == ("standard", 1)
    assert standard.with_settings(model="fast", strength=0.5) is variant
