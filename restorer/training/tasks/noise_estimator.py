"""The noise estimator's task: from the features of a scan's patches to its true noise profile."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from restorer.imaging.noise_features import PatchFeatures
from restorer.training.data.filters import interpolate_curve
from restorer.training.data.loader import Batch, concatenate_batches
from restorer.training.data.sampling import Sampler
from restorer.training.degradations.scans import PatchSampler, ScanBatch, ScanSynthesizer
from restorer.training.recipe import Recipe

_PATCH_COUNT = 225
_MIN_SIGMA = 0.25 / 255  # any lower sigma has the same target: no noise
_UNDERESTIMATE_WEIGHT = 1.2  # remaining noise costs more decibels than as much oversmoothing


def _create_examples(scans: ScanBatch, sampler: Sampler) -> Batch:
    patches, profile = PatchSampler(scans.noisy.shape[-1], _PATCH_COUNT, sampler), scans.profile

    def compute_patch_means(images: Tensor) -> Tensor:
        return patches.extract_patches(images).mean((2, 3))

    inputs = patches.extract_features(scans.noisy)
    log_sigma = interpolate_curve(profile.log_sigma_by_intensity, compute_patch_means(scans.noisy))
    log_sigma += (inputs.spatial_weights * profile.log_spatial_gain.flatten(1)[:, None]).sum(2)
    is_valid = compute_patch_means(scans.valid_mask.float()) > 0.8
    # The measured error matters where nearly all of a scan is clipped.
    measured_sigma = compute_patch_means((scans.noisy - scans.clean) ** 2).sqrt()
    sigma = torch.where(is_valid, log_sigma.exp() * ~scans.is_noise_free[:, 0], measured_sigma)
    target = ((sigma**2 + _MIN_SIGMA**2).sqrt() / inputs.dynamic_range[:, 0]).log().clamp(max=0)
    weights = is_valid + 3e-3
    descriptor_weight = (profile.sigma * 255 / 2).clamp(max=1) * ~scans.is_noise_free
    return [
        inputs.features.nan_to_num().clamp(-20, 20),
        inputs.intensity_weights,
        inputs.spatial_weights,
        target,
        weights / weights.sum(1, keepdim=True),
        profile.spectrum_descriptor,
        descriptor_weight.flatten(),
    ]


def _synthesize_batch(synthesizer: ScanSynthesizer, sampler: Sampler) -> Batch:
    layouts = synthesizer.sample_layouts(sampler)
    return concatenate_batches([_create_examples(scans, sampler) for scans in layouts])


class NoiseEstimatorTask:
    def __init__(
        self,
        training: ScanSynthesizer,
        validation: ScanSynthesizer,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._synthesizer, self._recipe, self._device = training, recipe, device
        sampler = Sampler.from_seed(32, device, 0)
        batch_count = min(validation.mixture.image_count // 8 + 1, 16)
        self.validation_batches = [
            _synthesize_batch(validation, sampler) for _ in range(batch_count)
        ]

    def create_batch(self, step: int) -> Batch:
        sampler = Sampler.from_seed(
            self._recipe.batch_size, self._device, self._recipe.seed, step, 1
        )
        return _synthesize_batch(self._synthesizer, sampler)

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor:
        features, intensity_weights, position_weights, target = batch[:4]
        weights, expected_descriptor, descriptor_weight = batch[4:]
        with torch.autocast(target.device.type, enabled=False):  # bfloat16 is too coarse for this
            curve, grid, descriptor = network(features, intensity_weights, position_weights)
            inputs = PatchFeatures(features, intensity_weights, position_weights, 0, 1)
            log_sigma = inputs.compute_log_sigma(curve, grid)
        sigma_error, descriptor_error = (
            functional.smooth_l1_loss(*pair, reduction="none", beta=0.05)
            for pair in ((log_sigma, target), (descriptor, expected_descriptor))
        )
        weights = weights * torch.where(log_sigma < target, _UNDERESTIMATE_WEIGHT, 1.0)
        roughness = curve.diff(n=2).abs().mean()  # regularizes intensities that no patch has
        sigma_loss = (sigma_error * weights).sum(1).mean()
        return sigma_loss + (descriptor_error.mean(1) * descriptor_weight).mean() + 0.05 * roughness
