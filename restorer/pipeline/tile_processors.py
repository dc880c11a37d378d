"""One tile processor for each model role: the work around a network's call.

A tile's stored pixels are uploaded to the engine's device, and its restored pixels are downloaded.
The code in between runs on numpy arrays and on torch tensors alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from restorer.array_types import ArrayOrTensor, FloatArray, ImageArray
from restorer.engines.base import DynamicBatcher
from restorer.formats.base import Page
from restorer.imaging import chroma_subsampling
from restorer.imaging.color import add_residuals
from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.normalization import compute_normalized_high_pass, compute_sigma_map
from restorer.imaging.ops import downsample
from restorer.imaging.residual_statistics import compute_block_statistics
from restorer.models.card import ModelCard
from restorer.pipeline.noise_estimation import NoiseEstimate, Region
from restorer.pipeline.output_check import check_finite, check_residual
from restorer.pipeline.region_weights import iter_region_weights
from restorer.pipeline.tiles import Tile


@dataclass(frozen=True)
class PageContext:
    """What the tiles of one page share."""

    page: Page
    estimate: NoiseEstimate
    strength: float
    card: ModelCard
    network: DynamicBatcher
    region_halos: list[int] | None  # the context of each region in a tile; None keeps tiles whole
    alignment: int  # of a window's start and size

    @property
    def blend_weight(self) -> np.float32:
        return np.float32(min(self.strength, 1))


class TileResult(NamedTuple):
    pixels: ImageArray  # the valid region, (height, width, channels), in the stored dtype
    block_statistics: list[FloatArray]


class TileProcessor(ABC):
    def __init__(self, context: PageContext) -> None:
        self._context, self._device = context, context.network.device
        self.is_noop = context.strength == 0  # whether no pixel of the page would change

    @abstractmethod
    def compute_residuals(
        self, tile: Tile, pixels: ArrayOrTensor, block_statistics: list[FloatArray]
    ) -> list[ArrayOrTensor]:
        """Return the float32 change of each color channel in the valid region, or [] for none.

        `pixels` (height, width, colors) is the tile's window. Extends `block_statistics`.
        """

    def process_tile(self, tile: Tile) -> TileResult:
        estimate, device, valid = self._context.estimate, self._device, tile.valid_region
        window = tile.crop(tile.band.pixels)
        filled, no_data_mask = estimate.fill_no_data(window)
        block_statistics: list[FloatArray] = []
        with device.translate_errors():
            stored = device.upload(window)
            has_no_data = no_data_mask is not None
            colors = device.upload(filled) if has_no_data else stored[..., : filled.shape[-1]]
            residuals = self.compute_residuals(tile, colors, block_statistics)
            restored = add_residuals(stored[valid], residuals, self._context.page.max_value)
            pixels = device.download(restored).astype(window.dtype, copy=False)  # its byte order
        source = window[valid]
        if estimate.no_data:
            estimate.no_data.revert_collisions(pixels, source)
        if no_data_mask is not None:
            np.copyto(pixels, source, where=no_data_mask[valid][..., None])
        if tile.band.protect_mask is not None:
            np.copyto(pixels, source, where=tile.crop(tile.band.protect_mask)[valid])
        return TileResult(pixels, block_statistics)


class AutoencoderProcessor(TileProcessor):
    """Replaces the luminance by the network's reconstruction of it."""

    def compute_residuals(
        self, tile: Tile, pixels: ArrayOrTensor, block_statistics: list[FloatArray]
    ) -> list[ArrayOrTensor]:
        context, color_space = self._context, self._context.estimate.color_space
        luminance = color_space.extract_plane(pixels, 0)
        white_level = np.float32(context.page.max_value or 1)
        output = context.network(luminance[None] / white_level)[0][0] * white_level
        residual = (output - luminance)[tile.valid_region] * context.blend_weight
        check_finite(self._device.download(residual.mean()), "the autoencoder's output")
        return color_space.convert_to_channels({0: residual})


