"""The repairer's task: which pixels are defects, and what lies under them."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from restorer.imaging.inpainting import GAIN, HIGH_PASS_GAIN, compute_logits
from restorer.imaging.noise_features import compute_dynamic_range
from restorer.imaging.normalization import compute_normalized_high_pass
from restorer.imaging.ops import downsample
from restorer.training.data.filters import (
    apply_box_filter,
    apply_gaussian_blur,
    apply_unsharp_mask,
    apply_where,
    compute_mean,
)
from restorer.training.data.hard_negatives import mine_hard_negatives
from restorer.training.data.image_pool import ImagePool, PoolMixture
from restorer.training.data.loader import Batch, ShuffleBuffer, split_batch
from restorer.training.data.sampling import Sampler
from restorer.training.data.scenes import sample_scenes
from restorer.training.degradations.scans import ScanSynthesizer
from restorer.training.degradations.storage import apply_storage
from restorer.training.recipe import Recipe

_MINED_FRACTION = 0.2  # of the examples from each pool of photographs
_MINING_BATCH_SIZE = 8
_LOSS_FLOOR = 0.5


def _fill_from_neighbors(images: Tensor, mask: Tensor) -> Tensor:
    """Normalized convolution, as the pipeline applies it under a user mask."""
    known = (~mask).float()
    total, weight = (
        apply_box_filter(x, 9) + 0.02 * apply_box_filter(x, 49) for x in (images * known, known)
    )
    return torch.where(mask, (total + 1e-6 * images) / (weight + 1e-6), images)


def build_inputs(
    scans: Tensor, black_level: Tensor, dynamic_range: Tensor, sigma: Tensor, user_mask: Tensor
) -> Batch:
    """The (batch, 3, size, size) input planes and the (batch, 1) conditioning vector."""
    scans = apply_where(user_mask.flatten(1).any(1), _fill_from_neighbors, scans, user_mask)
    high_pass = compute_normalized_high_pass(
        scans, downsample(scans), dynamic_range / HIGH_PASS_GAIN
    )
    intensity = (scans - black_level) * 2 / dynamic_range - 1
    planes = torch.stack([high_pass, intensity, 3.0 * user_mask], 1)
    return [planes, ((sigma / dynamic_range).log() + 3.5)[:, 0]]


def _sample_dynamic_range(scans: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
    """A black level and a dynamic range for the whole frame, which may exceed the crop's."""
    black_level, dynamic_range = compute_dynamic_range(scans[:, None])
    is_widened = ~(sampler.bernoulli(0.35) & (dynamic_range > 0.3))
    white_level = (black_level + dynamic_range).lerp(
        sampler.uniform(0.85, 1.02), sampler.uniform(0.3, 1) * is_widened
    )
    black_level = black_level.lerp(
        sampler.uniform(-0.02, 0.1), sampler.uniform(0.3, 1) * is_widened
    )
    return black_level, (white_level - black_level).clamp(min=0.25)


def _sharpen_scans(layers: Tensor, sampler: Sampler) -> Tensor:
    """Sharpen (batch, 4, size, size): the scene, the noise, the defects' change and coverage.

    Scanner drivers and resampling filters put the same ringing around defects as around detail.
    Without this, the network learns that whatever has ringing is content.
    """
    sigma = sampler.mix(0.7, sampler.uniform(0.4, 0.7), sampler.uniform(0.7, 1.6))
    amount = sampler.log_uniform(0.4, 2.2) / sigma
    *signals, coverage = layers.unbind(1)
    # The optics that made the scene were usually softer than the scanner's.
    signals[0] = apply_gaussian_blur(signals[0], sampler.mix(0.8, sampler.uniform(0.4, 1.1), 0.0))
    signals = [apply_unsharp_mask(signal, amount, sigma) for signal in signals]
    ringing = apply_gaussian_blur(coverage, sigma + 0.3) * (signals[2].abs() > 0.004)
    return torch.stack([*signals, torch.maximum(coverage, 2 * ringing).clamp(max=1)], 1)


