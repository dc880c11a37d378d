"""The downscaler, and access copies made with `max_side` and `quality`."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from helpers import compute_psnr, load_test_image, quantize_image
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from restorer.formats.base import Page, rechunk_bands
from restorer.formats.downscaling import downscale_bands

RGB = quantize_image(np.dstack([load_test_image()[100:220, n : n + 180] for n in (0, 9, 18)]), "u1")


def downscale(page, height, width, band_height=50):
    bands = rechunk_bands(page.iter_bands(), band_height)
    return np.concatenate(list(downscale_bands(bands, page, height, width)))


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(1, 300)] * 2), st.tuples(*[st.floats(0, 1)] * 2), st.integers(1, 200)
)
def test_downscaler_matches_pillow_for_any_band_height(size, scales, band_height):
    pixels = np.random.default_rng(0).random((*size, 1), np.float32)
    height, width = (max(round(n * scale), 1) for n, scale in zip(size, scales, strict=True))
    page = Page.from_array(pixels, None)
    actual = downscale(page, height, width, band_height)
    expected = Image.fromarray(pixels[..., 0]).resize((width, height), Image.Resampling.LANCZOS)
    assert np.abs(actual[..., 0] - expected).max() < 1e-4
    assert np.array_equal(actual, downscale(page, height, width))


@pytest.mark.parametrize("missing", [np.nan, -9999])
def test_missing_samples_do_not_spread(missing):
    pixels = np.full((90, 90, 1), 0.5, np.float32)
    pixels[30:60, 30:60] = missing
    page = replace(Page.from_array(pixels, None), no_data=None if np.isnan(missing) else missing)
    assert np.allclose(downscale(page, 30, 30), pixels[::3, ::3], atol=1e-5, equal_nan=True)


def test_transparent_color_does_not_spread():
    pixels = np.zeros((40, 40, 2), np.uint8)
    pixels[:, 21:] = 200, 255
    result = downscale(Page.from_array(pixels, 255), 10, 10)
    assert set(result[result[..., 1] > 0, 0].tolist()) == {200}


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "jp2", "webp", "bmp", "ppm"])
@pytest.mark.parametrize("format_name", [None, "jpeg", "tiff"])
def test_max_side_reduces_pixels_and_resolution(suffix, format_name, tmp_path, write_inverted):
    exif = Image.Exif()
    exif.update({282: 600.0, 283: 600.0, 296: 2, 34665: {40962: 180, 40963: 120}})
    options = {"dpi": (600, 600), "exif": exif.tobytes(), "lossless": True, "quality": 100}
    options["subsampling"] = "4:4:4"
    options = {"tif": {"dpi": (600, 600)}, "jp2": {}}.get(suffix, options)
    Image.fromarray(RGB).save(source := tmp_path / f"scan.{suffix}", **options)

    with Image.open(write_inverted(source, max_side=60, format=format_name).path) as image:
        expected = Image.fromarray(~RGB).resize((60, 40), Image.Resampling.LANCZOS)
        assert compute_psnr(np.asarray(image), np.asarray(expected) / 255) > 40
        if suffix not in ("jp2", "ppm"):
            tags = image.getexif()
            resolutions = [*image.info.get("dpi", ()), *filter(None, map(tags.get, (282, 283)))]
            assert {round(float(value)) for value in resolutions} == {200}
            assert tags.get_ifd(34665).get(40962, 60) == 60


def test_max_side_never_enlarges(tmp_path, write_inverted):
    tifffile.imwrite(source := tmp_path / "scan.tif", RGB)
    assert np.array_equal(tifffile.imread(write_inverted(source, max_side=999).path), ~RGB)


@pytest.mark.parametrize("suffix", ["tif", "png", "bmp"])
@pytest.mark.parametrize("mode", ["1", "P"])
def test_reduced_dither_becomes_continuous_tone(mode, suffix, tmp_path, write_inverted):
    image = Image.new("RGB", (120, 90), (120, 120, 120)).convert(mode)
    image.save(source := tmp_path / f"scan.{suffix}")
    with Image.open(write_inverted(source, invert=False, max_side=20).path) as result:
        assert result.size == (20, 15)
        assert np.abs(np.asarray(result.convert("L"), int) - 120).max() < 10


@pytest.mark.parametrize("format_name", ["jpeg", "webp", "jp2"])
def test_quality_trades_size_for_fidelity(format_name, tmp_path, write_inverted):
    tifffile.imwrite(source := tmp_path / "scan.tif", RGB)
    paths = [write_inverted(source, format=format_name, quality=q).path for q in (30, 85, None)]
    sizes, psnrs = [path.stat().st_size for path in paths], []
    for path in paths:
        with Image.open(path) as image:
            psnrs.append(compute_psnr(np.asarray(image), ~RGB / 255))
    assert sizes[0] < sizes[1] < sizes[2] and 24 < psnrs[0] < psnrs[1] < psnrs[2]
