import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from helpers import (
    add_dust,
    add_noise,
    compute_psnr,
    get_statuses,
    load_test_image,
    quantize_image,
    read_directory_contents,
    read_pixels,
    run_clean,
)
from PIL import Image

from restorer import Restorer
from restorer.formats.base import Page
from restorer.formats.masks import PageMasks, create_mask_page
from restorer.pipeline.repair.statistics import RepairStatistics
from restorer.results import PageResult
from restorer.training.data.synthetic_images import (
    draw_handwritten_page,
    draw_lamps,
    draw_large_print,
    draw_printed_page,
)

CLEAN = load_test_image("chelsea")[:296, :400]


DUSTY = add_dust(add_noise(CLEAN, level=6))


@pytest.fixture(scope="module")
def repairer():
    return Restorer(repair=True)


@pytest.fixture
def source_directory(tmp_path):
    (tmp_path / "scans").mkdir()
    tifffile.imwrite(tmp_path / "scans/a.tif", quantize_image(DUSTY))
    return tmp_path / "scans"


def test_repair_changes_no_pixel_outside_the_saved_mask(
    source_directory, output_directory, tmp_path
):
    (file_result,) = run_clean(
        source_directory, output_directory, "--repair", "--save-masks"
    ).values()
    result, mask = (
        read_pixels(output_directory / "a.tif")[..., 0],
        np.asarray(Image.open(output_directory / file_result["masks"][0])) > 0,
    )
    run_clean(source_directory, tmp_path / "plain")
    denoised = read_pixels(tmp_path / "plain/a.tif")[..., 0]
    assert compute_psnr(result, CLEAN) > compute_psnr(denoised, CLEAN) + 7
    assert np.array_equal(result[~mask], denoised[~mask])
    assert file_result["pages"][0]["repaired"] == pytest.approx(mask.mean())


def test_fill_grain_at_strength_zero_is_independent_of_tile_size():
    untiled, tiled = (
        Restorer(repair=True, strength=0, tile=tile).clean_array(DUSTY) for tile in (None, 96)
    )
    filled = untiled != DUSTY
    assert 0.005 < filled.mean() < 0.05
    assert np.array_equal(tiled != DUSTY, filled) and np.abs(untiled - tiled).max() <= 1 / 255
    smooth = Restorer(repair=True).clean_array(DUSTY)
    assert (untiled - smooth)[filled].std() == pytest.approx(6 / 255, rel=0.35)


def test_higher_sensitivity_repairs_more_pixels():
    counts = [
        (Restorer(repair=True, strength=0, repair_sensitivity=s).clean_array(DUSTY) != DUSTY).sum()
        for s in (0, 1)
    ]
    assert counts[0] < counts[1]


@pytest.mark.parametrize("max_value", [1, 65535, 1e-6])
def test_fill_leaves_no_residue_on_a_flat_background(max_value, repairer):
    sky = np.vstack([np.full((200, 400), 0.4, np.float32), CLEAN[200:]])
    noisy = add_noise(sky, level=4)
    damaged = add_dust(noisy)
    error = np.abs(repairer.clean_array(damaged * np.float32(max_value)) / max_value - sky)
    assert np.median(error[:190][(damaged - noisy)[:190] > 0.2]) < 2 / 255


def test_fill_preserves_a_sepia_tint(repairer):
    sepia = CLEAN[..., None] * np.float32([1, 0.85, 0.65])
    assert (
        compute_psnr(repairer.clean_array(add_dust(sepia)), sepia)
        > compute_psnr(add_dust(sepia), sepia) + 8
    )


@pytest.mark.parametrize("seed", range(99, 103))
@pytest.mark.parametrize("draw_page", (draw_printed_page, draw_large_print, draw_handwritten_page))
def test_repair_preserves_text(draw_page, seed, repairer, standard):
    page = add_noise(draw_page(np.random.default_rng(seed)), level=4)
    assert compute_psnr(repairer.clean_array(page), standard.clean_array(page)) > 42


def test_user_mask_is_applied_exactly_and_an_edit_invalidates_the_result(
    source_directory, output_directory, tmp_path
):
    (mask_directory := tmp_path / "masks").mkdir()
    for left in (30, 200):
        layer = np.zeros((*CLEAN.shape, 4), np.uint8)
        layer[100:110, left : left + 12, 3] = 255  # black paint on a transparent layer
        Image.fromarray(layer).save(mask_directory / "A.PNG")
        assert get_statuses(
            source_directory, output_directory, "--masks", mask_directory, "--strength", 0
        ) == {"a.tif": "cleaned"}
        changed = read_pixels(output_directory / "a.tif")[..., 0] != quantize_image(DUSTY)
        user_mask = layer[..., 3] > 0
        assert not changed[~user_mask].any()
        assert changed[user_mask].mean() > 0.98  # a fill can land on the value that was there
    Image.new("L", (5, 5)).save(mask_directory / "A.PNG")
    assert (
        "mask"
        in run_clean(source_directory, output_directory, "--masks", mask_directory, status=1)[
            "a.tif"
        ]["error"]
    )


