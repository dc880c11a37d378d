"""The decision rule: which connected components of candidate pixels are repaired.

The network's logits rank pixels well, but it sees only about 80 pixels of context. The strongest
evidence that a mark is dust is other dust of the same polarity around it, so each component is
scored by a linear model over its own features and the density of confident detections nearby.
"""

from enum import IntEnum

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray, IndexArray
from restorer.imaging.filters import blur, dilate, label_components

CANDIDATE_LOGIT = -3.0  # pixels above this form the components
CELL_SIZE = 64
_DENSITY_RADIUS = 6  # in cells
DENSITY_CONTEXT = (_DENSITY_RADIUS + 1) * CELL_SIZE  # in pixels
_CONFIDENT_LOGIT = 2.0
_ISOLATION_WEIGHT = 5.0  # logits per unit of log(high-pass / texture)
_LARGE_AREA = 20  # pixels; at this area a component is scored half as a speck and half as large
_MIN_CELL_COUNT = 25  # a smaller image is treated as if it were padded with clean cells
_MIN_CONTRAST = 0.025  # of the dynamic range, beyond the noise
_MIN_MEAN_LOGIT = -2.7
_SENSITIVITY_RANGE = 12.0  # the change of the score threshold from sensitivity 0 to 1

# Fitted by benchmarks/repair_rule.py. Each feature has a weight for specks, and one for large
# components. The order is that of the columns of `compute_features`.
WEIGHTS = {
    "bias": (5.45, -3.82),
    "mean_logit": (1.68, 1.16),
    "log_energy": (-1.7, 0.02),
    "log_elongation": (-6.03, 0.02),
    "opacity": (2.18, 8.92),
    "log_sharpness": (-0.02, 3.25),
    "log_continuation": (0.0, -1.91),
    "log_clutter": (-0.6, 0.01),
    "log_density": (2.02, 2.51),
    "log_speck_density": (3.23, 2.7),
    "log_opposite_density": (-1.0, -1.25),
    "log_opposite_speck_density": (-0.73, -2.96),
    "log_isolation": (0.2, 0.0),
}


class Evidence(IntEnum):
    """The rows of an evidence array. Intensities are fractions of the dynamic range."""

    LOGIT = 0
    CONTRAST = 1  # the pixel minus its fill: positive for a light defect
    SIGMA = 2  # of the noise
    HEADROOM = 3  # from the fill to white for a light defect, or to black for a dark one
    HIGH_PASS = 4
    CONTINUATION = 5  # structure of the same polarity that the fill leaves beside the pixel
    CLUTTER = 6  # the fraction of nearby pixels that are candidates
    TEXTURE = 7  # the standard deviation of the nearby pixels that are not


def extract_evidence(
    plane: FloatArray, filled: FloatArray, logits: FloatArray, sigma: float, indices: IndexArray
) -> FloatArray:
    """Return float32 (len(Evidence), len(indices)) for the flat `indices` of a tile.

    `plane` and `filled` are float32 (height, width), with black at 0 and white at 1.
    """
    fill, intensity = filled.take(indices), plane.take(indices)
    is_light = intensity > fill
    is_candidate = logits > CANDIDATE_LOGIT
    known = (~is_candidate).astype(np.float32)
    structure = (filled - blur(filled, 3)) * known
    light, dark = (dilate(values, 7).take(indices) for values in (structure, -structure))
    count, total, squares = (
        cv2.blur(values, (13, 13)).take(indices)
        for values in (known, known * filled, known * np.square(filled))
    )
    count = count + 1e-3
    texture = np.sqrt(np.maximum(squares / count - np.square(total / count), 0)) + 0.005
    rows = [
        logits.take(indices),
        intensity - fill,
        np.full_like(fill, sigma),
        np.where(is_light, 1 - fill, fill),
        intensity - blur(plane, 0.8).take(indices),
        np.where(is_light, light, dark),
        cv2.blur(is_candidate * np.uint8(255), (49, 49)).take(indices) / np.float32(255),
        texture,
    ]
    return np.stack(rows, dtype=np.float32)


