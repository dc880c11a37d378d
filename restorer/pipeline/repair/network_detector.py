"""Detection and filling by the repair network."""

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.engines.base import DynamicBatcher
from restorer.formats.base import Page
from restorer.imaging import defect_selection, hole_filling, inpainting
from restorer.imaging.defect_selection import CANDIDATE_LOGIT, Components, DetectionDensity
from restorer.imaging.filters import blur, dilate, label_components
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.pipeline.output_check import check_finite
from restorer.pipeline.repair.proposals import Proposal, TileInput
from restorer.settings import Settings

# Below the candidates' threshold, so that a mask saved on one engine is covered on another.
_FILL_LOGIT = CANDIDATE_LOGIT - 0.5
STROKE_REACH = 24  # pixels; how far a stroke extends into a defect that it touches


class NetworkDetector:
    lookahead = defect_selection.DENSITY_CONTEXT

    def __init__(
        self,
        page: Page,
        estimate: NoiseEstimate,
        settings: Settings,
        network: DynamicBatcher,
        halo: int,
    ) -> None:
        self.halo, self._network, self._settings = halo, network, settings
        self._color_space, self._plane_count = estimate.color_space, page.color_channel_count
        self._profile = estimate.page_profile.clamp_min_sigma(0)
        self._range = np.float32(self._profile.dynamic_range)
        self._sigma = float(self._profile.sigma / self._range)
        self._density = DetectionDensity(page.height, page.width)

    def _normalize(self, luminance: FloatArray) -> FloatArray:
        return (luminance - np.float32(self._profile.black_level)) / self._range

    def _run_network(
        self, plane: FloatArray, holes: BoolArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the logits and the residual of a normalized `plane`, in its shape."""
        condition = self._profile.get_conditioning_vector()[-1:]
        outputs = self._network(inpainting.build_inpainting_input(plane, holes), condition)[0]
        check_finite(outputs, "the repairer's output")
        return inpainting.compute_logits(outputs[0]), outputs[1] / inpainting.GAIN

    def propose_repairs(self, tile: TileInput) -> Proposal:
        plane = self._normalize(self._color_space.extract_plane(tile.pixels, 0))
        logits, residual = self._run_network(plane, None)
        is_filled, candidates = logits > _FILL_LOGIT, np.flatnonzero(logits > CANDIDATE_LOGIT)
        filled = hole_filling.refine_fill(plane, residual * is_filled, self._sigma)
        evidence = defect_selection.extract_evidence(plane, filled, logits, self._sigma, candidates)
        change = filled - plane
        residuals = [change * self._range]
        for index in range(1, self._plane_count):
            chroma = self._color_space.extract_plane(tile.pixels, index)
            residuals.append(hole_filling.interpolate_chroma(chroma, change) - chroma)

        grain_weight = np.ones_like(change)
        if self._settings.strength < 1:
            # On a defect's faint rim the change is mostly denoising, so the real grain is kept.
            significance = np.abs(blur(change, 0.7)) / self._sigma
            grain_weight = (significance - 1).clip(0, 1)
            factor = 1 - (1 - grain_weight) * np.float32(1 - self._settings.strength)
            residuals = [residual * factor for residual in residuals]
        return Proposal(residuals, grain_weight, is_filled, logits > 0, candidates, evidence)

    def add_evidence(self, rows: IndexArray, columns: IndexArray, evidence: FloatArray) -> None:
        self._density.add_pixels(rows, columns, evidence)

    def select_components(self, components: Components, evidence: FloatArray) -> BoolArray:
        sensitivity = self._settings.repair_sensitivity
        return defect_selection.select_components(components, evidence, self._density, sensitivity)

    def fill_strokes(
        self,
        proposal: Proposal,
        pixels: ImageArray,
        strokes: BoolArray,
        fallback: FloatArray | None,
    ) -> None:
        """Extend `proposal`, in place, to `strokes`: requested pixels for which it has no fill.

        `fallback` is float32 like `pixels`, and gives the color deep inside large holes.
        """
        # A defect under a stroke is part of the hole, or it would be taken for context.
        region = strokes | (proposal.is_filled & dilate(strokes, 2 * STROKE_REACH + 1))
        label_count, labels = label_components(region)
        holes = (np.bincount(labels[strokes], minlength=label_count) > 0)[labels]

        for index, residual in enumerate(proposal.residuals):
            plane = self._color_space.extract_plane(pixels, index)
            filled = hole_filling.fill_by_normalized_convolution(
                plane + residual * proposal.is_confident,
                holes,
                None if fallback is None else self._color_space.extract_plane(fallback, index),
            )
            if index == 0:
                # The network continues edges, but was trained on holes of up to 26 pixels.
                depth = cv2.distanceTransform(holes.view(np.uint8), cv2.DIST_L2, 5)
                weight = (2 - depth / 12).clip(0, 1)
                filled += (
                    self._run_network(self._normalize(filled), holes)[1] * weight * self._range
                )
            residual[holes] = (filled - plane)[holes]
        proposal.grain_weight[holes] = 1
