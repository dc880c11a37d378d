"""Detection and correction by a scan's infrared channel."""

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.formats.base import Page
from restorer.imaging import infrared
from restorer.imaging.defect_selection import Components, Evidence
from restorer.imaging.filters import blur
from restorer.imaging.infrared import InfraredModel
from restorer.imaging.infrared_calibration import UnusableInfraredError, fit_infrared_model
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.pipeline.repair.proposals import Proposal, TileInput

_WINDOW_SIZE = 192
_MAX_STRIP_COUNT = 6
_WINDOWS_PER_STRIP = 4  # half of them evenly spaced, and half with the deepest defects
_MAX_SIGNIFICANCE = 20.0  # the threshold at sensitivity 0


def read_infrared(
    page: Page, infrared_page: Page, pixels: ImageArray, top: int, left: int = 0
) -> ImageArray:
    """Return the infrared (height, width) under `pixels`, which are at `top`, `left` in `page`."""
    if infrared_page is page.infrared and page.infrared_channel is not None:
        return pixels[..., page.infrared_channel]
    height, width = pixels.shape[:2]
    return infrared_page.read(top, top + height)[:, left : left + width, 0]


def _to_finite(plane: ImageArray) -> FloatArray:
    values = plane.astype(np.float32)
    return np.nan_to_num(values, False, 0, 0, 0) if plane.dtype.kind == "f" else values


def _get_white_level(page: Page, estimate: NoiseEstimate) -> np.float32:
    profile = estimate.page_profile
    highest = profile.black_level + profile.dynamic_range
    return np.float32(page.max_value or (1 if 0.1 < highest <= 1.1 else highest))


def calibrate_infrared(page: Page, infrared_page: Page, estimate: NoiseEstimate) -> InfraredModel:
    """Fit the model to at most 24 windows of `page`, or raise `UnusableInfraredError`."""
    if (infrared_page.height, infrared_page.width) != (page.height, page.width):
        raise UnusableInfraredError(
            f"its size is {infrared_page.width} x {infrared_page.height},"
            f" expected {page.width} x {page.height}"
        )
    white_level, visible_windows, infrared_windows = _get_white_level(page, estimate), [], []
    strip_count = int(np.clip(round(page.height / _WINDOW_SIZE), 1, _MAX_STRIP_COUNT))
    height = min(_WINDOW_SIZE * 3 // 2, page.height // strip_count)
    for strip_index in range(strip_count):
        top = (2 * strip_index + 1) * page.height // (2 * strip_count) - height // 2
        pixels = page.read(top, top + height)
        plane = _to_finite(read_infrared(page, infrared_page, pixels, top))
        column_count = max(page.width // _WINDOW_SIZE, 1)
        windows = list(
            zip(*(np.array_split(x, column_count, axis=1) for x in (pixels, plane)), strict=True)
        )
        # The dark film holder would otherwise rank as the deepest defect.
        scores = [
            np.square(np.maximum(blur(x, 3) - x, 0)).mean() * (x.min(0).max() > x.max() / 2)
            for _, x in windows
        ]
        order = [column_count // 3, 2 * column_count // 3, *np.argsort(scores)[::-1].tolist()]
        for index in list(dict.fromkeys(order))[:_WINDOWS_PER_STRIP]:
            colors, window = windows[index]
            visible_windows.append(
                estimate.fill_no_data(colors)[0].astype(np.float32) / white_level
            )
            infrared_windows.append(window.copy())
    return fit_infrared_model(visible_windows, infrared_windows)


class InfraredDetector:
    halo = infrared.HALO
    lookahead = 0

    def __init__(
        self, page: Page, estimate: NoiseEstimate, model: InfraredModel, sensitivity: float
    ) -> None:
        self._model, self._color_space = model, estimate.color_space
        self._white_level = _get_white_level(page, estimate)
        lowest = infrared.SEED_SIGNIFICANCE
        self._threshold = lowest * (_MAX_SIGNIFICANCE / lowest) ** ((1 - sensitivity) ** 1.5)

    def _normalize(self, pixels: ImageArray) -> FloatArray:
        values = pixels.astype(np.float32) / self._white_level
        return 1 - values if self._model.is_inverted else values

    def propose_repairs(self, tile: TileInput) -> Proposal:
        assert tile.infrared is not None and tile.denoised is not None
        model, visible = self._model, self._normalize(tile.pixels)
        log_infrared = infrared.align_infrared(_to_finite(tile.infrared), model.shift, model.level)
        depth, significance = infrared.measure_depth(log_infrared, visible, model)
        mask = infrared.find_defect_pixels(significance)
        denoised = self._normalize(tile.denoised)
        corrected, fill_weight = infrared.remove_defects(visible, denoised, depth, mask, model)

        sign = -1 if model.is_inverted else 1
        change = (corrected - visible) * (sign * self._white_level)
        residuals = [self._color_space.extract_plane(change, i) for i in range(change.shape[-1])]
        candidates = np.flatnonzero(mask)
        evidence = np.zeros((Evidence.CONTRAST + 1, len(candidates)), np.float32)
        evidence[Evidence.LOGIT] = significance.take(candidates)
        evidence[Evidence.CONTRAST] = sign * (np.exp(-depth.take(candidates).clip(1e-3)) - 1)
        return Proposal(residuals, fill_weight, mask, mask, candidates, evidence)

    def add_evidence(self, rows: IndexArray, columns: IndexArray, evidence: FloatArray) -> None:
        """Infrared measures defects directly, so it needs no prior."""

    def select_components(self, components: Components, evidence: FloatArray) -> BoolArray:
        return components.compute_max(evidence[Evidence.LOGIT]) > self._threshold