class Components:
    """The 8-connected components of a non-empty set of pixels, with reductions over each."""

    def __init__(self, rows: IndexArray, columns: IndexArray, contrast: FloatArray) -> None:
        self.rows, self.columns, self.contrast = rows, columns, contrast
        # One pixel of padding, so that every pixel has a distance to the background.
        self._positions = (rows - rows.min() + 1, columns - columns.min() + 1)
        self._shape = (int(np.ptp(rows)) + 3, int(np.ptp(columns)) + 3)
        count, labels = label_components(self._rasterize(np.ones(len(rows), bool)))
        self.count, self.labels = count - 1, labels[self._positions] - 1
        self._weights = np.square(contrast) + 1e-9
        self.energy = self.compute_sum(self._weights)
        self.peak_contrast = self.compute_max(np.abs(contrast))
        self.is_light = self.compute_sum(contrast * np.abs(contrast)) > 0

    def _rasterize(self, values: BoolArray) -> IndexArray:
        raster = np.zeros(self._shape, np.uint8)
        raster[self._positions] = values
        return raster

    def compute_sum(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.labels, values, self.count)

    def compute_mean(self, values: FloatArray) -> FloatArray:
        """The mean of per-pixel `values` in each component, weighted by squared contrast."""
        return self.compute_sum(values * self._weights) / self.energy

    def compute_max(self, values: FloatArray) -> FloatArray:
        maxima = np.full(self.count, -np.inf, np.float32)
        np.maximum.at(maxima, self.labels, values.astype(np.float32, copy=False))
        return maxima

    def compute_widths(self) -> FloatArray:
        """The diameter of the largest disk that fits where the contrast is over half its peak."""
        core = self._rasterize(np.abs(self.contrast) >= self.peak_contrast[self.labels] / 2)
        distances = cv2.distanceTransform(core, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        # A width of 2n has the distances of 2n - 1, but reaches the maximum in a 2 x 2 block.
        blocks = cv2.erode(distances, np.ones((2, 2), np.uint8))
        return self.compute_max(np.maximum(2 * distances - 1, 2 * blocks)[self._positions])


class DetectionDensity:
    """The strongest detection of each polarity in each cell of a page: 16 bytes per cell.

    Strength is measured twice: by the logit alone, and favoring sharp specks on a plain background,
    for which the network's logits are lower on real scans than on its training data.
    """

    def __init__(self, height: int, width: int) -> None:
        shape = (-(-height // CELL_SIZE), -(-width // CELL_SIZE), 2, 2)
        self._logits = np.full(shape, -20, np.float32)

    def add_pixels(self, rows: IndexArray, columns: IndexArray, evidence: FloatArray) -> None:
        is_light = (evidence[Evidence.CONTRAST] > 0).view(np.uint8)
        cells = (rows // CELL_SIZE, columns // CELL_SIZE, is_light)
        logits = evidence[Evidence.LOGIT]
        isolation = np.abs(evidence[Evidence.HIGH_PASS]) / evidence[Evidence.TEXTURE]
        np.maximum.at(self._logits[..., 0], cells, logits - _CONFIDENT_LOGIT)
        np.maximum.at(
            self._logits[..., 1],
            cells,
            logits + _ISOLATION_WEIGHT * np.log(isolation.clip(0.1, 10)),
        )

    def compute_densities(self, components: Components) -> FloatArray:
        """Return the fraction of cells around each component that hold a confident detection.

        The shape is (component, dark or light, measure). A component's own cells are left
        out, so that a long wire is no evidence for itself.
        """
        rows, columns = components.rows // CELL_SIZE, components.columns // CELL_SIZE
        top, left = max(rows.min() - _DENSITY_RADIUS, 0), max(columns.min() - _DENSITY_RADIUS, 0)
        bottom, right = rows.max() + _DENSITY_RADIUS + 1, columns.max() + _DENSITY_RADIUS + 1
        logits = self._logits[top:bottom, left:right].astype(np.float64)
        height, width = logits.shape[:2]
        confidence = 1 / (1 + np.exp(-1.5 * logits))
        planes = np.dstack([confidence.reshape(height, width, -1), np.ones((height, width))])
        size = (2 * _DENSITY_RADIUS + 1,) * 2
        totals = cv2.boxFilter(planes, -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT)

        cells = (rows - top) * width + columns - left
        pairs = np.unique(components.labels.astype(np.int64) * (height * width) + cells)
        labels, cells = np.divmod(pairs, height * width)
        own, nearby = np.zeros((2, components.count, planes.shape[-1]))
        np.add.at(own, labels, planes.reshape(height * width, -1)[cells])
        np.add.at(nearby, labels, totals.reshape(height * width, -1)[cells])
        others = np.maximum(nearby / own[:, -1:] - own, 0)
        densities = others[:, :-1] / np.maximum(others[:, -1:], _MIN_CELL_COUNT)
        return np.minimum(densities, 1).reshape(components.count, 2, -1)


def compute_features(
    components: Components, evidence: FloatArray, density: DetectionDensity
) -> FloatArray:
    """Return float64 (components.count, 2 * len(WEIGHTS)): as a speck, then as a large one."""
    logits, contrast = evidence[Evidence.LOGIT], evidence[Evidence.CONTRAST]
    squared_diagonal = sum(
        np.square(components.compute_max(axis) + components.compute_max(-axis) + 1)
        for axis in (components.rows, components.columns)
    )
    headroom = np.maximum(components.compute_mean(evidence[Evidence.HEADROOM]), 0.05)
    sharpness = components.compute_sum(evidence[Evidence.HIGH_PASS] * contrast) / components.energy
    continuation = evidence[Evidence.CONTINUATION] * (np.abs(contrast) > 0.02)
    densities = np.log(density.compute_densities(components) + 0.01)
    indices, polarity = np.arange(components.count), components.is_light.view(np.uint8)
    columns = [
        np.ones(components.count),
        components.compute_mean(logits),
        np.log(components.energy + 0.05),
        np.log(squared_diagonal / np.bincount(components.labels)),
        np.minimum(components.peak_contrast / headroom, 1.2),
        np.log(sharpness.clip(0, 1) + 0.03),
        np.log(np.maximum(components.compute_max(continuation), 0) + 0.02),
        np.log(np.maximum(components.compute_mean(evidence[Evidence.CLUTTER]), 0) + 0.01),
        *densities[indices, polarity].T,
        *densities[indices, 1 - polarity].T,
        np.log(
            components.peak_contrast / components.compute_mean(evidence[Evidence.TEXTURE]) + 0.1
        ),
    ]
    area = components.energy / (np.square(components.peak_contrast) + 1e-9)
    largeness = (area / (area + _LARGE_AREA))[:, None]
    features = np.stack(columns, 1)
    return np.hstack([features * (1 - largeness), features * largeness])


def find_eligible_components(
    components: Components, evidence: FloatArray, features: FloatArray
) -> BoolArray:
    """Whether each component may be repaired at all, whatever its score."""
    feature = dict(zip(WEIGHTS, features.reshape(components.count, 2, -1).sum(1).T, strict=True))
    # Replacing a component that does not stand out from the noise only swaps grain.
    sigma = components.compute_max(evidence[Evidence.SIGMA])
    is_visible = components.peak_contrast > _MIN_CONTRAST + 2 * sigma
    # A lamp is round, soft and overexposed, and its glow extends beyond what would be filled.
    is_lamp = (
        components.is_light
        & (feature["log_elongation"] < 1.2)
        & (feature["log_sharpness"] < -1.8)
        & (feature["opacity"] > 0.85)
        & (feature["log_continuation"] > np.maximum(1 - feature["log_isolation"], -2.2))
        & (feature["mean_logit"] < 4)
    )
    return is_visible & (feature["mean_logit"] > _MIN_MEAN_LOGIT) & ~is_lamp


def select_components(
    components: Components, evidence: FloatArray, density: DetectionDensity, sensitivity: float
) -> BoolArray:
    """Whether each component is a defect. A higher `sensitivity`, from 0 to 1, selects more."""
    features = compute_features(components, evidence, density)
    scores = features @ np.ravel(list(WEIGHTS.values()), "F")
    threshold = _SENSITIVITY_RANGE * (0.5 - sensitivity)
    return (scores > threshold) & find_eligible_components(components, evidence, features)
