"""The one pipeline: a page's rows go in, and its restored rows come out, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray
from restorer.errors import ScanError
from restorer.formats.base import Page
from restorer.formats.masks import PageMasks
from restorer.imaging import chroma_subsampling
from restorer.imaging.polygons import Bounds
from restorer.imaging.residual_statistics import estimate_detail_loss
from restorer.imaging.tiling import TileInterval, TilePlan, plan_tiles
from restorer.models.serialization import Model
from restorer.pipeline.noise_estimation import NoiseEstimate, Region
from restorer.pipeline.page_estimation import estimate_page_noise
from restorer.pipeline.repair.stage import BandPairs, RepairStage
from restorer.pipeline.runtime import Runtime
from restorer.pipeline.tile_processors import PROCESSOR_BY_ROLE, PageContext
from restorer.pipeline.tile_stream import stream_tiles
from restorer.results import PageResult
from restorer.settings import Settings

_HIGH_NOISE_THRESHOLD = 16 / 255  # of the dynamic range
_NO_MASKS = PageMasks()


class Pipeline:
    def __init__(
        self, settings: Settings, model: Model, repairer: Model | None, runtime: Runtime
    ) -> None:
        self.settings, self.model, self.runtime = settings, model, runtime
        self.engine, self.fallback_warnings = runtime.engine, runtime.fallback_warnings
        self.cpu_count, self.thread_count = runtime.cpu_count, runtime.thread_count
        self._noise_estimator, self._repairer = runtime.load_noise_estimator(model), repairer
        for each in filter(None, (model, repairer)):
            runtime.load_network(each)  # so that an invalid model fails before any scan

    def estimate_noise(self, page: Page, protect_mask: Page | None = None) -> NoiseEstimate:
        if self._noise_estimator:
            return estimate_page_noise(page, self._noise_estimator, protect_mask)
        return NoiseEstimate.create_empty(page)

    def restore_page(
        self,
        page: Page,
        page_result: PageResult,
        masks: PageMasks = _NO_MASKS,
        noise_estimate: NoiseEstimate | None = None,
        on_mask: Callable[[BoolArray], None] | None = None,
    ) -> Iterator[ImageArray] | None:
        """Return the restored row bands, or None if no pixel changes. Fills in `page_result`.

        `on_mask` receives each band of the repair mask, as bool (rows, width).
        """
        estimate = noise_estimate or self.estimate_noise(page, masks.protect)
        if self._noise_estimator:
            page_result.noise = estimate.compute_statistics(page.max_value or 1)
        band_pairs = self._denoise_page(page, estimate, masks.protect, page_result)
        if stage := self._create_repair_stage(page, estimate, masks, page.height * page.width):
            # A decoded page's rows are overwritten by the result, while repairs still read them.
            copies = (band if band.flags.owndata else band.copy() for band in page.iter_bands())
            return stage.apply(
                band_pairs or ((band, band) for band in copies), page_result, on_mask
            )
        return (denoised for _, denoised in band_pairs) if band_pairs else None

    def restore_window(
        self,
        page: Page,
        window: tuple[int, int, int, int],
        estimate: NoiseEstimate,
        masks: PageMasks = _NO_MASKS,
    ) -> tuple[ImageArray, BoolArray | None]:
        """Return what `restore_page` gives in `window` (top, left, height, width), and its repairs.

        The pixels are (height, width, channels) as stored. The mask is None if repair is off.
        """
        top, left, height, width = window
        bounds = _expand_bounds(Bounds(top, left, top + height, left + width), 0, 1, page)
        stage = self._create_repair_stage(page, estimate, masks, height * width)
        if stage is None:
            return self._denoise_bounds(page, bounds, estimate, masks.protect), None
        outer = _expand_bounds(bounds, stage.context, 1, page)
        denoised = self._denoise_bounds(page, outer, estimate, masks.protect)
        pixels, mask = stage.apply_window(denoised, outer.top, outer.left)
        return pixels[_locate_bounds(bounds, outer)], mask[_locate_bounds(bounds, outer)]

    def _create_repair_stage(
        self, page: Page, estimate: NoiseEstimate, masks: PageMasks, pixel_count: int
    ) -> RepairStage | None:
        if not (self._repairer and (self.settings.repair or masks.requests_repair)):
            return None
        runtime, card = self.runtime, self._repairer.card
        network = runtime.select_network(self._repairer, pixel_count)
        return RepairStage(
            page, estimate, self.settings, masks, network, card, self.engine, runtime.pool
        )

    def _choose_halo(self, region: Region) -> int:
        relative_sigma = region.max_relative_sigma * max(self.settings.strength, 1)
        halo, extra_halo = self.model.card.halo, self.engine.high_noise_extra_halo
        if relative_sigma > _HIGH_NOISE_THRESHOLD or not extra_halo:
            return halo + extra_halo
        # In int8, the far end of the receptive field matters no more than rounding does.
        is_low_noise = relative_sigma < _HIGH_NOISE_THRESHOLD / 2
        return min(halo, max(halo - 16, 40) if is_low_noise else max(halo - 8, 48))

    def _choose_alignment(self, estimate: NoiseEstimate) -> int:
        is_subsampled = any(region.smooth_planes for region in estimate.regions)
        return self.model.card.alignment * (chroma_subsampling.FACTOR if is_subsampled else 1)

    def _denoise_bounds(
        self, page: Page, bounds: Bounds, estimate: NoiseEstimate, protect_mask: Page | None
    ) -> ImageArray:
        halo = max(map(self._choose_halo, estimate.regions))
        outer = _expand_bounds(bounds, halo, self._choose_alignment(estimate), page)
        part = _crop_page(page, outer)
        band_pairs = self._denoise_page(
            part,
            estimate.shift_origin(outer.top, outer.left),
            protect_mask and _crop_page(protect_mask, outer),
            PageResult(height=part.height, width=part.width),
        )
        bands = [denoised for _, denoised in band_pairs] if band_pairs else list(part.iter_bands())
        return np.concatenate(bands)[_locate_bounds(bounds, outer)]

    def _denoise_page(
        self, page: Page, estimate: NoiseEstimate, protect_mask: Page | None, result: PageResult
    ) -> BandPairs | None:
        halos = list(map(self._choose_halo, estimate.regions))
        card, settings, halo = self.model.card, self.settings, max(halos)
        # A wider halo leaves a smaller tile, for the same memory.
        tile_size = settings.tile or self.engine.tile_size - 2 * (halo - card.halo)
        dynamic_shapes = not (settings.tile or self.engine.static_shapes)
        alignment = self._choose_alignment(estimate)
        plan = plan_tiles(page.shape, tile_size, halo, alignment, dynamic_shapes)
        if card.input_size:
            height, width = card.input_size
            if (height, width) != (page.height, page.width):
                raise ScanError(
                    f"model {self.model.name} has a dense layer and requires {width} x {height} "
                    f"pixels, got {page.width} x {page.height}"
                )
            plan = TilePlan(*([TileInterval(0, size, 0, size)] for size in card.input_size))
        region_halos = None if self.engine.static_shapes else halos
        network = self.runtime.select_network(self.model, page.height * page.width)
        context = PageContext(
            page, estimate, settings.strength, card, network, region_halos, alignment
        )
        processor = PROCESSOR_BY_ROLE[card.role](context)

        def iter_band_pairs() -> BandPairs:
            statistics: list[FloatArray] = []
            yield from stream_tiles(page, protect_mask, plan, processor, self.runtime, statistics)
            if detail_loss := estimate_detail_loss(statistics):
                *rms_values, result.focus = detail_loss
                scale = 255 / (page.max_value or 1)
                result.removed, result.risk = (float(f"{rms * scale:.4g}") for rms in rms_values)

        return None if processor.is_noop else iter_band_pairs()


def _expand_bounds(bounds: Bounds, margin: int, alignment: int, page: Page) -> Bounds:
    """Return `bounds` plus at least `margin`, on multiples of `alignment`, within `page`."""
    top, left = (max(start - margin, 0) // alignment * alignment for start in bounds[:2])
    bottom, right = (-(-(stop + margin) // alignment) * alignment for stop in bounds[2:])
    return Bounds(top, left, min(bottom, page.height), min(right, page.width))


def _locate_bounds(inner: Bounds, outer: Bounds) -> tuple[slice, slice]:
    rows = slice(inner.top - outer.top, inner.bottom - outer.top)
    return rows, slice(inner.left - outer.left, inner.right - outer.left)


def _crop_page(page: Page, bounds: Bounds) -> Page:
    height, width = bounds.bottom - bounds.top, bounds.right - bounds.left
    pixels = page.crop(bounds.top, bounds.left, height, width)
    return replace(page, height=height, width=width, read=lambda top, bottom: pixels[top:bottom])
