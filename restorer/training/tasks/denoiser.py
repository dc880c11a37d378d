"""The denoiser's task: from a normalized tile and its noise profile to the residual."""

from dataclasses import astuple, dataclass, replace

import torch
from torch import Tensor, nn

from restorer.imaging.noise_features import PatchFeatures
from restorer.imaging.noise_profile import INTENSITY_KNOT_COUNT, NoiseProfile
from restorer.imaging.normalization import normalize_tile
from restorer.training.data.filters import compute_mean, interpolate_curve
from restorer.training.data.loader import Batch, ShuffleBuffer, concatenate_batches, split_batch
from restorer.training.data.sampling import Sampler
from restorer.training.degradations.scans import PatchSampler, ScanBatch, ScanSynthesizer
from restorer.training.recipe import Recipe

# The estimator's typical error in each part of the spectrum descriptor.
_DESCRIPTOR_ERROR = [0.2, 0.15, 0.1, 0.07, 0.06, 0.06, 0.06, 0.06, 0.15, 0.15, 0.05, 0.2]
_PATCH_COUNT = 256
_MEAN_SCAN_AREA = 78_000  # pixels of usable crops
_MEAN_SHIFT_WEIGHT = 1.0  # a shift of brightness adds too little squared error to be unlearned
_ERROR_FLOOR = 0.05  # keeps empty sky, whose error can approach zero, from outweighing detail
_TEACHER_WEIGHT = 0.6


def jitter_profile(profile: NoiseProfile, sampler: Sampler) -> NoiseProfile:
    """A batch of true profiles with errors like the estimator's."""
    scale = sampler.mix(0.5, 0.4, sampler.mix(0.8, 1.0, 2.0))[:, 0]
    knots = torch.linspace(0, 1, profile.log_sigma_by_intensity.shape[1], device=sampler.device)
    curve_error = interpolate_curve(0.05 * sampler.randn(5), knots.expand(sampler.count, -1))
    descriptor_error = sampler.randn(len(_DESCRIPTOR_ERROR)) * knots.new_tensor(_DESCRIPTOR_ERROR)
    return replace(
        profile,
        sigma=profile.sigma * sampler.normal(0.15).exp(),
        log_sigma_by_intensity=profile.log_sigma_by_intensity
        + scale * (curve_error + sampler.normal(0.05)[:, 0]),
        spectrum_descriptor=profile.spectrum_descriptor + scale * descriptor_error,
    )


def create_examples(
    noisy: Tensor, clean: Tensor, profile: NoiseProfile, crop_size: int = 0
) -> Batch:
    """The input, the conditioning vector, the target, and each pixel's weight in the error.

    With a `crop_size`, each square scan is normalized whole and then cut into a grid of crops.
    """
    high_pass, sigma_map = normalize_tile(noisy, profile)
    target = ((clean - noisy) / sigma_map).clamp(-40, 40)
    planes = torch.stack([high_pass.clamp(-4096, 4096), target, sigma_map], 1)
    conditioning = profile.get_conditioning_vector()
    if crop_size:
        crops = planes.unfold(2, crop_size, crop_size).unfold(3, crop_size, crop_size)
        planes = crops.permute(0, 2, 3, 1, 4, 5).flatten(0, 2)
        conditioning = conditioning.repeat_interleave(crops.shape[2] ** 2, 0)
    weight = planes[:, 2] / compute_mean(planes[:, 2].square()).sqrt()
    return [planes[:, :1], conditioning, planes[:, 1:2], weight[:, None]]


def compute_denoising_loss(
    output: Tensor, target: Tensor, weight: Tensor, teacher_output: Tensor | None = None
) -> Tensor:
    """The log of each crop's squared error, so that faint noise counts as much as strong noise."""
    output, axes = output.float(), (1, 2, 3)
    error = ((output - target) * weight).square().mean(axes)
    shift, expected_shift = ((part * weight).mean(axes).abs() for part in (output, target))
    shift_loss = _MEAN_SHIFT_WEIGHT * shift * (expected_shift < 0.05)  # clipped noise is biased
    if teacher_output is not None:
        distillation = ((output - teacher_output.float()) * weight).square().mean(axes)
        blended = error.lerp(distillation, _TEACHER_WEIGHT)
        error = (
            error.detach() + blended - blended.detach()
        )  # a crop's weight follows its true error
    return ((error + _ERROR_FLOOR).log() + shift_loss).mean()