@torch.no_grad()
def _synthesize_examples(synthesizer: ScanSynthesizer, size: int, sampler: Sampler) -> Batch:
    mixture, noise_model, defects = synthesizer.mixture, synthesizer.noise, synthesizer.defects
    assert defects
    options = defects.options
    clean, sources = sample_scenes(mixture, sampler, size, synthesizer.scene_options)
    clean = defects.add_patterns(clean.clamp(0, 1), sampler)
    clean = sampler.mix(0.08, 1 - clean, clean)
    sigma = sampler.mix(0.72, sampler.log_uniform(1, 18), sampler.log_uniform(0.2, 1)) / 255
    noise = noise_model.sample_noise(clean, sigma, sampler).noise
    damaged, coverage = defects.add_defects(clean + noise, sampler)
    # The scanner adds some noise on top of the defects.
    damaged = damaged + noise * coverage * sampler.mix(0.4, sampler.uniform(0.3, 1), 0.0)
    layers = apply_where(
        sampler.bernoulli(options.sharpened_probability),
        lambda selected: _sharpen_scans(selected, sampler.with_count(len(selected))),
        torch.stack([clean, noise, damaged - clean - noise, coverage], 1),
    )
    sigma = sigma * (compute_mean(layers[:, 1].square()) / compute_mean(noise.square())).sqrt()
    clean, noise, change, coverage = layers.unbind(1)
    scans = apply_storage(clean + noise + change, sampler, noise_model.options)[0]
    defect_magnitude = change.abs()
    black_level, dynamic_range = _sample_dynamic_range(scans, sampler)

    def paint_mask(covered: Tensor) -> Tensor:
        subset = sampler.with_count(len(covered))
        dilated = functional.max_pool2d(covered[:, None].float(), 3, 1, 1)[:, 0] > 0
        return subset.mix(0.7, dilated, covered) | defects.sample_brush_strokes(subset, size)

    has_user_mask = sampler.bernoulli(options.user_mask_probability)
    user_mask = apply_where(has_user_mask, paint_mask, (coverage > 0.08) & has_user_mask)
    # The estimator takes part of a paper's texture for the scene, and leaves it out of sigma.
    estimated_sigma = (
        sigma * sampler.normal(0.3).exp() * sampler.mix(0.3, sampler.uniform(0.3, 0.8), 1.0)
    )
    planes, conditioning = build_inputs(
        scans, black_level, dynamic_range, estimated_sigma, user_mask
    )
    target = ((clean - black_level) / dynamic_range - (planes[:, 1] + 1) / 2) * GAIN

    is_defect = (defect_magnitude > 0.015 * dynamic_range + 0.7 * sigma) & (coverage > 0.04)
    # A defect's faint rim has no label.
    is_labeled = (is_defect | (defect_magnitude < 0.004)) & ~has_user_mask
    overrides = {
        "hard_negatives": options.hard_negative_false_positive_weight,
        "writing": options.writing_false_positive_weight,
    }
    false_positive_weight = mixture.map_sources(
        sources, overrides, options.photo_false_positive_weight
    )
    return [
        planes,
        conditioning,
        target,
        is_defect.float(),
        is_labeled * torch.where(is_defect, 1.0, false_positive_weight),
        torch.where(has_user_mask, 0.2 * user_mask, (coverage > 0.02).float()),
    ]


@torch.no_grad()
def compute_clean_logits(network: nn.Module, images: Tensor, sampler: Sampler) -> Tensor:
    """The logits of a repairer for `images` from 0 to 1, with faint noise and no defects."""
    ones = images.new_ones(len(images), 1, 1)
    scans = images + sampler.randn(*images.shape[1:]) / 255
    no_mask = torch.zeros_like(images, dtype=torch.bool)
    return compute_logits(
        network(*build_inputs(scans, 0.03 * ones, 0.9 * ones, ones / 255, no_mask))[:, 0]
    )


def add_mined_negatives(
    mixture: PoolMixture, network: nn.Module, seed: int, device: torch.device
) -> PoolMixture:
    """`mixture` with the false positives of `network`, which random crops contain too rarely."""
    pools, weights = dict(mixture.pools), dict(mixture.weights)
    compute_logits = partial(compute_clean_logits, network.to(device))
    sampler = Sampler.from_seed(_MINING_BATCH_SIZE, device, seed)
    for name in (name for name in mixture.pools if name.endswith("photos")):
        batch_count = -(-min(len(pools[name]), 1200) // _MINING_BATCH_SIZE)
        if crops := mine_hard_negatives(compute_logits, pools[name], batch_count, sampler):
            pools[f"mined_{name}"] = ImagePool(crops, device)
            weights[f"mined_{name}"] = weights[name] * _MINED_FRACTION
            weights[name] *= 1 - _MINED_FRACTION
    return PoolMixture(pools, weights)


class InpainterTask:
    def __init__(
        self,
        training: ScanSynthesizer,
        validation: ScanSynthesizer,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._batch_size, step_count = recipe.batch_size, 8
        size = max(-(-recipe.crop_size // 16) * 16, 32)
        synthesize = partial(_synthesize_examples, training, size)
        scene_count = step_count * recipe.batch_size
        self._buffer = ShuffleBuffer(synthesize, scene_count, step_count, recipe.seed + 1, device)
        # Many small scenes, so that one false repair does not dominate the loss.
        sampler = Sampler.from_seed(min(4 * validation.mixture.image_count, 400), device, 0)
        self.validation_batches = split_batch(_synthesize_examples(validation, 96, sampler), 16)

    def create_batch(self, step: int) -> Batch:
        return self._buffer.get_batch(step, self._batch_size)

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor:
        planes, conditioning, target, is_defect, label_weight, fill_weight = batch
        output, fill = network(planes, conditioning).float().unbind(1)
        logits = compute_logits(output)
        # Errors of both kinds cost more the higher their contrast is.
        contrast = torch.where(is_defect > 0, target / GAIN, planes[:, 0] / HIGH_PASS_GAIN).abs()
        weight = label_weight * (0.25 + contrast + 7 * contrast.square())
        detection_error = functional.binary_cross_entropy_with_logits(
            logits, is_defect, weight, reduction="none"
        )
        # Where it would repair in error, the fill learns to reproduce the clean image.
        detected = (label_weight > 0) * (2 * logits.detach().sigmoid()).clamp(max=1)
        fill_error = functional.smooth_l1_loss(fill, target, reduction="none", beta=GAIN / 10)
        error = detection_error + 2.2 * torch.maximum(fill_weight, detected) * fill_error
        # The log of each crop's loss, so that a few wide cracks do not outweigh all fine dust.
        return (10 * error.mean((1, 2)) + _LOSS_FLOOR).log().mean()
