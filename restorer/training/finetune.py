"""`restorer finetune`: from the user's scans to a model, and its measured gain."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from restorer.api import Restorer
from restorer.array_types import FloatArray
from restorer.discovery import find_images, match_pairs
from restorer.errors import ScanError, UsageError
from restorer.imaging.metrics import compute_psnr
from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.normalization import normalize_tile
from restorer.models.factory import export_tensors, load_network
from restorer.models.serialization import save_model
from restorer.training.data.noise_extraction import SCENE_SIZE, synthesize_pairs_from_noise
from restorer.training.data.paired_patches import PairedPatch, extract_paired_patches
from restorer.training.data.sampling import Sampler
from restorer.training.data.scenes import sample_scenes
from restorer.training.data.sources import BUILTIN_PHOTOS, DataPaths, read_images
from restorer.training.degradations.scans import ScanSynthesizer, simulate_scans
from restorer.training.degradations.synthesizers import create_synthesizers
from restorer.training.recipe import Recipe
from restorer.training.tasks.denoiser import DenoiserExamples
from restorer.training.tasks.finetune import FinetuneTask
from restorer.training.train import TrainingResult, prepare_checkpoint_path
from restorer.training.trainer import ProgressCallback, Trainer, get_training_device

_MAX_PATCH_COUNT, _MAX_PATCHES_PER_IMAGE = 800, 48
_MIN_COUNT_FOR_IMAGE_SPLIT = 4  # with fewer images, validation takes patches of each
_MIN_PSNR_GAIN_DB = 0.05  # less is within the variation between runs
_MAX_CONCURRENT_PAIRS = 2  # each may hold two whole scans in memory
ImagePatches = Sequence[PairedPatch]


@dataclass(frozen=True)
class FinetuneResult(TrainingResult):
    validation_description: str
    improved: bool  # whether the model file was written


def _load_patches(
    noisy_path: Path,
    clean_path: Path | None,
    base: Restorer,
    synthesizer: ScanSynthesizer,
    on_warning: Callable[[str], None],
) -> dict[str, ImagePatches]:
    if clean_path:
        pairs, unmatched = match_pairs(noisy_path, clean_path)
        for name, reason in unmatched.items():
            on_warning(f"left out {name}: {reason}")
        names = [pair.name for pair in pairs]
    else:
        scan_paths = find_images(noisy_path)
        names = list(scan_paths)
    count = min(max(_MAX_PATCH_COUNT // max(len(names), 1), 2), _MAX_PATCHES_PER_IMAGE)

    def load_image(index: int) -> ImagePatches | ScanError:
        try:
            if clean_path:
                pair = pairs[index]
                patches = extract_paired_patches(pair.noisy, pair.clean, base.pipeline, count)
                return [patch.encode() for patch in patches]
            sampler = Sampler.from_seed(count, get_training_device(), index)
            options = synthesizer.scene_options
            scenes = sample_scenes(synthesizer.mixture, sampler, SCENE_SIZE, options)[0].clamp(0, 1)
            path, rng = scan_paths[names[index]], np.random.default_rng(index)
            return synthesize_pairs_from_noise(path, base.pipeline, scenes.cpu().numpy(), rng)
        except ScanError as error:
            return error

    images = {}
    with ThreadPoolExecutor(min(base.settings.jobs or 2, _MAX_CONCURRENT_PAIRS)) as executor:
        for name, result in zip(names, executor.map(load_image, range(len(names))), strict=True):
            if isinstance(result, ScanError):
                on_warning(f"left out {name}: {result}")
            else:
                images[name] = result
    if not images:
        raise UsageError(f"--noisy {noisy_path} has no image that can be trained on")
    return images


def _split_patches(images: dict[str, ImagePatches]) -> tuple[ImagePatches, list[ImagePatches], str]:
    """The training patches, the validation patches by image, and a description of the latter."""
    if len(images) >= _MIN_COUNT_FOR_IMAGE_SPLIT:
        names = list(images)[2::5]
        training = [patch for name in images if name not in names for patch in images[name]]
        return training, [images[name] for name in names], ", ".join(names)
    training = [x for patches in images.values() for i, x in enumerate(patches) if i % 5 != 1]
    return training, [patches[1::5] for patches in images.values()], "regions of each image"


def _compute_min_relative_sigma(patches: ImagePatches) -> float:
    """Where the noise estimator misses most of the degradation, the model must assume it."""
    error = np.array([np.std(patch.noisy - patch.clean) for patch in patches])
    sigma, dynamic_range = np.array([(x.profile.sigma, x.profile.dynamic_range) for x in patches]).T
    is_missed = np.median(sigma / (error + 1e-9)) < 0.5
    return float(np.median(error / dynamic_range) / 2) if is_missed else 0.0


def _simulate_ordinary_grain(synthesizer: ScanSynthesizer) -> list[ImagePatches]:
    sampler = Sampler.from_seed(24, get_training_device(), 0)
    scenes = sample_scenes(synthesizer.mixture, sampler, 160, synthesizer.scene_options)[0]
    sigma = scenes.new_tensor([3, 6, 12, 24] * 6).view(-1, 1, 1) / 255
    scans = simulate_scans(scenes, sigma, sigma == 0, synthesizer.noise, sampler)
    fields = (x.squeeze().cpu().numpy() for x in astuple(scans.profile))
    rows = zip(scans.noisy.cpu().numpy(), scans.clean.cpu().numpy(), *fields, strict=True)
    return [[PairedPatch(noisy, clean, NoiseProfile(*values))] for noisy, clean, *values in rows]


@torch.no_grad()
def _denoise_patch(network: nn.Module, min_relative_sigma: float, patch: PairedPatch) -> FloatArray:
    profile = patch.profile.clamp_min_sigma(min_relative_sigma)
    if not profile.exceeds_threshold:
        return patch.noisy
    high_pass, sigma_map = normalize_tile(patch.noisy, profile)
    inputs = map(torch.from_numpy, (high_pass[None, None], profile.get_conditioning_vector()[None]))
    return patch.noisy + network(*inputs)[0, 0].numpy() * sigma_map


def _compute_mean_psnr(
    denoise: Callable[[PairedPatch], FloatArray], images: Sequence[ImagePatches]
) -> float:
    errors = ([np.square(denoise(x) - x.clean).mean() for x in patches[:8]] for patches in images)
    return float(np.mean([compute_psnr(float(np.mean(image_errors))) for image_errors in errors]))


def finetune_model(
    recipe: Recipe,
    noisy_path: Path,
    clean_path: Path | None,
    output_path: Path,
    resume: bool,
    overwrite: bool,
    on_progress: ProgressCallback,
    on_warning: Callable[[str], None],
    jobs: int | None = None,
) -> FinetuneResult:
    checkpoint_path = prepare_checkpoint_path(output_path, resume, overwrite)
    base = Restorer(recipe.start_from or "standard", engine="cpu", jobs=jobs)
    model, device = base.models[0].require_role("denoiser"), get_training_device()
    if jobs:
        torch.set_num_threads(jobs)
    replay_synthesizer, validation_synthesizer = create_synthesizers(
        read_images(BUILTIN_PHOTOS), DataPaths(BUILTIN_PHOTOS), recipe, device
    )
    images = _load_patches(noisy_path, clean_path, base, replay_synthesizer, on_warning)
    training, validation_images, validation_description = _split_patches(images)
    validation = [patch for patches in validation_images for patch in patches]
    min_sigma = max(_compute_min_relative_sigma(training), model.card.min_noise_level)
    noise_estimator = load_network(model, "noise_estimator").to(device)
    replay = DenoiserExamples(
        replay_synthesizer, noise_estimator, recipe.blind_fraction, recipe.crop_size, min_sigma
    )
    network = load_network(model).train()
    task = FinetuneTask(training, validation, replay, recipe, device)
    trainer = Trainer(network, task, recipe, checkpoint_path)
    if resume:
        trainer.load_checkpoint()
    state = trainer.run(on_progress)

    stages: dict[str, Callable[[PairedPatch], FloatArray]] = {
        "input": lambda patch: patch.noisy,
        "before": partial(_denoise_patch, load_network(model), model.card.min_noise_level),
        "after": partial(_denoise_patch, network.cpu(), min_sigma),
    }
    datasets = {
        "held_out": validation_images,
        "ordinary": _simulate_ordinary_grain(validation_synthesizer),
    }
    scores = {
        f"{name}_{stage}": _compute_mean_psnr(denoise, dataset)
        for name, dataset in datasets.items()
        for stage, denoise in stages.items()
    }
    improved = scores["held_out_after"] > scores["held_out_before"] + _MIN_PSNR_GAIN_DB
    if improved:
        card = msgspec.structs.replace(
            model.card, min_noise_level=min_sigma, recipe=msgspec.to_builtins(recipe), scores=scores
        )
        save_model(output_path, card, model.tensors | export_tensors(network, "network"))
    if state.completed_fraction == 1:
        checkpoint_path.unlink()
    by_contrast = sorted(validation, key=lambda patch: -float(patch.clean.std()))
    samples = by_contrast[:: -(-len(by_contrast) // 5)]
    contact_sheet = {stage: list(map(denoise, samples)) for stage, denoise in stages.items()}
    contact_sheet["clean"] = [patch.clean for patch in samples]
    return FinetuneResult(state, scores, contact_sheet, validation_description, improved)
