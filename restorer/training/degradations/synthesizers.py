"""Assembling a run's scenes, noise and defects from its recipe and its data."""

from collections.abc import Sequence

import numpy as np
import torch

from restorer.array_types import FloatArray
from restorer.training.data.image_pool import ImagePool
from restorer.training.data.sources import (
    DataPaths,
    create_scene_mixtures,
    read_images,
    split_validation,
)
from restorer.training.degradations.defect_masks import get_mask_generators, read_outlines
from restorer.training.degradations.defects import DefectModel
from restorer.training.degradations.noise import NoiseModel
from restorer.training.degradations.scans import ScanSynthesizer
from restorer.training.recipe import Recipe


def _create_defect_models(
    paths: DataPaths, recipe: Recipe, photo_count: int, device: torch.device
) -> list[DefectModel | None]:
    """For training and for validation. They share the opacity maps, but no outline or mask."""
    probability = recipe.defects.probability
    if probability is None:
        probability = 0.76 if recipe.role == "repairer" else 0.05
    if not probability and recipe.role != "repairer":
        return [None, None]
    outlines = read_outlines(paths.outlines) if paths.outlines else []
    opacity_maps = [
        np.rint(x * np.float32(255)).astype(np.uint8) for x in read_images(paths.opacity)
    ]
    mask_count = round(
        min(64 * photo_count, recipe.defects.max_mask_count) * min(2 * probability, 1)
    )
    return [
        DefectModel.generate(
            get_mask_generators(subset, opacity_maps, paths.list_fonts()),
            count,
            seed,
            recipe.defects,
            probability,
            device,
        )
        for seed, (subset, count) in enumerate(
            zip(split_validation(outlines), (mask_count, mask_count // 32), strict=True)
        )
    ]


def create_synthesizers(
    photos: Sequence[FloatArray], paths: DataPaths, recipe: Recipe, device: torch.device
) -> tuple[ScanSynthesizer, ScanSynthesizer]:
    """The synthesizers for training and for validation."""
    synthetic_weights = {"general": 0.5, "graphics": 0.5}
    if recipe.role == "repairer":
        synthetic_weights = {"hard_negatives": 0.45, "writing": 0.55}
    mixtures = create_scene_mixtures(photos, paths, recipe, synthetic_weights, device)
    grain = read_images(paths.grain)
    noise = NoiseModel(recipe.grain, ImagePool(grain, device) if grain else None)
    defects = _create_defect_models(paths, recipe, len(photos), device)
    training, validation = (
        ScanSynthesizer(mixtures[index], recipe.scenes, noise, defects[index]) for index in (0, 1)
    )
    return training, validation
