"""Loading and generating the images that a training run samples from."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator

from restorer.array_types import FloatArray
from restorer.discovery import find_images
from restorer.errors import UsageError
from restorer.formats.grayscale import read_grayscale
from restorer.training.data import synthetic_graphics as graphics
from restorer.training.data import synthetic_images as scans
from restorer.training.data.image_pool import ImagePool, PoolMixture, generate_images
from restorer.training.data.textures import select_textures
from restorer.training.recipe import Recipe
from restorer.utils.system import get_cpu_count

BUILTIN_PHOTOS = Path(__file__).parent / "photos"
VALIDATION_STRIDE = 16  # one image in this many is for validation
_PHOTO_SCALES = (1.0, 0.78, 0.58)
_ARTIFACT_FREE_SCALE = 0.55  # at which a lossy codec's artifacts no longer resemble noise
ImageGenerator = Callable[[Generator], FloatArray]


@dataclass(frozen=True)
class DataPaths:
    """The options of `restorer train` that name data. Only `clean` is required."""

    clean: Path
    lossy: Path | None = None
    outlines: Path | None = None
    opacity: Path | None = None
    grain: Path | None = None
    fonts: Path | None = None

    def list_fonts(self) -> list[Path]:
        if self.fonts is None:
            return []
        if paths := sorted(self.fonts.rglob("*.[ot]tf", case_sensitive=False)):
            return paths
        raise UsageError(f"--fonts {self.fonts} contains no .ttf or .otf file")


def read_images(directory: Path | None) -> list[FloatArray]:
    """Every image under `directory`, as a float16 gray plane from 0 to 1."""
    paths = find_images(directory).values() if directory else []
    with ThreadPoolExecutor(get_cpu_count()) as executor:
        return list(executor.map(lambda path: read_grayscale(path).astype(np.float16), paths))


def get_image_generators(fonts: Sequence[Path] = ()) -> dict[str, list[ImageGenerator]]:
    """The generators of each synthetic group. A repeated generator is more frequent."""
    printed_page = partial(scans.draw_printed_page, fonts=fonts)
    return {
        "general": [
            *(printed_page, scans.draw_handwritten_page, scans.draw_dead_leaves),
            *(scans.draw_twigs_and_wires, scans.draw_night_sky, scans.draw_fabric),
            *[scans.draw_halftone] * 4,
            *[scans.draw_fibers] * 2,
        ],
        "graphics": [
            *[partial(graphics.draw_small_print, fonts=fonts)] * 3,
            *[graphics.draw_star_field] * 2,
            *[partial(graphics.draw_chart, fonts=fonts)] * 2,
            partial(graphics.draw_clipped_page, fonts=fonts),
            *(graphics.draw_bilevel_screen, graphics.draw_engraving),
        ],
        # What a repairer could mistake for dust, hairs and scratches.
        "hard_negatives": [
            *[scans.draw_eyes_and_beads, scans.draw_lamps, scans.draw_fabric] * 2,
            *(scans.draw_twigs_and_wires, scans.draw_night_sky, scans.draw_halftone),
            partial(graphics.draw_chart, fonts=fonts),
        ],
        "writing": [
            *[printed_page, partial(scans.draw_large_print, fonts=fonts)] * 2,
            *[scans.draw_handwritten_page] * 2,
            partial(graphics.draw_small_print, fonts=fonts),
        ],
    }


def _draw_any(generators: Sequence[ImageGenerator], rng: Generator) -> FloatArray:
    return generators[int(rng.integers(len(generators)))](rng).astype(np.float16)


def split_validation[Item](items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
    """The training items and the validation items. A single item is in both."""
    training = [item for index, item in enumerate(items) if index % VALIDATION_STRIDE]
    return training or items, items[::VALIDATION_STRIDE]


def _resize_photos(
    photos: Sequence[FloatArray], scales: Sequence[float]
) -> tuple[list[FloatArray], list[float]]:
    """Each photograph at each scale, and a sampling weight that grows with size and texture."""
    resized, weights = [], []
    for photo in photos:
        plane = photo.astype(np.float32)
        texture = float(np.abs(np.diff(plane[::8], append=0)).mean() * 255) ** 0.5
        for scale in scales:
            size = [max(round(side * scale), 1) for side in plane.shape[::-1]]
            resized.append(cv2.resize(plane, size, interpolation=cv2.INTER_AREA).astype(np.float16))
            weights.append(scale**2 * (0.7 + min(texture, 3)) * resized[-1].size ** 0.5)
    return resized, weights


def _create_photo_pools(
    photos: Sequence[FloatArray],
    lossy_photos: Sequence[FloatArray],
    recipe: Recipe,
    device: torch.device,
) -> dict[str, ImagePool]:
    is_repairer = recipe.role == "repairer"
    groups = {"photos": _resize_photos(photos, _PHOTO_SCALES)}
    if lossy_photos:
        scale = 1.0 if is_repairer else _ARTIFACT_FREE_SCALE
        groups["lossy_photos"] = _resize_photos(lossy_photos, [scale])
    if recipe.scenes.texture_fraction:
        candidates = [image for resized, _ in groups.values() for image in resized]
        groups["textures"] = select_textures(candidates), []
    return {name: ImagePool(images, device, weights) for name, (images, weights) in groups.items()}


def create_scene_mixtures(
    photos: Sequence[FloatArray],
    paths: DataPaths,
    recipe: Recipe,
    default_synthetic_weights: Mapping[str, float],
    device: torch.device,
) -> tuple[PoolMixture, PoolMixture]:
    """The clean images for training and for validation, mixed as `recipe` says."""
    lossy_fraction = recipe.scenes.lossy_fraction if paths.lossy else 0
    lossy_photos = read_images(paths.lossy if lossy_fraction else None)
    splits = [
        _create_photo_pools(*subsets, recipe, device)
        for subsets in zip(split_validation(photos), split_validation(lossy_photos), strict=True)
    ]
    photo_fraction, texture_fraction = 1 - recipe.synthetic_fraction, recipe.scenes.texture_fraction
    weights = {
        "photos": photo_fraction * (1 - texture_fraction) * (1 - lossy_fraction),
        "lossy_photos": photo_fraction * (1 - texture_fraction) * lossy_fraction,
        "textures": photo_fraction * texture_fraction,
    }

    generators = get_image_generators(paths.list_fonts())
    synthetic_weights = recipe.scenes.synthetic_weights or default_synthetic_weights
    count = min(8 + 2 * len(photos), recipe.scenes.max_synthetic_count)
    for name, weight in synthetic_weights.items():
        generated = generate_images(partial(_draw_any, generators[name]), count, [*name.encode()])
        for pools, subset in zip(splits, split_validation(generated), strict=True):
            pools[name] = ImagePool(subset, device)
        weights[name] = recipe.synthetic_fraction * weight / sum(synthetic_weights.values())
    return PoolMixture(splits[0], weights), PoolMixture(splits[1], weights)
