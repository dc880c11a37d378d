"""The built-in models, through the Python API, on the noise of real scans."""

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import add_noise, compute_psnr, generate_noise, load_test_image, quantize_image

from restorer import Restorer, RestorerError
from restorer.training.data.synthetic_images import (
    draw_handwritten_page,
    draw_printed_page,
)

CLEAN = load_test_image("astronaut")[:320, 60:380]
NOISY = add_noise(CLEAN)


def compute_gain(restorer, noisy, clean=CLEAN):
    return compute_psnr(restorer.clean_array(noisy), clean) - compute_psnr(noisy, clean)


def compress_jpeg(values):
    return cv2.imdecode(
        cv2.imencode(".jpg", quantize_image(values, np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 0
    )


NOISE_CASES = {
    "white": (add_noise(CLEAN, size=0), 5),
    "fine": (NOISY, 3),
    "clumps of 3 pixels": (add_noise(CLEAN, size=1.5), 1.2),
    "clumps of 6 pixels": (add_noise(CLEAN, size=2.6), 0.3),
    "faint": (add_noise(CLEAN, level=2.5, size=0), 0.7),
    "heavy": (add_noise(CLEAN, level=40, size=0), 10),
    "intensity-dependent": (CLEAN + generate_noise(CLEAN.shape, 16) * (1.05 - CLEAN), 2.8),
    "position-dependent": (
        CLEAN + generate_noise(CLEAN.shape) * np.linspace(0.5, 1.5, 320, dtype=np.float32),
        3,
    ),
    "sharpened": (
        CLEAN
        + 2.5 * generate_noise(CLEAN.shape, 6)
        - 1.5 * cv2.GaussianBlur(generate_noise(CLEAN.shape, 6), (0, 0), 1.5),
        3.5,
    ),
    "streaked": (add_noise(CLEAN, level=6) + generate_noise((1, 320), 6, 0, seed=1), 3.5),
    "JPEG-compressed": (compress_jpeg(NOISY), 2),
}


@pytest.fixture(scope="module", params=["standard", "fast"])
def builtin_restorer(request):
    return Restorer(request.param)


@pytest.mark.parametrize("noise_type", NOISE_CASES)
def test_each_noise_type_is_reduced(noise_type, builtin_restorer):
    noisy, min_gain = NOISE_CASES[noise_type]
    assert compute_gain(builtin_restorer, noisy) > min_gain


def test_gain_is_invariant_to_inversion_and_scale(builtin_restorer):
    positive = quantize_image(NOISY)
    expected = compute_psnr(builtin_restorer.clean_array(positive), CLEAN)
    assert compute_psnr(~builtin_restorer.clean_array(~positive), CLEAN) == pytest.approx(
        expected, abs=0.3
    )
    assert compute_psnr(builtin_restorer.clean_array(positive >> 4) / 4095, CLEAN) == pytest.approx(
        expected, abs=0.3
    )


@pytest.mark.parametrize(("level", "size"), [(10, 0.7), (10, 2.5), (25, 0)])
def test_mean_intensity_is_preserved(level, size, builtin_restorer):
    noisy = add_noise(CLEAN, level=level, size=size)
    assert abs(builtin_restorer.clean_array(noisy).mean() - noisy.mean()) < 0.2 / 255


@pytest.mark.parametrize("border_value", [0, 1])
def test_estimate_ignores_blank_border(border_value, builtin_restorer):
    framed = builtin_restorer.clean_array(np.pad(NOISY, 96, constant_values=border_value))
    assert (
        compute_psnr(framed[96:-96, 96:-96], CLEAN)
        > compute_psnr(builtin_restorer.clean_array(NOISY), CLEAN) - 0.4
    )


def test_estimate_ignores_clipped_highlights(builtin_restorer):
    assert (
        compute_gain(
            builtin_restorer,
            quantize_image(add_noise(CLEAN * 1.45), np.uint8),
            (CLEAN * 1.45).clip(0, 1),
        )
        > 2
    )


@pytest.mark.parametrize("name", ["camera", "chelsea", "grass", "brick"])
def test_noise_free_image_is_nearly_unchanged(name, builtin_restorer):
    assert (
        compute_psnr(
            builtin_restorer.clean_array(quantize_image(load_test_image(name), np.uint8)),
            load_test_image(name),
        )
        > 40
    )


@pytest.mark.parametrize("draw_page", [draw_printed_page, draw_handwritten_page])
def test_strokes_are_neither_erased_nor_added(draw_page, builtin_restorer):
    page = draw_page(np.random.default_rng(99))
    noisy = add_noise(page)
    result = builtin_restorer.clean_array(noisy)
    assert compute_psnr(result, page) > compute_psnr(noisy, page) + 2
    # An added or erased stroke would change a pixel by the full contrast of the ink.
    assert np.abs(result - page).max() < np.ptp(page) / 2
    kernel = np.ones((9, 9), np.uint8)
    is_blank = cv2.morphologyEx(page, cv2.MORPH_GRADIENT, kernel) < 0.03
    assert np.abs(result - page)[is_blank].max() < np.abs(noisy - page)[is_blank].max() * 0.7


@pytest.mark.parametrize(("tile", "level"), [(100, 5), (40, 12), (40, 25), (100, 50), (200, 14)])
def test_tiled_output_matches_untiled(tile, level, builtin_restorer):
    noisy = add_noise(load_test_image()[:411, :333], level=level)
    tiled = Restorer(builtin_restorer.settings.model, tile=tile, batch_size=3).clean_array(noisy)
    assert np.abs(tiled - builtin_restorer.clean_array(noisy)).max() <= 1 / 255


def test_int8_gain_is_close_to_fp32_gain(builtin_restorer):
    exact = Restorer(builtin_restorer.settings.model, exact=True)
    for noisy, _ in NOISE_CASES.values():
        assert compute_gain(builtin_restorer, noisy) > compute_gain(exact, noisy) - 0.1


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 300), (300, 2), (7, 9), (33, 31, 3), (40, 40, 4), (5, 5, 1)]
)
@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "f4", "f8"])
def test_clean_array_preserves_shape_and_dtype(shape, dtype, standard):
    array = (100 + 9 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    original, result = array.copy(), standard.clean_array(array)
    assert (result.shape, result.dtype) == (shape, array.dtype)
    assert np.abs(result - 100.0).max() < 60 and np.array_equal(array, original)


def test_floats_are_not_clipped_and_nonfinite_values_do_not_spread(standard):
    noisy = add_noise(CLEAN * 1.5 - 0.2)
    noisy[9, 9], noisy[99, 99] = np.nan, np.inf
    result = standard.clean_array(noisy)
    assert np.array_equal(np.isfinite(result), np.isfinite(noisy))
    assert np.nanmin(result) < -0.1 and np.nanpercentile(result, 99) > 1.1


def test_strength_scales_the_residual(standard):
    unchanged, half, double = (
        standard.with_settings(strength=strength).clean_array(NOISY) for strength in (0, 0.5, 2)
    )
    full = standard.clean_array(NOISY)
    assert np.array_equal(unchanged, NOISY)
    assert np.allclose(half, (NOISY + full) / 2, atol=1e-6)
    assert (double - NOISY).std() > 1.1 * (full - NOISY).std()


def test_neutral_and_sepia_tints_are_preserved(standard):
    neutral = standard.clean_array(np.dstack([quantize_image(NOISY)] * 3))
    assert (neutral == neutral[..., :1]).all()
    sepia = standard.clean_array(NOISY[..., None] * np.float32([1, 0.85, 0.65]))
    assert np.allclose(sepia, sepia[..., :1] * [1, 0.85, 0.65], atol=1e-3)
    assert compute_psnr(sepia[..., 0], CLEAN) > compute_psnr(NOISY, CLEAN) + 3


def test_color_is_denoised_and_saturation_preserved(standard):
    clean = skimage.data.astronaut()[:320, 60:380] / np.float32(255)
    result = standard.clean_array(add_noise(clean))
    assert compute_psnr(result, clean) > compute_psnr(add_noise(clean), clean) + 5
    assert np.ptp(result, axis=2).mean() == pytest.approx(np.ptp(clean, axis=2).mean(), rel=0.05)


def test_inspect_reports_level_grain_size_and_streaks(standard):
    fine, coarse, streaked = (
        standard.inspect(NOISE_CASES[noise_type][0])
        for noise_type in ("white", "clumps of 3 pixels", "streaked")
    )
    assert fine.level == pytest.approx(10, rel=0.15)
    assert fine.grain_size < 1.3 and coarse.grain_size > 2.5
    assert "vertical streaks" in streaked.in_words() and "streaks" not in fine.in_words()


def test_estimate_samples_all_of_a_tall_scan(standard):
    tall_scan = np.vstack([np.zeros((3000, 320), np.float32), *[NOISY] * 20])
    assert standard.inspect(tall_scan).midtones == pytest.approx(10, rel=0.25)


@pytest.mark.parametrize(
    "settings",
    [{"strength": 3}, {"strength": float("nan")}, {"tile": 0}, {"colour": 1}, {"model": "none"}],
)
def test_invalid_setting_is_named_in_the_error(settings):
    with pytest.raises(RestorerError, match=next(iter(settings))):
        Restorer(**settings)


def test_numpy_scalars_are_accepted_as_settings():
    assert Restorer(strength=np.float32(0.5), tile=np.int64(64)).settings.strength == 0.5


def test_clean_file_refuses_an_existing_target_and_the_source(standard, scans):
    source, other = scans / "a.tif", scans / "box/b.tif"
    (link := scans / "link.tif").hardlink_to(source)
    for target, overwrite in ((other, False), (source, True), (link, True)):
        with pytest.raises(RestorerError):
            standard.clean_file(source, target, overwrite=overwrite)
