"""The fine-tuning task: the user's paired patches, mixed with replay examples of ordinary grain."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np
import torch
from torch import Tensor, nn

from restorer.imaging.noise_profile import NoiseProfile
from restorer.training.data.filters import apply_random_flips
from restorer.training.data.image_pool import ImagePool
from restorer.training.data.loader import Batch, concatenate_batches
from restorer.training.data.paired_patches import PairedPatch
from restorer.training.data.sampling import Sampler
from restorer.training.recipe import Recipe
from restorer.training.tasks.denoiser import (
    DenoiserExamples,
    compute_denoising_loss,
    create_examples,
    jitter_profile,
)

_REPLAY_FRACTION = 0.25  # of each batch, against catastrophic forgetting
_MAX_VALIDATION_PIXELS = 1_500_000
_CENTER = (0.5, 0.5, 0.5, 0.5)


def _stack_profiles(profiles: Sequence[NoiseProfile], device: torch.device) -> NoiseProfile:
    fields = (
        torch.tensor(np.stack(values), dtype=torch.float32, device=device)
        for values in zip(*map(astuple, profiles), strict=True)
    )
    return NoiseProfile(*(x.view(-1, 1, 1) if x.ndim == 1 else x for x in fields))


class FinetuneTask:
    def __init__(
        self,
        training: Sequence[PairedPatch],
        validation: Sequence[PairedPatch],
        replay: DenoiserExamples,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self._recipe, self._device, self._min_sigma = recipe, device, replay.min_relative_sigma
        self._crop_size = min(recipe.crop_size, *(min(patch.noisy.shape) for patch in training))
        self._pairs = ImagePool([np.dstack([x.noisy, x.clean]) for x in training], device)
        self._profiles = _stack_profiles(
            [x.profile.crop_to_window(_CENTER) for x in training], device
        )
        self._replay_count = round(recipe.batch_size * _REPLAY_FRACTION)
        replay = replace(replay, crop_size=self._crop_size)
        self._replay = replay.create_buffer(max(self._replay_count, 1), recipe.seed, device)
        stride = sum(patch.noisy.size for patch in validation) // _MAX_VALIDATION_PIXELS + 1
        self.validation_batches = [
            create_examples(
                torch.from_numpy(patch.noisy[None]).to(device),
                torch.from_numpy(patch.clean[None]).to(device),
                _stack_profiles([patch.profile], device).clamp_min_sigma(self._min_sigma),
            )
            for patch in validation[::stride]
        ]

    def create_batch(self, step: int) -> Batch:
        count = self._recipe.batch_size - self._replay_count
        sampler = Sampler.from_seed(count, self._device, self._recipe.seed, step, 1)
        indices = self._pairs.sample_indices(sampler)
        pairs = self._pairs.sample_crops(sampler, self._crop_size, indices).permute(0, 3, 1, 2)
        # No rotations, since a scanner's artifacts have a direction.
        noisy, clean = apply_random_flips(pairs, sampler).unbind(1)
        profile = NoiseProfile(*(values[indices] for values in astuple(self._profiles)))
        examples = create_examples(
            noisy, clean, jitter_profile(profile, sampler).clamp_min_sigma(self._min_sigma)
        )
        return concatenate_batches([examples, self._replay.get_batch(step, self._replay_count)])

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor:
        high_pass, conditioning, target, weight = batch
        return compute_denoising_loss(network(high_pass, conditioning), target, weight)