def _estimate_profile(inputs: PatchFeatures, noise_estimator: nn.Module) -> NoiseProfile:
    features = inputs.features.nan_to_num().clamp(-20, 20)
    curve, grid, descriptor = noise_estimator(
        features, inputs.intensity_weights, inputs.spatial_weights
    )
    curve = curve.clamp(max=1) + inputs.dynamic_range[:, 0].log()
    sigma = inputs.compute_log_sigma(curve, grid).mean(1).exp().view(-1, 1, 1)
    return NoiseProfile(
        inputs.black_level, inputs.dynamic_range, sigma, curve, grid.view(-1, 3, 3), descriptor
    )


@dataclass(frozen=True)
class DenoiserExamples:
    """Crops of simulated scans. The estimator mistakes some texture for noise, and some scans have
    no noise, so that the denoiser learns to overrule it."""

    synthesizer: ScanSynthesizer
    noise_estimator: nn.Module
    blind_fraction: float
    crop_size: int
    min_relative_sigma: float = 0.0

    def _select_profile(self, scans: ScanBatch, sampler: Sampler) -> NoiseProfile:
        patches = PatchSampler(scans.noisy.shape[-1], _PATCH_COUNT, sampler)
        estimate = _estimate_profile(patches.extract_features(scans.noisy), self.noise_estimator)
        knots = torch.linspace(0, 1, INTENSITY_KNOT_COUNT, device=sampler.device)
        intensities = (estimate.black_level + knots * estimate.dynamic_range)[:, 0]
        curve = interpolate_curve(scans.profile.log_sigma_by_intensity, intensities)
        ground_truth = replace(
            scans.profile,
            black_level=estimate.black_level,
            dynamic_range=estimate.dynamic_range,
            log_sigma_by_intensity=curve,
        )
        is_blind = (scans.is_noise_free | sampler.bernoulli(self.blind_fraction)).flatten()
        pairs = zip(astuple(estimate), astuple(jitter_profile(ground_truth, sampler)), strict=True)
        fields = (torch.where(is_blind.view(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs)
        return NoiseProfile(*fields).clamp_min_sigma(self.min_relative_sigma)

    @torch.no_grad()
    def __call__(self, sampler: Sampler) -> Batch:
        batches: list[Batch] = []
        while not sum(len(batch[0]) for batch in batches):
            for scans in self.synthesizer.sample_layouts(sampler, self.crop_size):
                profile = self._select_profile(scans, sampler.with_count(len(scans.noisy)))
                examples = create_examples(scans.noisy, scans.clean, profile, self.crop_size)
                # The pipeline skips a scan whose noise is below its threshold.
                is_usable = (profile.exceeds_threshold & (profile.dynamic_range > 0.04)).flatten()
                is_usable = is_usable.repeat_interleave(len(examples[0]) // len(is_usable))
                batches.append([part[is_usable] for part in examples])
        return concatenate_batches(batches)

    def create_buffer(self, batch_size: int, seed: int, device: torch.device) -> ShuffleBuffer:
        scan_count = max(batch_size, 20) * (6 if device.type == "cuda" else 1)
        step_count = max(scan_count * _MEAN_SCAN_AREA // (batch_size * self.crop_size**2), 1)
        return ShuffleBuffer(self, scan_count, step_count, seed + 1, device)


class DenoiserTask:
    def __init__(
        self,
        training: ScanSynthesizer,
        validation: ScanSynthesizer,
        recipe: Recipe,
        noise_estimator: nn.Module,
        teacher: nn.Module | None,
        device: torch.device,
    ) -> None:
        self._batch_size, self._teacher = recipe.batch_size, teacher and teacher.to(device)
        crop_size = -(-recipe.crop_size // recipe.alignment) * recipe.alignment
        examples = DenoiserExamples(
            training, noise_estimator.to(device), recipe.blind_fraction, crop_size
        )
        self._buffer = examples.create_buffer(recipe.batch_size, recipe.seed, device)
        sampler = Sampler.from_seed(min(validation.mixture.image_count, 100), device, 0)
        crops = replace(examples, synthesizer=validation, crop_size=128)(sampler)
        self.validation_batches = split_batch([part[::4].clone() for part in crops], 8)

    def create_batch(self, step: int) -> Batch:
        return self._buffer.get_batch(step, self._batch_size)

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor:
        high_pass, conditioning, target, weight = batch
        teacher_output = None
        if self._teacher is not None and torch.is_grad_enabled():
            with torch.no_grad():
                teacher_output = self._teacher(high_pass, conditioning)
        return compute_denoising_loss(
            network(high_pass, conditioning), target, weight, teacher_output
        )