def test_edited_mask_is_used_and_never_overwritten(source_directory, output_directory):
    run_clean(source_directory, output_directory, "--repair", "--save-masks")
    Image.new("L", CLEAN.shape[::-1]).save(output_directory / "restorer-masks/a.tif.png")
    edited_masks = read_directory_contents(output_directory / "restorer-masks")
    assert get_statuses(
        source_directory, output_directory, "--repair", "--save-masks", "--strength", 0.5, status=1
    ) == {"a.tif": "failed"}
    (file_result,) = run_clean(
        source_directory,
        output_directory,
        "--repair",
        "--save-masks",
        "--masks",
        output_directory / "restorer-masks",
    ).values()
    assert (
        not file_result["pages"][0].get("repaired")
        and read_directory_contents(output_directory / "restorer-masks") == edited_masks
    )


def wrap_mask(mask):
    return create_mask_page(lambda top, bottom: mask[top:bottom], *mask.shape)


def restore_array(restorer, image, **masks):
    """Return the restored pixels of a float32 `image`, its repair mask and its PageResult."""
    page, mask_bands = Page.from_array(np.atleast_3d(image), None), []
    result = PageResult(height=page.height, width=page.width)
    page_masks = PageMasks(**{name: wrap_mask(mask) for name, mask in masks.items()})
    bands = restorer.pipeline.restore_page(page, result, page_masks, on_mask=mask_bands.append)
    return np.concatenate(list(bands)).reshape(image.shape), np.concatenate(mask_bands), result


def draw_disks(shape, centers, radius):
    canvas = np.zeros(shape, np.uint8)
    for center in centers:
        cv2.circle(canvas, (int(center[0]), int(center[1])), radius, 1, -1)
    return canvas > 0


@pytest.fixture(scope="module")
def repaired(repairer):
    return restore_array(repairer, DUSTY)


def test_defect_count_is_the_number_of_mask_components(repaired):
    _, mask, result = repaired
    assert result.defect_count == cv2.connectedComponents(mask.view(np.uint8))[0] - 1 >= 20
    assert result.repair_method == "network" and result.repair_warning is None


@pytest.mark.parametrize("density", [0.1, 0.4, 0.6])
@pytest.mark.parametrize("band_height", [1, 7])
def test_components_are_counted_once_across_bands(density, band_height):
    mask = np.random.default_rng(0).random((50, 60)) < density
    mask[21:28] = False
    statistics, result = RepairStatistics(60), PageResult(height=50, width=60)
    for top in range(0, 50, band_height):
        statistics.add_band(mask[top : top + band_height])
    statistics.update_result(result)
    assert result.defect_count == cv2.connectedComponents(mask.view(np.uint8))[0] - 1


@pytest.mark.parametrize("strength", [0, 1])
def test_saved_mask_reproduces_the_repair(strength, repairer):
    image = np.dstack([DUSTY[:293, :331] * gain for gain in (1, 0.9, 0.7)])  # needs padding
    restorer = repairer.with_settings(strength=strength)
    expected, mask, _ = restore_array(restorer, image)
    assert mask.any()
    assert np.array_equal(
        restorer.with_settings(repair=False).clean_array(image, mask=mask), expected
    )


def test_mask_edits_change_only_the_edited_pixels(repairer, repaired, standard):
    expected, mask, _ = repaired
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    erased, added = labels == labels.max(), draw_disks(mask.shape, [(360, 150)], 9)
    result = repairer.clean_array(DUSTY, mask=mask & ~erased | added)
    assert np.array_equal(result[~erased & ~added], expected[~erased & ~added])
    assert np.array_equal(result[erased], standard.clean_array(DUSTY)[erased])
    assert (result != expected)[added].mean() > 0.9
    # A review's edits give the same result as the edited mask.
    assert np.array_equal(restore_array(repairer, DUSTY, excluded=erased, added=added)[0], result)


def test_hole_wider_than_the_tile_context_is_filled_seamlessly(repairer):
    gradient = np.tile(np.linspace(0.3, 0.6, 400, dtype=np.float32), (330, 1))
    hole = draw_disks(gradient.shape, [(200, 165)], 125)
    image = np.where(hole, np.float32(1), add_noise(gradient, level=3))
    untiled = repairer.clean_array(image, mask=hole)
    assert np.abs(untiled - gradient)[hole].max() < 0.05
    tiled = Restorer(tile=160).clean_array(image, mask=hole)
    assert np.abs(tiled - untiled).max() < 2 / 255


