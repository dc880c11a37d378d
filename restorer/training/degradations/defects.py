"""Compositing defects, and content that resembles them, over batches of (batch, size, size)."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from restorer.training.data.filters import (
    apply_gaussian_blur,
    apply_random_dihedral,
    apply_unsharp_mask,
    apply_where,
    resize,
)
from restorer.training.data.image_pool import ImagePool, PoolMixture, generate_images
from restorer.training.data.sampling import Sampler
from restorer.training.degradations.defect_masks import MaskGenerator
from restorer.training.recipe import DefectOptions

_MAX_LAYER_COUNT = 3
_PATTERN_WEIGHTS = {"lettering": 0.55, "repeated_marks": 0.45}
_BRUSH_WEIGHTS = {"brush_strokes": 1.0}


def _sample_masks(mixture: PoolMixture, sampler: Sampler, size: int) -> tuple[Tensor, Tensor]:
    masks, sources = mixture.sample_crops(sampler, size)
    return apply_random_dihedral(masks, sampler) / 255, sources


class DefectModel:
    """`probability` is that of an image having any defects."""

    def __init__(
        self, pools: Mapping[str, ImagePool], options: DefectOptions, probability: float
    ) -> None:
        self.options, self._probability = options, probability
        self._defects = PoolMixture(pools, options.weights)  # type: ignore[arg-type]
        self._patterns = PoolMixture(pools, _PATTERN_WEIGHTS)
        self._brush_strokes = PoolMixture(pools, _BRUSH_WEIGHTS)

    @classmethod
    def generate(
        cls,
        generators: Mapping[str, MaskGenerator],
        mask_count: int,
        seed: int,
        options: DefectOptions,
        probability: float,
        device: torch.device,
    ) -> Self:
        """Draw about `mask_count` masks, of each kind in proportion to its weight."""
        total_weight, pools = sum(options.weights.values()), {}
        for name, generator in generators.items():
            fraction = options.weights.get(name, 0.08 * total_weight) / total_weight  # type: ignore[call-overload]
            count = max(round(mask_count * fraction), 2)
            pools[name] = ImagePool(
                generate_images(generator, count, [seed, *name.encode()]), device
            )
        return cls(pools, options, probability)

    def _composite_layer(self, images: Tensor, is_light: Tensor, sampler: Sampler) -> Tensor:
        """The damaged images and their coverage, as (batch, 2, size, size)."""
        size = images.shape[-1]
        alpha, sources = _sample_masks(self._defects, sampler, size)

        def is_kind(*names: str) -> Tensor:
            return self._defects.map_sources(sources, dict.fromkeys(names, 1), 0) > 0

        is_on_print = is_kind("wear", "abrasion", "cracks")
        fine, coarse = (resize(sampler.randn(n, n), size) for n in (size // 4, size // 20 + 2))
        unevenness = (is_on_print | sampler.bernoulli(0.3)) * sampler.uniform(0.1, 0.7)
        alpha = alpha * (1 - unevenness * sampler.mix(0.5, fine, coarse).abs()).clamp(min=0.15)
        is_translucent = sampler.bernoulli(0.22 + 0.28 * (is_on_print | is_kind("scratches")))
        alpha = alpha * torch.where(is_translucent, sampler.uniform(0.25, 0.85), 1.0)
        sigma = sampler.mix(0.1, sampler.uniform(1, 2.2), sampler.log_uniform(0.2, 1.05))
        is_blurred = ~(is_kind("scanned") & sampler.bernoulli(0.7))  # already seen through a lens
        alpha = apply_where(is_blurred, apply_gaussian_blur, alpha, sigma).clamp(0, 1)
        alpha = alpha * (alpha > 0.002)
        is_light = torch.where(is_on_print, sampler.bernoulli(0.85), is_light)
        offset = sampler.normal(1).abs() * torch.where(is_on_print, 0.16, 0.1)
        change = (torch.where(is_light, 1.02 - offset, offset - 0.02) - images) * alpha
        amount = sampler.uniform(0.3, 1.2)
        change = apply_where(sampler.bernoulli(0.22), apply_unsharp_mask, change, amount)
        # A raised edge under directional light has one dark side.
        shift = (sampler.with_count(1).rand(2)[0] * 5 - 2).floor().long().tolist()
        has_shadow = is_on_print & sampler.bernoulli(0.45)
        shadow = (alpha.roll(shift, (1, 2)) - alpha).clamp(min=0) * has_shadow
        change = change - images * shadow * sampler.uniform(0.2, 0.9)
        return torch.stack([images + change, torch.maximum(alpha, shadow)], 1)

    def add_defects(self, images: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """The damaged images, and each pixel's coverage from 0 to 1."""

        def add_layer(state: Tensor, is_light: Tensor) -> Tensor:
            layer = self._composite_layer(state[:, 0], is_light, sampler.with_count(len(state)))
            layer[:, 1] = torch.maximum(layer[:, 1], state[:, 1])
            return layer

        def add_impulses(state: Tensor) -> Tensor:
            """Dead and hot pixels, or salt-and-pepper noise."""
            subset, shape = sampler.with_count(len(state)), state.shape[2:]
            is_hit = subset.rand(*shape) < subset.log_uniform(0.0005, 0.04)
            is_hot = subset.rand(*shape) < subset.mix(0.6, 0.5, subset.uniform().round())
            return torch.where(is_hit[:, None], torch.stack([is_hot, is_hit], 1).float(), state)

        state = torch.stack([images, torch.zeros_like(images)], 1)
        is_damaged = is_enabled = sampler.bernoulli(self._probability)
        is_light = sampler.bernoulli(self.options.light_probability)
        for _ in range(_MAX_LAYER_COUNT):
            state = apply_where(is_enabled, add_layer, state, is_light)
            is_enabled = is_enabled & sampler.bernoulli(self.options.next_layer_probability)
            is_light = is_light ^ sampler.bernoulli(0.3)
        has_impulses = is_damaged & sampler.bernoulli(self.options.impulse_probability)
        state = apply_where(has_impulses, add_impulses, state)
        return state[:, 0], state[:, 1]

    def add_patterns(self, scenes: Tensor, sampler: Sampler) -> Tensor:
        """Lettering and regularly repeated marks, which are content."""

        def composite(selected: Tensor) -> Tensor:
            subset = sampler.with_count(len(selected))
            alpha = _sample_masks(self._patterns, subset, scenes.shape[-1])[0]
            alpha = apply_gaussian_blur(alpha, subset.log_uniform(0.4, 1.6)).clamp(0, 1)
            value = subset.mix(0.5, subset.uniform(0, 0.3), subset.uniform(0.7, 1))
            return selected.lerp(value, alpha)

        return apply_where(sampler.bernoulli(self.options.pattern_probability), composite, scenes)

    def sample_brush_strokes(self, sampler: Sampler, size: int) -> Tensor:
        """Boolean masks, as a user paints them."""
        return _sample_masks(self._brush_strokes, sampler, size)[0] > 0.5
