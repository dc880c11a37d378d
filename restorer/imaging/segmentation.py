"""Candidate regions of a page: prints on a mount, and frames that meet along a straight line.

Geometry alone proposes them. Whether their noise differs is for the noise estimator to say.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray
from restorer.imaging import polygons
from restorer.imaging.cell_maps import CellMaps

MIN_REGION_SIZE = 96  # pixels on the shorter side
MAX_REGION_COUNT = 128
FEATHER = 2  # regions are blended over this many pixels on each side of their border
_MAX_DEPTH = 8
_MIN_AREA_FRACTION = 0.002  # of the page
_MIN_CUT_STEP = 0.3  # the mean change of log noise energy across a cut
_MIN_EDGE_SUPPORT = 0.7
_MIN_SIDE_SUPPORT = 0.5
_MIN_SEAM_SHARPNESS = 0.5


@dataclass(eq=False)
class Candidate:
    """A convex polygon and its parts. Whatever the parts leave of it is their mount."""

    polygon: FloatArray
    parts: list["Candidate"] = field(default_factory=list)
    has_mount: bool = False


class _Rectangle(NamedTuple):
    polygon: FloatArray
    support: float  # the fraction of its sides that show a step
    side_count: int  # of those that do not lie on the parent's outline


def find_candidates(maps: CellMaps, height: int, width: int) -> Candidate:
    """Return the page as a tree of candidate regions."""
    mount_maps, cut_maps = maps.downsample(2), maps.downsample(4)
    min_area = _MIN_AREA_FRACTION * height * width
    page = Candidate(polygons.make_rectangle(width + 2 * FEATHER, height + 2 * FEATHER) - FEATHER)
    level, count = [page], 1
    halves: list[Candidate] = []
    for _ in range(_MAX_DEPTH):
        for candidate in level:
            if count >= MAX_REGION_COUNT or _get_shorter_side(candidate.polygon) < MIN_REGION_SIZE:
                continue
            parts = _find_prints(maps, mount_maps, candidate.polygon, min_area)
            candidate.has_mount = bool(parts)
            parts = parts or _cut_polygon(maps, cut_maps, candidate.polygon, candidate in halves)
            candidate.parts = [Candidate(polygon) for polygon in parts]
            count += len(parts)
            halves += [] if candidate.has_mount else candidate.parts
        level = [part for candidate in level for part in candidate.parts]
    return page


def _get_shorter_side(polygon: FloatArray) -> float:
    return min(cv2.minAreaRect(polygon.astype(np.float32))[1]) if len(polygon) > 2 else 0.0


def _get_bounding_rectangle(points: FloatArray) -> FloatArray:
    return polygons.make_convex_hull(cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))))


def _find_prints(
    maps: CellMaps, coarse: CellMaps, polygon: FloatArray, min_area: float
) -> list[FloatArray]:
    """Return the outlines of what lies on a uniform mount in `polygon`, if any is a rectangle."""
    size = coarse.cell_size
    top, left, bottom, right = polygons.compute_bounds(polygon / size, *coarse.intensity.shape)
    intensity = coarse.intensity[top:bottom, left:right]
    log_energy = np.log(coarse.energy[top:bottom, left:right])
    y, x = np.ogrid[top:bottom, left:right]
    depth = polygons.compute_depth(polygon / size, x + 0.5, y + 0.5)
    is_inside = depth > 1
    is_rim = is_inside & (depth < 3 + 0.01 * min(depth.shape))
    is_mount = _find_mount(intensity, log_energy, is_rim, is_inside)
    if is_mount is None:
        return []
    contours, _ = cv2.findContours(
        (is_inside & ~is_mount).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    content: BoolArray = np.zeros(depth.shape, np.uint8)
    cv2.drawContours(content, [c for c in contours if len(c) > 3], -1, 1, cv2.FILLED)
    # Captions, hairs and specks must not join two prints, or deform one.
    content = cv2.morphologyEx(content, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
    rectangles: list[_Rectangle] = []
    other_shapes = []
    for contour in cv2.findContours(content, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        outline = (contour[::-1, 0] + (left + 0.5, top + 0.5)) * size
        if (
            polygons.compute_area(outline) > min_area
            and _get_shorter_side(outline) >= MIN_REGION_SIZE
        ):
            matches = _match_rectangles(maps, outline, polygon)
            rectangles += matches
            other_shapes += [] if matches else [polygons.make_convex_hull(outline)]
    if not any(match.side_count >= 3 for match in rectangles):
        return []
    # Of two prints that overlap, the upper one shows more of its edges.
    parts = other_shapes + [
        match.polygon for match in sorted(rectangles, key=lambda match: match.support)
    ]
    if len(parts) == 1 and polygons.compute_area(parts[0]) > 0.97 * polygons.compute_area(polygon):
        return []
    return parts[-MAX_REGION_COUNT:]


def _match_rectangles(maps: CellMaps, outline: FloatArray, parent: FloatArray) -> list[_Rectangle]:
    """Return the print within `outline`, or those that overlap to form it."""
    rectangle = _get_bounding_rectangle(outline)
    is_filled = polygons.compute_area(outline) > 0.45 * polygons.compute_area(rectangle)
    if is_filled and (match := _fit_rectangle(maps, rectangle, parent)):
        return [match]
    vertices = cv2.approxPolyDP(outline.astype(np.float32), 7 * maps.cell_size, True)[:, 0]
    sides = np.roll(vertices, -1, 0) - vertices
    lengths = np.hypot(*sides.T)
    x, y = (sides / lengths[:, None]).T
    is_corner = np.roll(x, 1) * y - np.roll(y, 1) * x > 0.98  # a convex right angle
    matches: list[_Rectangle] = []
    for index in np.argsort(-lengths):
        following = (index + 1) % len(vertices)
        start, end = vertices[[index, following]].astype(np.float64)
        extent = max(lengths[index - 1], lengths[following])
        if not is_corner[[index, following]].all() or min(extent, lengths[index]) < MIN_REGION_SIZE:
            continue
        shift = polygons.compute_normal(start, end) * extent
        rectangle = np.array([start, end, end + shift, start + shift])
        center = rectangle.mean(0, keepdims=True).T
        if not any(polygons.compute_depth(each.polygon, *center)[0] > 0 for each in matches):
            match = _fit_rectangle(maps, rectangle, parent)
            matches += [match] if match else []
    return matches if len(matches) > 1 else []


def _find_mount(
    intensity: FloatArray, log_energy: FloatArray, is_rim: BoolArray, is_inside: BoolArray
) -> BoolArray | None:
    """Return the cells that resemble the commonest cells of the rim, or None if those are few."""
    smooth_intensity, smooth_energy = cv2.blur(intensity, (3, 3)), cv2.blur(log_energy, (3, 3))
    # In units of the expected spread of a mount.
    rim = np.stack([smooth_intensity[is_rim] / 0.04, smooth_energy[is_rim] / 0.35], 1)
    if not len(rim):
        return None
    probes = rim[:: len(rim) // 200 + 1]
    mode = probes[(np.abs(probes[:, None] - probes).max(-1) < 1).sum(1).argmax()]
    is_mount = is_rim.copy()
    is_mount[is_rim] = np.abs(rim - mode).max(1) < 1
    if is_mount.sum() < 0.25 * len(rim):
        return None
    y, x = (np.linspace(-1, 1, length, dtype=np.float32) for length in intensity.shape)
    for _ in range(2):
        rows, columns = (each[:: is_mount.sum() // 2000 + 1] for each in np.nonzero(is_mount))
        if len(rows) < 8:
            return None
        # A plane follows uneven lighting.
        basis = np.stack([np.ones(len(rows)), y[rows], x[columns]], 1)
        offset, y_slope, x_slope = np.linalg.lstsq(basis, intensity[rows, columns])[0].tolist()
        deviation = np.abs(intensity - (offset + y_slope * y[:, None] + x_slope * x))
        level = np.median(smooth_energy[rows, columns])
        energy_deviation = smooth_energy - level
        energy_tolerance = 0.1 + 4 * np.median(np.abs(energy_deviation[rows, columns]))
        # Smoothing spreads the energy of prints over a narrow gap between them.
        is_noisier = (energy_deviation > energy_tolerance) & (log_energy > level + energy_tolerance)
        is_mount = deviation < 0.015 + 4.5 * np.median(deviation[rows, columns])
        is_mount &= is_inside & ~is_noisier & (energy_deviation > -energy_tolerance)
    return is_mount


def _fit_rectangle(maps: CellMaps, rectangle: FloatArray, parent: FloatArray) -> _Rectangle | None:
    """Return `rectangle` with its sides on the print's edges, or None if there are none.

    A side on the parent's outline stays there.
    """
    fitted, supports = parent, []
    for start, end in polygons.get_edges(rectangle):
        if polygons.compute_depth(parent, *np.linspace(start, end, 3).T).max() < 5 * maps.cell_size:
            continue
        start, end, support = maps.fit_edge(start, end, radius=6)
        fitted = polygons.clip_polygon(fitted, start, end)
        supports.append(support)
    if not supports or len(fitted) < 3 or min(supports) < _MIN_SIDE_SUPPORT:
        return None
    support = float(np.mean(supports))
    return _Rectangle(fitted, support, len(supports)) if support >= _MIN_EDGE_SUPPORT else None


def _cut_polygon(
    maps: CellMaps, coarse: CellMaps, polygon: FloatArray, is_half: bool
) -> list[FloatArray]:
    """Return the two halves of `polygon`, if its noise steps along a line parallel to a side.

    If it `is_half` of another, the page is known to be a mosaic, and less evidence suffices.
    """
    corners = _get_bounding_rectangle(polygon)
    cuts = []
    for index in (0, 1):
        start, end, opposite = corners[index : index + 3]
        column_count = int(np.hypot(*(opposite - end)) / coarse.cell_size)
        margin = max(MIN_REGION_SIZE // coarse.cell_size, column_count // 16, 7)
        if column_count <= 2 * margin:
            continue
        steps = _measure_energy_steps(np.log(coarse.sample_strip(start, end, 0.5, column_count)[1]))
        steps[:margin] = steps[-margin:] = 0
        for _ in range(2):
            column = int(steps.argmax())
            shift = polygons.compute_normal(start, end) * column * coarse.cell_size
            cuts.append((float(steps[column]), start + shift, end + shift))
            steps[max(column - 4, 0) : column + 5] = 0
    for step, start, end in sorted(cuts, key=lambda cut: -cut[0]):
        if step < _MIN_CUT_STEP:
            break
        start, end, support = maps.fit_edge(start, end, radius=6)
        if support >= _MIN_EDGE_SUPPORT and _separates_noise(maps, coarse, start, end, is_half):
            return _halve_polygon(polygon, start, end)
    seam = _find_seam(maps, corners) if is_half else None
    return _halve_polygon(polygon, *seam) if seam else []


def _halve_polygon(polygon: FloatArray, start: FloatArray, end: FloatArray) -> list[FloatArray]:
    return [polygons.clip_polygon(polygon, *line) for line in ((start, end), (end, start))]


def _find_seam(maps: CellMaps, corners: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """Return the sharpest line across the rectangle `corners`, if it is sharp enough for a seam."""
    best_sharpness, seam = _MIN_SEAM_SHARPNESS, None
    for index in (0, 1):
        start, end, opposite = corners[index : index + 3]
        column_count = int(np.hypot(*(opposite - end)) / maps.cell_size)
        margin = max(MIN_REGION_SIZE // maps.cell_size, column_count // 16, 6)
        if column_count > 2 * margin:
            sharpness = _measure_sharpness(maps.sample_strip(start, end, 0.5, column_count)[0])
            column = margin + int(sharpness[margin:-margin].argmax())
            if sharpness[column] > best_sharpness:
                shift = polygons.compute_normal(start, end) * (column + 1) * maps.cell_size
                best_sharpness, seam = sharpness[column], (start + shift, end + shift)
    return maps.fit_edge(*seam, radius=2)[:2] if seam else None


def _measure_sharpness(intensity: FloatArray) -> FloatArray:
    """Return, for the step after each column, the fraction of rows in which it stands out."""
    gradient = cv2.blur(np.abs(np.diff(intensity, append=intensity[:, -1:])), (1, 4))
    center = cv2.dilate(gradient, np.ones((1, 3), np.uint8))
    beside = cv2.dilate(gradient, np.array([[1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]], np.uint8))
    return (center > 1.5 * beside + 0.004).mean(0)


def _separates_noise(
    maps: CellMaps, coarse: CellMaps, start: FloatArray, end: FloatArray, is_lenient: bool
) -> bool:
    """Whether the noise floor steps along a line, with energy as even as noise on the higher side.

    A horizon or a wall also steps, but to texture, whose energy varies from cell to cell.
    """
    log_energy = np.log(coarse.sample_strip(start, end, -11.5, 24)[1])
    count = min(max(len(log_energy) // 10, 1), 8)
    segments = log_energy[: len(log_energy) // count * count].reshape(count, -1, 24)
    (left_floor, left_median), (right_floor, right_median) = (
        np.quantile(side.reshape(count, -1), [0.08, 0.5], axis=1)
        for side in (segments[..., :11], segments[..., 13:])
    )
    steps = left_floor - right_floor
    spreads = np.where(steps > 0, left_median - left_floor, right_median - right_floor)
    # A seam between two images is also sharper than what lies beside it.
    is_sharp = (
        _measure_sharpness(maps.sample_strip(start, end, -5.5, 12)[0])[5] >= _MIN_SEAM_SHARPNESS
    )
    max_spread = 0.3 + 0.1 * is_sharp + 0.3 * (is_sharp and is_lenient)
    return bool(((np.abs(steps) > _MIN_CUT_STEP) & (spreads < max_spread)).mean() > 0.3)


def _measure_energy_steps(log_energy: FloatArray) -> FloatArray:
    """Return the mean step of the noise floor before each column of `log_energy`."""
    segment_length = max(len(log_energy) // 12, 4)
    segment_count = max(len(log_energy) // segment_length, 1)
    segments = log_energy[: segment_count * segment_length].reshape(
        segment_count, -1, log_energy.shape[1]
    )
    floors = np.sort(segments, axis=1)[:, segments.shape[1] // 4]
    floors = cv2.blur(floors, (2, 1), anchor=(0, 0))
    near = cv2.blur(floors, (3, 1), anchor=(0, 0))
    far = cv2.erode(floors, np.ones((1, 11), np.uint8), anchor=(0, 0))
    # The noisier side must stay noisier, which texture seldom does.
    near_steps, far_steps = np.roll(near, 4, 1) - near, np.roll(far, 12, 1) - far
    steps = np.median([near_steps, far_steps, np.zeros_like(near)], axis=0)
    # Texture varies along a line, and a change of film does not.
    steps = np.median([np.roll(steps, shift, 0) for shift in (-1, 0, 1)], axis=0)
    return np.abs(steps).clip(0, 1.5).mean(0)