class DenoiserProcessor(TileProcessor):
    """Denoises each plane of each region whose noise exceeds the threshold."""

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        regions = context.estimate.regions
        selected = [dict(self._select_profiles(region)) for region in regions]
        self._subsampled_noise = [
            {
                index: chroma_subsampling.subsample_noise(profiles[index])
                for index in region.smooth_planes & profiles.keys()
            }
            for region, profiles in zip(regions, selected, strict=True)
        ]
        self._profiles = [
            {index: self._upload_profile(profile) for index, profile in profiles.items()}
            for profiles in selected
        ]
        self.is_noop |= not any(self._profiles)

    def _select_profiles(self, region: Region) -> Iterator[tuple[int, NoiseProfile]]:
        """Yield the index and the profile of each plane of `region` that is denoised."""
        for index, profile in enumerate(region.profiles):
            profile = profile.clamp_min_sigma(0 if index else self._context.card.min_noise_level)
            profile = profile.scale_sigma(max(self._context.strength, 1))
            if profile.exceeds_threshold:
                yield index, profile

    def _upload_profile(self, profile: NoiseProfile) -> NoiseProfile:
        curve = self._device.upload(profile.log_sigma_by_intensity)
        grid = self._device.upload(profile.log_spatial_gain)
        return replace(profile, log_sigma_by_intensity=curve, log_spatial_gain=grid)

    def compute_residuals(
        self, tile: Tile, pixels: ArrayOrTensor, block_statistics: list[FloatArray]
    ) -> list[ArrayOrTensor]:
        context, regions = self._context, self._context.estimate.regions
        xp = array_namespace(pixels)
        residuals: list[ArrayOrTensor] = []
        for index, part, weights in iter_region_weights(regions, tile, context.region_halos):
            if not self._profiles[index]:
                continue
            if context.region_halos:
                part = part.limit_halo(context.region_halos[index], context.alignment)
            part_residuals = self._denoise_region(
                index, part, pixels[tile.locate_window(part)], weights, block_statistics
            )
            if weights is None:
                residuals = part_residuals
                continue
            residuals = residuals or [
                xp.zeros(tile.valid_shape, dtype=xp.float32, device=pixels.device)
                for _ in part_residuals
            ]
            for total, residual in zip(residuals, part_residuals, strict=True):
                total[tile.locate_valid_region(part)] += residual
        return residuals

    def _denoise_region(
        self,
        region_index: int,
        tile: Tile,
        pixels: ArrayOrTensor,
        weights: FloatArray | None,
        block_statistics: list[FloatArray],
    ) -> list[ArrayOrTensor]:
        """Return the weighted residual of each color channel of the window `pixels`, as stored."""
        context, region = self._context, self._context.estimate.regions[region_index]
        valid, curve = tile.valid_region, region.transfer_curve
        origin, window = tile.valid_origin, tile.locate_in_bounds(region.bounds)
        pixels = region.encode(pixels)
        luminance = region.color_space.extract_plane(pixels, 0)
        coarse_luminance = downsample(luminance)
        plane_residuals, guide = {}, None
        for index, profile in self._profiles[region_index].items():
            plane = region.color_space.extract_plane(pixels, index) if index else luminance
            sigma = compute_sigma_map(coarse_luminance, profile, window)
            if noise := self._subsampled_noise[region_index].get(index):
                guide = chroma_subsampling.compute_guide(luminance) if guide is None else guide
                output = self._denoise_subsampled(plane, sigma, noise, guide)[valid]
            else:
                coarse = downsample(plane) if index else coarse_luminance
                high_pass = compute_normalized_high_pass(plane, coarse, sigma)
                output = context.network(high_pass[None], profile.get_conditioning_vector())[0][0]
                if index == 0 and self._subsampled_noise[region_index]:
                    guide = chroma_subsampling.compute_guide(luminance + output * sigma)
                output = output[valid]
            if context.blend_weight < 1:
                output *= context.blend_weight
            if weights is not None:
                output *= self._device.upload(weights)
            plane_residuals[index] = residual = output * sigma[valid]
            check_residual(residual, plane[valid], sigma[valid], profile.dynamic_range, origin)
            if index == 0:
                stored_sigma = sigma * curve.compute_gain(luminance) if curve else sigma
                block_statistics.append(
                    compute_block_statistics(
                        high_pass[valid], output, stored_sigma[valid], origin, weights
                    )
                )
        residuals = region.color_space.convert_to_channels(plane_residuals)
        if curve is None:
            return residuals
        return [
            curve.decode_residual(pixels[valid][..., channel], residual)
            for channel, residual in enumerate(residuals)
        ]

    def _denoise_subsampled(
        self,
        plane: ArrayOrTensor,
        sigma: ArrayOrTensor,
        noise: chroma_subsampling.SubsampledNoise,
        guide: ArrayOrTensor,
    ) -> ArrayOrTensor:
        """Return the residual of a smooth chroma `plane`, in units of `sigma`."""
        subsampled = downsample(plane, chroma_subsampling.FACTOR)
        subsampled_sigma = downsample(sigma, chroma_subsampling.FACTOR) * noise.gain
        high_pass = compute_normalized_high_pass(
            subsampled, downsample(subsampled), subsampled_sigma
        )
        output = self._context.network(high_pass[None], noise.profile.get_conditioning_vector())[0][
            0
        ]
        return chroma_subsampling.upsample_residual(
            plane, subsampled, output * subsampled_sigma, guide, sigma, noise.detail_gain
        )


PROCESSOR_BY_ROLE: dict[str, Callable[[PageContext], TileProcessor]] = {
    "denoiser": DenoiserProcessor,
    "autoencoder": AutoencoderProcessor,
}