def test_protected_pixels_are_unchanged_even_under_a_user_mask(repairer):
    protect = np.zeros(DUSTY.shape, bool)
    protect[:150] = True
    for masks in ({}, {"user": DUSTY > 0.85}):
        result, mask, _ = restore_array(repairer, DUSTY, protect=protect, **masks)
        assert np.array_equal(result[protect], DUSTY[protect])
        assert mask[~protect].any() and not mask[protect].any()


@pytest.mark.parametrize("polarity", ["light", "dark"])
def test_polarity_limits_the_repairs(polarity, repairer):
    image = 1 - add_dust(1 - DUSTY[::-1, ::-1])
    restorer = repairer.with_settings(strength=0, repair_polarity=polarity, repair_sensitivity=0.8)
    change = restorer.clean_array(image) - image
    darkened_count, lightened_count = (change < -0.2).sum(), (change > 0.2).sum()
    counts = (darkened_count, lightened_count)[:: 1 if polarity == "light" else -1]
    assert counts[0] > 200 and counts[1] < counts[0] / 20


def test_max_size_limits_the_width_and_not_the_length(repairer):
    background = add_noise(np.full((296, 400), 0.35, np.float32), level=4)
    centers = np.random.default_rng(1).integers(10, (180, 286), (30, 2))
    specks, blobs = draw_disks(background.shape, centers, 1), np.zeros(background.shape, np.uint8)
    outline = np.array([(0, 0), (11, -3), (14, 7), (6, 12), (-2, 8)])
    for y in range(30, 290, 60):
        cv2.fillPoly(blobs, [outline], 1, offset=(250, y))
    scratch = cv2.line(np.zeros_like(blobs), (330, 10), (370, 280), 1, 2) > 0
    opacity = cv2.GaussianBlur((specks | (blobs > 0) | scratch).astype(np.float32), (0, 0), 0.6)
    image = background + (0.95 - background) * opacity
    restorer = repairer.with_settings(repair_sensitivity=0.8)
    assert restore_array(restorer, image)[1][blobs > 0].mean() > 0.7
    mask = restore_array(restorer.with_settings(repair_max_size=6), image)[1]
    assert not mask[blobs > 0].any() and mask[specks].mean() > 0.8 and mask[scratch].mean() > 0.8


def test_decisions_across_blocks_and_in_windows_match_the_whole_page(repairer):
    image = np.tile(DUSTY[:, :200], (3, 1))
    expected, expected_mask, _ = restore_array(repairer, image)
    tiled_mask = restore_array(repairer.with_settings(tile=176), image)[1]
    assert np.array_equal(tiled_mask, expected_mask)
    page, pipeline = Page.from_array(image[..., None], None), repairer.pipeline
    pixels, mask = pipeline.restore_window(page, (701, 33, 120, 90), pipeline.estimate_noise(page))
    assert mask.any() and np.array_equal(mask, expected_mask[701:821, 33:123])
    assert np.abs(pixels[..., 0] - expected[701:821, 33:123]).max() <= 1 / 255


def test_impulse_noise_is_removed(repairer):
    samples = np.random.default_rng(0).random(CLEAN.shape)
    image = np.select([samples < 0.01, samples > 0.99], [0, 1], CLEAN).astype(np.float32)
    assert compute_psnr(repairer.clean_array(image), CLEAN) > compute_psnr(image, CLEAN) + 6


@pytest.mark.parametrize("seed", range(3))
def test_repair_preserves_lamps(seed, repairer, standard):
    image = add_noise(draw_lamps(np.random.default_rng(seed)), level=4)
    assert np.abs(repairer.clean_array(image) - standard.clean_array(image)).max() < 0.3


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (9, 9, 3)])
def test_tiny_images_are_repaired_without_error(shape, repairer):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for mask in (None, np.ones(shape[:2], bool)):
        assert repairer.clean_array(image, mask=mask).shape == shape


def test_peak_memory_of_repair_is_independent_of_page_height(monkeypatch):
    monkeypatch.setattr("restorer.formats.base._BAND_PIXEL_COUNT", 20_000)
    restorer, period = Restorer(repair=True, strength=0, jobs=1, tile=352), DUSTY[:, :128, None]
    peaks = []
    for height in (2_500, 6_500):
        page = replace(
            Page.from_array(period, None),
            height=height,
            read=lambda top, bottom: period.take(range(top, bottom), axis=0, mode="wrap"),
        )
        estimate = restorer.pipeline.estimate_noise(page)
        result = PageResult(height=height, width=page.width)
        tracemalloc.start()
        try:
            bands = restorer.pipeline.restore_page(page, result, noise_estimate=estimate)
            assert sum(map(len, bands)) == height and result.defect_count > height / 100
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < 4_000 * period[0].nbytes / 2
