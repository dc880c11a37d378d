"""`restorer train`: from a recipe and clean images to a model file."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from restorer.array_types import FloatArray
from restorer.errors import UsageError
from restorer.formats.detection import detect_format
from restorer.imaging.metrics import compute_psnr
from restorer.models.card import ModelCard
from restorer.models.factory import (
    ARCHITECTURES,
    build_network,
    export_tensors,
    get_component_tensors,
    load_network,
)
from restorer.models.serialization import Component, load_model, save_model
from restorer.training.data.sources import DataPaths, read_images
from restorer.training.degradations.synthesizers import create_synthesizers
from restorer.training.recipe import Recipe
from restorer.training.tasks.autoencoder import AutoencoderTask, read_idx
from restorer.training.tasks.denoiser import DenoiserTask
from restorer.training.tasks.inpainter import InpainterTask, add_mined_negatives
from restorer.training.tasks.noise_estimator import NoiseEstimatorTask
from restorer.training.trainer import (
    ProgressCallback,
    Task,
    Trainer,
    TrainingState,
    get_training_device,
)
from restorer.utils.filesystem import check_output_path

ContactSheet = dict[str, list[FloatArray]]  # rows of images from 0 to 1, by their titles


@dataclass(frozen=True)
class TrainingResult:
    state: TrainingState
    scores: dict[str, float]
    contact_sheet: ContactSheet


def prepare_checkpoint_path(output_path: Path, resume: bool, overwrite: bool) -> Path:
    """The checkpoint of the run that writes `output_path`. Raises if a file would be lost."""
    checkpoint_path = output_path.with_name(f"{output_path.name}.checkpoint")
    if resume and not checkpoint_path.exists():
        raise UsageError(f"--resume needs the checkpoint {checkpoint_path}, which does not exist")
    if checkpoint_path.exists() and not (resume or overwrite):
        raise UsageError(
            f"the checkpoint {checkpoint_path} exists: pass --resume, or --overwrite to start again"
        )
    check_output_path(output_path, resume or overwrite)
    if output_path.is_file() and detect_format(output_path):
        raise UsageError(f"--out {output_path} is an image, which a model never replaces")
    return checkpoint_path


def _create_autoencoder_task(recipe: Recipe, images: Sequence[FloatArray]) -> tuple[Recipe, Task]:
    shapes = {image.shape for image in images}
    if len(shapes) > 1:
        first, second, *_ = (f"{width} x {height}" for height, width in sorted(shapes))
        raise UsageError(f"an autoencoder trains on images of one size, got {first} and {second}")
    stacked, shape = np.asarray(images, np.float32), shapes.pop()
    constructor = ARCHITECTURES.get(recipe.architecture)
    if constructor and "input_size" in inspect.signature(constructor).parameters:
        recipe = recipe.with_overrides(options=recipe.options | {"size": list(shape)})
    else:
        padding = [(0, -max(side, 8) % recipe.alignment + max(8 - side, 0)) for side in shape]
        stacked = np.pad(stacked, [(0, 0), *padding], mode="symmetric")
    task = AutoencoderTask(stacked, recipe, get_training_device())
    return recipe.with_overrides(steps=recipe.epochs and recipe.epochs * task.steps_per_epoch), task


def create_task(recipe: Recipe, paths: DataPaths) -> tuple[Recipe, Task]:
    """The task, and `recipe` with its epochs converted to steps."""
    images = read_images(paths.clean) if paths.clean.is_dir() else list(read_idx(paths.clean))
    if recipe.role == "autoencoder":
        return _create_autoencoder_task(recipe, images)
    if recipe.epochs:  # an epoch has as many pixels as the images
        pixel_count = recipe.epochs * sum(image.size for image in images)
        step_count = -(-pixel_count // (recipe.batch_size * recipe.crop_size**2))
        recipe = recipe.with_overrides(steps=step_count)
    device = get_training_device()
    training, validation = create_synthesizers(images, paths, recipe, device)
    if recipe.role == "profiler":
        return recipe, NoiseEstimatorTask(training, validation, recipe, device)
    if recipe.role == "repairer":
        if recipe.start_from:
            network = load_network(load_model(recipe.start_from).require_role("repairer"))
            mixture = add_mined_negatives(training.mixture, network, recipe.seed, device)
            training = replace(training, mixture=mixture)
        return recipe, InpainterTask(training, validation, recipe, device)
    teacher = (
        load_network(load_model(recipe.teacher).require_role("denoiser"))
        if recipe.teacher
        else None
    )
    noise_estimator = load_network(load_model(recipe.noise_estimator), "noise_estimator")
    return recipe, DenoiserTask(training, validation, recipe, noise_estimator, teacher, device)


def _create_contact_sheet(*rows: FloatArray) -> ContactSheet:
    titles = ("clean", "noisy", "restored")
    return {title: list(row[:8]) for title, row in zip(titles, rows, strict=True)}


@torch.no_grad()
def _evaluate_network(network: nn.Module, task: Task) -> tuple[dict[str, float], ContactSheet]:
    if isinstance(task, NoiseEstimatorTask):
        return {}, {}
    if isinstance(task, AutoencoderTask):
        clean = task.validation_images
        batches = [noisy for noisy, _ in task.create_fixed_batches(clean)]
        restored = torch.cat([network(noisy) for noisy in batches]).cpu().numpy()
        errors = np.square(restored - clean).mean((1, 2, 3))
        scores = {"held_out_psnr": float(np.mean([compute_psnr(error) for error in errors]))}
        noisy = batches[0].cpu().numpy()
        return scores, _create_contact_sheet(clean[:, 0], noisy[:, 0], restored[:, 0])
    planes, conditioning, target = task.validation_batches[0][:3]
    high_pass, residual = planes[:, 0], network(planes, conditioning)[:, -1]
    scale = 1.5 * high_pass.abs().amax((1, 2), keepdim=True) + 1e-6
    rows = (high_pass + target.reshape(high_pass.shape), high_pass, high_pass + residual)
    return {}, _create_contact_sheet(*((row / scale + 0.5).cpu().numpy() for row in rows))


def _create_network(recipe: Recipe, component: Component) -> nn.Module:
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.architecture, recipe.options)
    if recipe.start_from:
        weights = load_network(load_model(recipe.start_from), component).state_dict()
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise UsageError(
                f"start_from {recipe.start_from} does not match the recipe's architecture"
            ) from error
    return network


def train_model(
    recipe: Recipe,
    paths: DataPaths,
    output_path: Path,
    resume: bool,
    overwrite: bool,
    on_progress: ProgressCallback,
) -> TrainingResult:
    checkpoint_path = prepare_checkpoint_path(output_path, resume, overwrite)
    component: Component = "noise_estimator" if recipe.role == "profiler" else "network"
    estimator_options, estimator_tensors = (
        recipe.options if component == "noise_estimator" else None,
        {},
    )
    if recipe.role == "denoiser":
        estimator = load_model(recipe.noise_estimator).require_role("profiler", "denoiser")
        estimator_options, estimator_tensors = (
            estimator.card.noise_estimator_options,
            get_component_tensors(estimator, "noise_estimator"),
        )
    recipe, task = create_task(recipe, paths)
    network = _create_network(recipe, component)
    trainer = Trainer(network, task, recipe, checkpoint_path)
    if resume:
        trainer.load_checkpoint()
    state = trainer.run(on_progress)

    scores, contact_sheet = _evaluate_network(network, task)
    loss = state.best_loss if recipe.final_weights == "best" else state.loss_history[-1][2]
    scores |= {"validation_loss": loss, "steps": state.step, "seconds": round(state.seconds)}
    size = recipe.options.get("size")
    card = ModelCard(
        role=recipe.role,
        architecture=recipe.architecture,
        options=recipe.options,
        halo=recipe.halo,
        alignment=recipe.alignment,
        input_size=size and tuple(size),
        noise_estimator_options=estimator_options,
        recipe=msgspec.to_builtins(recipe),
        credits=recipe.credits,
        license=recipe.license,
        scores=scores,
    )
    save_model(output_path, card, export_tensors(network, component) | estimator_tensors)
    if state.completed_fraction == 1:
        checkpoint_path.unlink()
    return TrainingResult(state, scores, contact_sheet)
