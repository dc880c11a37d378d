"""Default settings preserve whatever a scan holds: pages, charts, screens, marks and no-data."""

import json
import os
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import pytest
import skimage.data
import tifffile
from helpers import add_noise, compute_psnr, load_test_image, quantize_image, run_cli
from threadpoolctl import threadpool_info, threadpool_limits

from restorer import Restorer
from restorer.errors import ScanError
from restorer.formats.base import Page
from restorer.models.serialization import load_model, save_model
from restorer.results import PageResult

CLEAN = load_test_image("astronaut")[:256, 60:316]
NOISY = add_noise(CLEAN)


def generate_page(rng, shape, line_count=None):
    ink = np.zeros(shape, np.uint8)
    scale = rng.uniform(0.5, 1.2)
    for index in range(line_count or shape[0] // 20):
        text = "".join(rng.choice(list("abcdefghilmnorstu   1952"), 9 if line_count else 50))
        cv2.putText(ink, text, (8, 30 + int(index * 30 * scale)), 0, scale, 255, 1, cv2.LINE_AA)
    return 1 - 0.9 * ink / 255


def generate_caption(rng, shape):
    return generate_page(rng, shape, line_count=1)


def generate_chart(rng, shape):
    rows, columns = np.indices(shape) + rng.integers(16)
    pitch = rng.choice([4, 8, 10, 16, 25])
    chart = 1 - rng.uniform(0.2, 1) * ((rows % pitch == 0) | (columns % pitch == 0))
    points = np.stack([np.linspace(0, shape[1], 12), rng.uniform(0, shape[0], 12)], 1)
    return cv2.polylines(chart, [points.astype(np.int32)], False, 0.0, 2) if pitch > 10 else chart


def generate_screen(rng, shape):
    rows, columns = np.indices(shape) + rng.integers(8)
    angle, frequency = np.radians(rng.choice([0, 15, 45])), 2 * np.pi / rng.choice([2, 4, 5.66, 8])
    screen = np.cos((columns * np.cos(angle) + rows * np.sin(angle)) * frequency)
    if rng.random() < 0.5:
        return 0.5 + 0.3 * np.sign(screen)
    screen += np.cos((rows * np.cos(angle) - columns * np.sin(angle)) * frequency)
    return 1.0 * (0.2 + 0.6 * columns / shape[1] > 0.5 + screen / 4)


def generate_sparse_marks(rng, shape):
    marks = np.ones(shape)
    for _ in range(rng.choice([1, 5, 40])):
        center = int(rng.integers(shape[1])), int(rng.integers(shape[0]))
        cv2.drawMarker(marks, center, rng.uniform(0, 0.3), int(rng.integers(3)), 7)
    return marks


def generate_flat_field(rng, shape):
    return np.full(shape, rng.choice([0, 0.02, 0.5, 1]))


def generate_clipped_field(rng, shape):
    return np.broadcast_to(np.linspace(rng.uniform(0, 0.97), 1.3, shape[1]), shape)


GENERATORS = [
    generate_page,
    generate_caption,
    generate_chart,
    generate_screen,
    generate_sparse_marks,
    generate_flat_field,
    generate_clipped_field,
]
DEPTHS = [("u1", 255), ("u2", 4095), ("u2", 65535), ("i2", 32767), ("f4", 1)]


def generate_scan(generator, seed):
    """Return the content (0 to 1), its scan, the scan's white and its noise sigma."""
    rng = np.random.default_rng([seed, GENERATORS.index(generator)])
    content = generator(rng, tuple(rng.integers(100, 260, 2))).astype(np.float32)
    if blur_sigma := rng.choice([0, 0.6]):
        content = cv2.GaussianBlur(content, (0, 0), blur_sigma)
    content *= rng.choice([0.9, 1, 1.1])
    content = 1 - content if seed % 2 else content
    level = int(rng.choice([0, 0, 3, 10]))
    scan = add_noise(content, level=level, size=rng.choice([0, 0.8]), seed=seed).clip(0, 1)
    dtype, white = DEPTHS[seed % len(DEPTHS)]
    scan = scan if white == 1 else np.rint(scan * white)
    return content.clip(0, 1), scan.astype(dtype), white, level / 255


def clean_page(restorer, page):
    result = PageResult(height=page.height, width=page.width)
    return page.assemble_bands(
        restorer.pipeline.restore_page(page, result) or page.iter_bands()
    ), result


@pytest.mark.parametrize("seed", range(2 * len(DEPTHS)))
@pytest.mark.parametrize("generator", GENERATORS)
def test_generated_content_is_preserved(generator, seed, standard):
    content, scan, white, sigma = generate_scan(generator, seed)
    peak = None if white == 1 else np.iinfo(scan.dtype).max
    pixels, result = clean_page(standard, Page.from_array(scan[..., None], peak))
    cleaned, source = pixels[..., 0] / white, scan / white
    assert np.abs(cv2.blur(cleaned - source, (32, 32))).max() < 0.02 + sigma / 2
    assert np.abs(cleaned - content).max() < 0.3 + 3 * sigma
    assert compute_psnr(cleaned, content) > min(compute_psnr(source, content) - 1, 30)
    json.dumps(msgspec.to_builtins(result), allow_nan=False)


@pytest.mark.parametrize("values", [(0, 255), (20, 235), (0, 65535), (4095, 0), (0.2, 0.8)])
def test_bilevel_content_is_unchanged_at_any_depth(values, standard):
    dtype = np.min_scalar_type(max(values)) if max(values) > 1 else np.float32
    dither = np.random.default_rng(0).random(CLEAN.shape) < CLEAN
    source = np.where(dither, *values).astype(dtype)
    for pixels in (source, np.dstack([source] * 3)):
        assert np.array_equal(standard.clean_array(pixels), pixels)


@pytest.mark.parametrize("coverage", ["block", "most", "scattered"])
@pytest.mark.parametrize(
    ("dtype", "scale", "sentinel", "is_declared"),
    [
        ("f4", 1, -9999, False),
        ("f4", 1, np.nan, False),
        ("f4", 1, np.inf, False),
        ("f4", 1, np.finfo("f4").min, False),
        ("f8", 8000, -9999, False),
        ("i2", 10000, -32768, False),
        ("u2", 2000, 65535, False),
        ("u1", 200, 255, True),
    ],
)
def test_no_data_is_preserved_and_disturbs_nothing(
    dtype, scale, sentinel, is_declared, coverage, standard
):
    source = (NOISY.clip(0, 1) * scale).astype(dtype)[..., None]
    mask = np.zeros(CLEAN.shape, bool)
    if coverage == "scattered":
        mask = np.random.default_rng(0).random(CLEAN.shape) < 0.03
    else:
        mask[np.s_[:, :160] if coverage == "most" else np.s_[100:130, 100:130]] = True
    page = Page.from_array(source, None if dtype[0] == "f" else np.iinfo(dtype).max)
    expected, expected_result = clean_page(standard, page)
    source[mask] = sentinel
    actual, result = clean_page(standard, replace(page, no_data=sentinel if is_declared else None))
    assert np.array_equal(actual[mask], source[mask], equal_nan=True)
    assert result.noise.level == pytest.approx(expected_result.noise.level, rel=0.15)
    is_neighbor = cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)).view(bool) & ~mask
    actual_psnr, expected_psnr = (
        compute_psnr(pixels[is_neighbor, 0] / scale, CLEAN[is_neighbor])
        for pixels in (actual, expected)
    )
    assert actual_psnr > expected_psnr - 1


