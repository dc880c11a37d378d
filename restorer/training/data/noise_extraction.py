"""Pairs from noisy scans alone: the noise of their flattest parts, added to clean images."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from restorer.array_types import FloatArray
from restorer.errors import ScanError
from restorer.formats.base import Page
from restorer.formats.grayscale import to_grayscale_page
from restorer.formats.io import open_scan
from restorer.pipeline.pipeline import Pipeline
from restorer.training.data.paired_patches import PairedPatch

_BLOCK_SIZE = 48
_BLOCKS_PER_SIDE = 4
SCENE_SIZE = _BLOCKS_PER_SIDE * _BLOCK_SIZE
_FLATTEST_FRACTION = 0.08
_MIN_BLOCK_COUNT = 4


def _extract_blocks(page: Page) -> FloatArray:
    def compute_origins(side: int, max_count: int) -> FloatArray:
        count = min(3 * side // _BLOCK_SIZE, max_count)
        return np.linspace(0, side - _BLOCK_SIZE, count).astype(int)

    columns = compute_origins(page.width, 48)[:, None] + np.arange(_BLOCK_SIZE)
    bands = (page.read(top, top + _BLOCK_SIZE)[..., 0] for top in compute_origins(page.height, 32))
    return np.concatenate([band[:, columns].swapaxes(0, 1) for band in bands])


def _detrend_blocks(blocks: FloatArray) -> FloatArray:
    """Subtract each block's best cubic polynomial."""
    y, x = np.mgrid[-1 : 1 : _BLOCK_SIZE * 1j, -1 : 1 : _BLOCK_SIZE * 1j].reshape(2, -1)
    basis = np.linalg.qr(np.stack([y**a * x**b for a in range(4) for b in range(4 - a)], 1))[0]
    rows = blocks.reshape(len(blocks), -1)
    return (rows - rows @ basis @ basis.T).reshape(blocks.shape).astype(np.float32)


def synthesize_pairs_from_noise(
    path: Path, pipeline: Pipeline, scenes: FloatArray, rng: Generator
) -> list[PairedPatch]:
    """One pair for each of `scenes`: float32 of (count, SCENE_SIZE, SCENE_SIZE), from 0 to 1."""
    with open_scan(path) as scan:
        page = to_grayscale_page(scan.main_page)
        if min(page.height, page.width) < 2 * _BLOCK_SIZE:
            raise ScanError(
                f"size is {page.width} x {page.height}, and the minimum side is {2 * _BLOCK_SIZE}"
            )
        region = pipeline.estimate_noise(page).whole_page
        profile, blocks = (
            region.profiles[0].clamp_min_sigma(0),
            region.encode(_extract_blocks(page)),
        )
    intensity = np.median(blocks, (1, 2))
    noise = _detrend_blocks(blocks) / profile.lookup_sigma(intensity)[:, None, None]
    # Borders, mounts and clipped highlights are flat because they have no grain.
    is_unclipped = np.abs((intensity - profile.black_level) / profile.dynamic_range - 0.5) < 0.46
    noise = noise[is_unclipped & (noise.std((1, 2)) > 0.5)]
    if len(noise) < _MIN_BLOCK_COUNT:
        raise ScanError(f"{len(noise)} blocks contain grain, and the minimum is {_MIN_BLOCK_COUNT}")
    structure = [cv2.GaussianBlur(cv2.medianBlur(block, 5), (0, 0), 2).std() for block in noise]
    count = max(round(len(noise) * _FLATTEST_FRACTION), _MIN_BLOCK_COUNT)
    noise = noise[np.argsort(structure)[:count]]

    pairs = []
    for clean in profile.black_level + profile.dynamic_range * scenes:
        grid = noise[rng.integers(count, size=(_BLOCKS_PER_SIDE, _BLOCKS_PER_SIDE))]
        noisy = clean + grid.swapaxes(1, 2).reshape(clean.shape) * profile.lookup_sigma(clean)
        pairs.append(PairedPatch(noisy, clean, profile.crop_to_window((0.5, 0.5, 0.5, 0.5))))
    return pairs
