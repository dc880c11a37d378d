"""Pyramids, tone curves, repair lists and the shapes of edits."""

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from helpers import load_test_image, quantize_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from restorer.edits import BrushStroke, ProtectedRegion, RejectedRepair, rasterize_shapes
from restorer.review import pyramid, repairs
from restorer.review.display import DisplayCurve, apply_orientation
from restorer.review.page_reader import PageReader

COLOR_IMAGE = skimage.data.astronaut()[::4, ::4] / np.float32(255)
GRAY_IMAGE = load_test_image()[::4, ::4, None]


def create_reader(path, pixels):
    tifffile.imwrite(path, pixels)
    return PageReader(path, 0)


def simulate_negative(positive):
    """A linear scan of masked color film."""
    return np.array([0.8, 0.32, 0.13]) * (0.02 / (positive**2.2 + 0.02)) ** 0.6


def test_pyramid_levels_are_block_means_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid, "TILE_SIZE", 16)
    monkeypatch.setattr(pyramid, "_MAX_RETAINED_PIXEL_COUNT", 3000)
    monkeypatch.setattr(pyramid, "_MAX_CACHE_BYTES", 20_000)
    pixels = np.random.default_rng(0).integers(0, 65536, (203, 150, 3), np.uint16)
    levels = pyramid.Pyramid(create_reader(tmp_path / "a.tif", pixels))
    for level in range(5):
        factor = 2**level
        rows, columns = (range(-(-size // (16 * factor))) for size in pixels.shape[:2])
        actual = np.vstack(
            [np.hstack([levels.get_tile(level, r, c) for c in columns]) for r in rows]
        )
        height, width = 203 // factor, 150 // factor
        blocks = pixels[: height * factor, : width * factor].reshape(
            height, factor, width, factor, 3
        )
        assert actual.shape == (-(-203 // factor), -(-150 // factor), 3)
        assert np.abs(actual[:height, :width] - blocks.mean((1, 3))).max() <= 1.5
        assert levels.byte_count < pixels.nbytes / 3


@pytest.mark.parametrize(
    "pixels",
    [
        quantize_image(GRAY_IMAGE) >> 4,
        quantize_image(GRAY_IMAGE).astype(np.uint32) << 16,
        (GRAY_IMAGE * 2000 - 500).astype(np.int16),
        np.where(np.arange(128)[:, None] < 3, -9999, GRAY_IMAGE * 80).astype(np.float32),
        np.where(np.arange(128)[:, None] < 3, np.nan, GRAY_IMAGE).astype(np.float32),
    ],
    ids=["12 bits in 16", "uint32", "signed", "no-data", "NaN"],
)
def test_every_sample_type_fills_the_display_range(tmp_path, pixels):
    reader = create_reader(tmp_path / "a.tif", pixels[..., 0])
    curve = DisplayCurve.fit(reader.thumbnail, "auto", reader.is_high_depth)
    displayed = curve.render(reader.read_window(0, 0, 128, 128))
    assert np.abs(displayed - 255 * GRAY_IMAGE)[:, 3:].mean() < 15


@pytest.mark.parametrize(
    ("stored", "requested_mode", "expected_mode", "positive"),
    [
        (COLOR_IMAGE, "auto", "stored", COLOR_IMAGE),
        (0.4 * COLOR_IMAGE**2.2, "auto", "linear", COLOR_IMAGE),
        (simulate_negative(COLOR_IMAGE), "auto", "negative", COLOR_IMAGE),
        (simulate_negative(COLOR_IMAGE) ** (1 / 2.2), "auto", "negative", COLOR_IMAGE),
        (simulate_negative(GRAY_IMAGE)[..., :1], "negative", "negative", GRAY_IMAGE),
    ],
)
def test_linear_scans_and_negatives_look_like_the_positive(
    stored, requested_mode, expected_mode, positive
):
    curve = DisplayCurve.fit(quantize_image(stored), requested_mode, is_high_depth=True)
    assert curve.mode == expected_mode
    assert np.abs(curve.render(quantize_image(stored)) - 255 * positive).mean() < 14


@pytest.mark.parametrize(
    "tint", [(0.86, 0.74, 0.5), (0.9, 0.55, 0.5)], ids=["sepia", "faded slide"]
)
@pytest.mark.parametrize("gamma", [1, 2.2])
def test_warm_positives_are_not_inverted(tint, gamma):
    stored = quantize_image(((0.2 + 0.8 * GRAY_IMAGE) * tint) ** gamma)
    assert DisplayCurve.fit(stored, "auto", is_high_depth=True).mode != "negative"


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    (image := Image.fromarray(pixels)).getexif()[274] = orientation
    assert np.array_equal(apply_orientation(pixels, orientation), ImageOps.exif_transpose(image))


def test_repairs_are_ranked_by_change_and_rejected_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(repairs, "_BAND_PIXEL_COUNT", 64 * 100)
    labels = np.zeros((120, 100), np.uint8)
    labels[:3, :3] = 1  # in a corner
    cv2.circle(labels, (50, 68), 15, 2, 1)  # a ring across the default band boundary
    labels[67:69, 49:51] = 3  # inside the ring
    labels[67, 52] = 4  # one pixel away from that
    before = np.array([0, 250, 5, 200, 100], np.uint8)[labels]
    readers = [
        create_reader(tmp_path / f"{n}.tif", each) for n, each in enumerate([before, 0 * before])
    ]
    found = repairs.find_repairs(lambda top, bottom: labels[top:bottom] > 0, *readers)
    for repair, label in zip(found, [1, 3, 2, 4], strict=True):
        assert repair.pixel_count == np.sum(labels == label)
        assert repair.change == pytest.approx(before[labels == label].sum() / 255, abs=1e-3)
        read_rows = rasterize_shapes(
            [RejectedRepair(contours=repair.contours)], RejectedRepair, 0, 120, 100
        )
        mask = np.vstack([read_rows(top, top + 7) for top in range(0, 120, 7)])
        assert np.array_equal(mask & (labels > 0), labels == label)


coordinates = st.integers(0, 70)


@given(
    st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=4),
    st.floats(0.5, 12),
    st.integers(1, 60),
)
def test_shapes_do_not_depend_on_the_band_size(points, radius, step):
    (x, y), size = points[0], 60
    shapes = [
        BrushStroke(points=points, radius=radius),
        ProtectedRegion(x=x, y=y, width=9, height=5),
    ]
    for shape in shapes:
        read_rows = rasterize_shapes(shapes, type(shape), 0, size, size)
        mask = read_rows(0, size)
        assert np.array_equal(
            np.vstack([read_rows(top, top + step) for top in range(0, size, step)]), mask
        )
        assert max(x, y) >= size or mask[y, x]
        assert rasterize_shapes(shapes, type(shape), 1, size, size) is None