def test_valid_pixels_never_become_the_declared_no_data_value(standard):
    source = quantize_image(NOISY, np.uint8)[..., None]
    pixels, _ = clean_page(standard, replace(Page.from_array(source, 255), no_data=100))
    assert np.array_equal(pixels == 100, source == 100)


def test_page_of_only_no_data_is_unchanged(standard):
    source = np.full((64, 64), np.nan, np.float32)
    assert np.isnan(standard.clean_array(source)).all()


@pytest.mark.parametrize(
    ("tensor_name", "corrupt", "message"),
    [
        ("tail.bias", lambda tensor: tensor + 3, "mean change"),
        ("tail.bias", lambda tensor: tensor + np.float16([9, -9, -9, 9]), "RMS change"),
        ("tail.bias", lambda tensor: tensor * np.nan, "not finite"),
    ],
)
def test_output_check_fails_the_file_of_a_corrupt_model(tensor_name, corrupt, message, tmp_path):
    model = load_model("fast")
    tensors = dict(model.tensors)
    (key,) = (key for key in tensors if key.endswith(tensor_name))
    tensors[key] = corrupt(tensors[key])
    save_model(tmp_path / "corrupt.safetensors", model.card, tensors)
    tifffile.imwrite(tmp_path / "scan.tif", quantize_image(NOISY))
    restorer = Restorer(tmp_path / "corrupt.safetensors", exact=True)
    with pytest.raises(ScanError, match=f"output check failed.*{message}"):
        restorer.clean_file(tmp_path / "scan.tif", tmp_path / "result.tif")
    assert sorted(os.listdir(tmp_path)) == ["corrupt.safetensors", "scan.tif"]


def test_api_and_command_give_equal_pixels_for_any_blas_thread_count(standard, tmp_path):
    source = quantize_image(add_noise(skimage.data.astronaut() / np.float32(255)))
    tifffile.imwrite(tmp_path / "scan.tif", source)
    run_cli("clean", tmp_path / "scan.tif", tmp_path / "output")
    with threadpool_limits(2, user_api="blas"):
        host_setting = threadpool_info()
        pixels = standard.clean_array(source)
        assert threadpool_info() == host_setting
    assert np.array_equal(pixels, tifffile.imread(tmp_path / "output/scan.tif"))
