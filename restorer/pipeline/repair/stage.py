"""The repair stage: tiles propose repairs, and blocks of rows decide on them.

Decisions are made in blocks at fixed rows of the page, after the tiles have been merged, so they do
not depend on the tile size. The output is delayed by the context that a decision needs.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from restorer.array_types import BoolArray, ImageArray
from restorer.engines.base import DynamicBatcher, Engine
from restorer.formats.base import Page
from restorer.formats.masks import PageMasks
from restorer.imaging.defect_selection import Components, Evidence
from restorer.imaging.infrared_calibration import UnusableInfraredError
from restorer.imaging.tiling import TileInterval, plan_tiles
from restorer.models.card import ModelCard
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.pipeline.repair.infrared_detector import (
    InfraredDetector,
    calibrate_infrared,
    read_infrared,
)
from restorer.pipeline.repair.large_holes import compute_coarse_fill
from restorer.pipeline.repair.network_detector import NetworkDetector
from restorer.pipeline.repair.proposals import Detector, SparsePixels
from restorer.pipeline.repair.row_queue import RowQueue
from restorer.pipeline.repair.statistics import RepairStatistics
from restorer.pipeline.repair.tile_repairer import RepairBand, TileRepairer, TileRepairs
from restorer.results import PageResult
from restorer.settings import Settings

_BLOCK_HEIGHT = 256
_COMPONENT_CONTEXT = 128  # rows; a taller component is judged by its part in and around a block
BandPairs = Iterator[tuple[ImageArray, ImageArray]]  # source rows, and the same rows denoised


class _Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def _remove_overlaps(intervals: list[TileInterval]) -> list[TileInterval]:
    """A repair is never blended, so each pixel belongs to one tile."""
    trimmed = [replace(one, valid_stop=after.valid_start) for one, after in pairwise(intervals)]
    return [*trimmed, intervals[-1]]


@dataclass
class RepairStage:
    """Repairs one page, once. The constructor may sample the page's rows."""

    page: Page
    estimate: NoiseEstimate
    settings: Settings
    masks: PageMasks
    network: DynamicBatcher
    card: ModelCard
    engine: Engine
    pool: Executor
    context = 32  # pixels of denoised context that `apply_window` needs around a region

    def __post_init__(self) -> None:
        page, estimate, settings = self.page, self.estimate, self.settings
        self._detects = settings.repair and self.masks.user is None
        self._network = NetworkDetector(page, estimate, settings, self.network, self.card.halo)
        self._detector: Detector = self._network
        self._infrared, self._warning = self.masks.infrared or page.infrared, None
        if self._infrared:
            try:
                if "infrared" not in estimate.cache:
                    estimate.cache["infrared"] = calibrate_infrared(page, self._infrared, estimate)
                model, sensitivity = estimate.cache["infrared"], settings.repair_sensitivity
                self._detector = InfraredDetector(page, estimate, model, sensitivity)
            except UnusableInfraredError as error:
                self._infrared = None
                self._warning = f"repaired by the network, without the infrared channel: {error}"

    def apply(
        self,
        band_pairs: BandPairs,
        result: PageResult,
        on_mask: Callable[[BoolArray], None] | None = None,
    ) -> Iterator[ImageArray]:
        """Yield the denoised rows with their defects repaired, then fill in `result`."""
        statistics = RepairStatistics(self.page.width)
        window = _Window(0, 0, self.page.height, self.page.width)
        for pixels, mask in self._repair_window(band_pairs, window):
            statistics.add_band(mask)
            if on_mask:
                on_mask(mask)
            yield pixels
        deque(band_pairs, maxlen=0)  # lets the denoiser record its own statistics first
        statistics.update_result(result)
        if self._detects:
            result.repair_method = "infrared" if self._infrared else "network"
            result.repair_warning = self._warning
        else:
            result.repair_method = "mask"

    def apply_window(
        self, denoised: ImageArray, top: int, left: int
    ) -> tuple[ImageArray, BoolArray]:
        """Return the repaired pixels and the mask of the `denoised` rectangle at `top`, `left`."""
        page, step = self.page, self.card.alignment
        margin = self._detector.halo + self._detects * (
            self._detector.lookahead or _COMPONENT_CONTEXT
        )
        y, x = (max(start - margin, 0) // step * step for start in (top, left))
        height, width = denoised.shape[:2]
        bottom, right = (
            min(top + height + margin, page.height),
            min(left + width + margin, page.width),
        )
        source = page.crop(y, x, bottom - y, right - x)
        inner = np.s_[top - y : top - y + height, left - x : left - x + width]
        padded = source.copy()
        padded[inner] = denoised
        blocks = self._repair_window(iter([(source, padded)]), _Window(y, x, *source.shape[:2]))
        pixels, mask = (np.concatenate(parts)[inner] for parts in zip(*blocks, strict=True))
        return pixels, mask

    def _repair_window(
        self, band_pairs: BandPairs, window: _Window
    ) -> Iterator[tuple[ImageArray, BoolArray]]:
        """Yield the repaired pixels and the mask of each block of `window`."""
        outputs, top, end = RowQueue(window.top), window.top, window.top + window.height
        delay = self._detects * (_COMPONENT_CONTEXT + self._detector.lookahead)
        pending: list[TileRepairs] = []
        for finished_row, results in self._process_tile_rows(band_pairs, window, outputs):
            for result in results:
                found = result.candidates
                self._detector.add_evidence(found.rows, found.columns, found.evidence)
            pending += results
            while top < end:
                bottom = min((top // _BLOCK_HEIGHT + 1) * _BLOCK_HEIGHT, end)
                if min(bottom + delay, end) > finished_row:
                    break
                pixels = outputs.read(top, bottom)
                outputs.discard_rows(bottom)
                yield pixels, self._repair_block(pixels, top, window.left, pending)
                top = bottom
            first_row = top - _COMPONENT_CONTEXT
            pending = [
                result
                for result in pending
                if any(len(part.rows) and part.rows[-1] >= first_row for part in result)
            ]

    def _process_tile_rows(
        self, band_pairs: BandPairs, window: _Window, outputs: RowQueue
    ) -> Iterator[tuple[int, list[TileRepairs]]]:
        """Yield the page row that each row of tiles ends at, and its results. Fills `outputs`."""
        page, settings, end = self.page, self.settings, window.top + window.height
        queues = sources, denoised_rows, infrared_rows = [RowQueue(window.top) for _ in range(3)]
        repairer = TileRepairer(
            page,
            self.estimate,
            settings.strength,
            self._detects,
            self._detector,
            self._network,
            compute_coarse_fill(page, self.estimate, self.masks, window.top, end),
        )
        plan = plan_tiles(
            (window.height, window.width, page.channel_count),
            settings.tile or self.engine.tile_size,
            self._detector.halo,
            self.card.alignment,
            not (settings.tile or self.engine.static_shapes),
        )
        in_flight: deque[tuple[int, list[Future[TileRepairs | None]]]] = deque()

        def collect_oldest() -> tuple[int, list[TileRepairs]]:
            results = [future.result() for future in in_flight[0][1]]
            return in_flight.popleft()[0], [result for result in results if result]

        try:
            rows, columns = _remove_overlaps(plan.rows), _remove_overlaps(plan.columns)
            for row, next_row in zip(rows, [*rows[1:], rows[-1]], strict=True):
                top, bottom = window.top + row.start, min(window.top + row.stop, end)
                while sources.bottom < bottom:
                    source, denoised = next(band_pairs)
                    if self._infrared:
                        position = (sources.bottom, window.left)
                        infrared_rows.append(read_infrared(page, self._infrared, source, *position))
                        denoised_rows.append(denoised)
                    sources.append(source)
                    outputs.append(denoised)
                requested = self.masks.read_requested(top, bottom)
                band = RepairBand(
                    top,
                    window.left,
                    sources.read(top, bottom),
                    denoised_rows.read(top, bottom) if self._infrared else None,
                    infrared_rows.read(top, bottom) if self._infrared else None,
                    None if requested is None else requested[:, window.left :][:, : window.width],
                )
                for queue in queues:
                    queue.discard_rows(window.top + next_row.start)
                futures = [
                    self.pool.submit(repairer.process_tile, band, row, column) for column in columns
                ]
                in_flight.append((window.top + row.valid_stop, futures))
                del band, requested
                if len(in_flight) > 1:
                    yield collect_oldest()
            yield collect_oldest()
        finally:
            for _, futures in in_flight:
                for future in futures:
                    future.cancel()

    def _select_defects(self, candidates: SparsePixels) -> SparsePixels:
        contrast, settings = candidates.evidence[Evidence.CONTRAST], self.settings
        components = Components(candidates.rows, candidates.columns, contrast)
        is_defect = self._detector.select_components(components, candidates.evidence)
        if settings.repair_polarity != "auto":
            is_defect &= components.is_light == (settings.repair_polarity == "light")
        if settings.repair_max_size:
            is_defect &= components.compute_widths() <= settings.repair_max_size
        return candidates.select(is_defect[components.labels])

    def _repair_block(
        self, pixels: ImageArray, top: int, left: int, results: list[TileRepairs]
    ) -> BoolArray:
        """Write the repairs of one block into its `pixels`, and return its mask."""
        bottom, mask = top + len(pixels), np.zeros(pixels.shape[:2], bool)
        if not results:
            return mask
        context = (top - _COMPONENT_CONTEXT, bottom + _COMPONENT_CONTEXT)
        defects = SparsePixels.concatenate([r.candidates.select_rows(*context) for r in results])
        if len(defects.rows):
            defects = self._select_defects(defects).select_rows(top, bottom)
        if (blocked := self.masks.read_blocked(top, bottom)) is not None:
            defects = defects.select(~blocked[defects.rows - top, defects.columns])
        for part in (defects, *(result.requested.select_rows(top, bottom) for result in results)):
            positions = (part.rows - top, part.columns - left)
            pixels[(*positions, slice(len(part.values)))], mask[positions] = part.values.T, True
        return mask
