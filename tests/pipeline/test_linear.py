"""Linear masters are denoised on a transfer curve, and returned in their own encoding."""

import numpy as np
import pytest
import skimage.data
from helpers import add_noise, compute_psnr, generate_noise, load_test_image, quantize_image

GRAY = load_test_image("astronaut")[:256, 60:316]
COLOR = skimage.data.astronaut()[:256, 60:316] / np.float32(255)


def generate_negative(image):
    """Return the noise-free density and the noisy transmittance of a film with even grain."""
    density = 0.25 + 2.2 * image
    if image.ndim == 3:
        density = density * 0.8 + np.float32([0, 0.25, 0.5])  # the orange mask
    return density, 10 ** -(density + generate_noise(density.shape, level=0.05 * 255))


@pytest.mark.parametrize(("image", "border"), [(GRAY, 0), (GRAY, 48), (COLOR, 0)])
def test_linear_negative_gains_what_its_gamma_copy_gains(image, border, standard):
    density, transmittance = generate_negative(image)
    padding = [(border, border)] * 2 + [(0, 0)] * (image.ndim - 2)
    scan = np.pad(transmittance, padding, constant_values=0.98)
    psnrs = []
    for gamma in (1, 2.2):
        result = standard.clean_array(quantize_image(scan ** (1 / gamma)))
        result = result[border : border + 256, border : border + 256].clip(1) / 65535
        psnrs.append(compute_psnr(-gamma * np.log10(result), density))
    assert psnrs[0] > psnrs[1] - 0.3
    assert psnrs[0] > compute_psnr(-np.log10(transmittance), density) + 2


def test_linear_positive_gains_what_its_gamma_copy_gains(standard):
    clean = 0.05 + 0.9 * GRAY
    encoded = add_noise(clean, level=6).clip(0)
    result = standard.clean_array(encoded**2.2).clip(0) ** (1 / 2.2)
    assert compute_psnr(result, clean) > compute_psnr(standard.clean_array(encoded), clean) - 0.3


def test_curve_is_reported_and_strength_zero_is_exact(standard):
    scan = quantize_image(generate_negative(GRAY)[1])
    assert standard.inspect(scan).transfer_exponent == 0.25
    assert np.array_equal(standard.with_settings(strength=0).clean_array(scan), scan)


@pytest.mark.parametrize("gain", [1, 0.35 + 1.3 * np.sqrt(GRAY * (1 - GRAY)), 1.05 - GRAY])
def test_gamma_encoded_scan_gets_no_curve(gain, standard):
    scan = quantize_image(GRAY + gain * generate_noise(GRAY.shape))
    assert standard.inspect(scan).transfer_exponent == 1


@pytest.mark.parametrize("name", ["camera", "coffee", "coins"])
def test_detail_under_even_coarse_grain_gets_no_curve(name, standard):
    scan = quantize_image(add_noise(load_test_image(name), level=2, size=2))
    assert standard.inspect(scan).transfer_exponent == 1
