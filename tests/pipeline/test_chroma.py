"""Chroma noise: at half resolution where the chroma is smooth, and in full where it is not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import compute_psnr, generate_noise, quantize_image

from restorer import Restorer
from restorer.formats.base import Page
from restorer.imaging.chroma_subsampling import subsample_noise
from restorer.imaging.noise_profile import BAND_COUNT, COLUMN_STREAKS, FRACTION_FLOOR, NoiseProfile
from restorer.imaging.ops import downsample

SHARP = skimage.data.coffee()[40:360, 140:460] / np.float32(255)
SOFT = cv2.resize(SHARP[80:240, 80:240], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC).clip(0, 1)


def add_color_noise(clean, level=9, size=0.7):
    noise = [generate_noise(clean.shape[:2], level, size, seed) for seed in range(3)]
    return quantize_image(clean + np.dstack(noise))


def estimate_noise(restorer, pixels):
    return restorer.pipeline.estimate_noise(Page.from_array(pixels, 65535))


def restore_at_full_resolution(restorer, pixels):
    estimate = estimate_noise(restorer, pixels)
    estimate = replace(estimate, whole_page=replace(estimate.whole_page, smooth_planes=frozenset()))
    page = Page.from_array(pixels, 65535)
    return restorer.pipeline.restore_window(page, (0, 0, *pixels.shape[:2]), estimate)[0]


@pytest.mark.parametrize(("level", "size"), [(9, 0.7), (8, 0), (12, 1.2), (20, 0.5)])
def test_smooth_chroma_loses_nothing_at_half_resolution(level, size, standard):
    noisy = add_color_noise(SOFT, level, size)
    assert estimate_noise(standard, noisy).whole_page.smooth_planes == {1, 2}
    expected = compute_psnr(restore_at_full_resolution(standard, noisy), SOFT)
    assert expected > compute_psnr(noisy, SOFT) + 4
    assert compute_psnr(standard.clean_array(noisy), SOFT) > expected - 0.03


def test_sharp_chroma_is_denoised_at_full_resolution(standard):
    assert not estimate_noise(standard, add_color_noise(SHARP, 3)).whole_page.smooth_planes


def test_thin_colored_line_survives_on_smooth_chroma(standard):
    """It lies between the sampled patches of a larger scan, and has no luminance contrast."""
    estimate, clean = estimate_noise(standard, add_color_noise(SOFT)), SOFT.copy()
    clean[100:200, 140:160] = 0.5
    clean[100:200, 151] = (0.8, 0.5, 0.2)
    page = Page.from_array(add_color_noise(clean), 65535)
    result = standard.pipeline.restore_window(page, (100, 151, 100, 1), estimate)[0]
    np.testing.assert_allclose(result.mean((0, 1)) / 65535, (0.8, 0.5, 0.2), atol=0.03)


@pytest.mark.parametrize("level", [4, 20])
def test_subsampled_chroma_does_not_show_tiles(level, standard):
    noisy = add_color_noise(SOFT[:, :301], level)
    assert estimate_noise(standard, noisy).whole_page.smooth_planes
    untiled = standard.clean_array(noisy).astype(float)
    difference = (Restorer(tile=72).clean_array(noisy) - untiled) / 257 / level
    assert difference.std() < 0.03 and np.abs(difference).max() < 0.3


def test_subsampled_profile_matches_subsampled_noise():
    white = NoiseProfile.create_noise_free(0, 1).with_uniform_sigma(0.05)
    noise = subsample_noise(white)
    measured = downsample(white.noise_texture, 2).std()
    assert noise.gain == pytest.approx(measured, rel=0.05)
    assert noise.profile.sigma == pytest.approx(0.05 * measured, rel=0.05)
    assert np.linalg.norm(noise.profile.get_spectrum_fractions()[:BAND_COUNT]) == pytest.approx(1)

    descriptor = np.log(np.eye(len(white.spectrum_descriptor))[COLUMN_STREAKS] + FRACTION_FLOOR)
    streaks = subsample_noise(replace(white, spectrum_descriptor=descriptor))
    assert streaks.gain == pytest.approx(0.5**0.5, rel=1e-3)
