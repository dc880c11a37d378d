"""Opacity masks of dust, wear, cracks and scratches, and of content that resembles them."""

import gzip
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import msgspec
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from restorer.array_types import FloatArray, ImageArray
from restorer.errors import UsageError, format_error
from restorer.training.data.drawing import (
    draw_ellipse,
    draw_polyline,
    sample_curve,
    sample_font,
    sample_log_uniform,
    sample_text,
)

MASK_SIZE = 256
_SUPERSAMPLING = 3
_CANVAS_SIZE = MASK_SIZE * _SUPERSAMPLING
MaskGenerator = Callable[[Generator], ImageArray]  # returns uint8 of (MASK_SIZE, MASK_SIZE)


class _Outline(msgspec.Struct):
    points: list[tuple[float, float]]


def read_outlines(path: Path) -> list[FloatArray]:
    """Polygons of real defects: gzipped JSON, a list of {"points": [[x, y], ...]} in pixels."""
    try:
        outlines = msgspec.json.decode(gzip.decompress(path.read_bytes()), type=list[_Outline])
    except (OSError, EOFError, msgspec.DecodeError) as error:
        raise UsageError(f"invalid outlines file {path}: {format_error(error)}") from error
    polygons = [np.array(outline.points) for outline in outlines if len(outline.points) > 2]
    return [points - points.mean(0) for points in polygons]


def _draw_speck(
    canvas: ImageArray, rng: Generator, outlines: Sequence[FloatArray], zoom: float, opacity: float
) -> None:
    if outlines and rng.random() < 0.85:
        points = outlines[int(rng.integers(len(outlines)))]
    else:
        angles = np.linspace(0, 2 * np.pi, 9)[:-1]
        radii = sample_log_uniform(rng, 2, 9) * rng.uniform(0.6, 1.3, (8, 1))
        points = np.stack([np.cos(angles) * rng.uniform(0.6, 1), np.sin(angles)], 1) * radii
    scale = zoom * _SUPERSAMPLING * rng.uniform(0.7, 1.4)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), scale)[:, :2]
    corners = (points * (rng.choice([1, -1]), 1)) @ rotation.T + rng.uniform(0, _CANVAS_SIZE, 2)
    cv2.fillPoly(canvas, [corners.astype(np.int32)], opacity)


def _draw_line_defect(canvas: ImageArray, rng: Generator, zoom: float, opacity: float) -> None:
    """A curled hair, or a straight scratch with gaps."""
    is_hair = rng.random() < 0.55
    hair_length = _SUPERSAMPLING * zoom * rng.uniform(25, 140)
    length = hair_length if is_hair else _CANVAS_SIZE * rng.uniform(0.6, 3)
    points = sample_curve(rng, np.zeros(2), length, 3.5 if is_hair else 0.1)
    points += rng.uniform(0, _CANVAS_SIZE, 2) - points[len(points) // 2]
    thickness = _SUPERSAMPLING * sample_log_uniform(rng, 0.7, 2.6) * max(zoom, 1)
    for start in range(0, len(points) - 1, 2):
        if is_hair or rng.random() < 0.93:
            value, width = opacity * rng.uniform(0.8, 1), thickness * rng.uniform(0.8, 1.2)
            draw_polyline(canvas, points[start : start + 3], value, width)


def _draw_crack(
    canvas: ImageArray, rng: Generator, anchor: FloatArray, width: float, depth: int
) -> None:
    """Broken emulsion: a jagged line of varying width, with branches down to `depth` levels."""
    count = int(MASK_SIZE * sample_log_uniform(rng, 0.3, 1.2) * (0.4 + 0.6 * depth)) + 8

    def sample_variation(period: float) -> FloatArray:
        knots = rng.standard_normal(int(count / period) + 2)
        return np.interp(np.arange(count) / period, np.arange(len(knots)), knots)

    heading = rng.uniform(0, 2 * np.pi) + 0.2 * sample_variation(40)
    heading += rng.uniform(0.1, 0.6) * sample_variation(3.5)
    tangents = np.stack([np.cos(heading), np.sin(heading)], 1)
    centerline = tangents.cumsum(0) * _SUPERSAMPLING
    centerline += anchor - centerline[count // 2 if depth == 2 else 0]
    taper = np.linspace(1.2, 0.4, count) * _SUPERSAMPLING
    radius = width / 2 * np.exp(0.45 * sample_variation(14)) * taper
    normals = tangents[:, ::-1] * (1, -1)
    left, right = (
        centerline + sign * normals * (radius * np.exp(0.5 * sample_variation(2)))[:, None]
        for sign in (1, -1)
    )
    cv2.fillPoly(canvas, [np.vstack([left, right[::-1]]).astype(np.int32)], rng.uniform(170, 255))
    for _ in range(rng.poisson(0.7 * depth)):
        branch_anchor = centerline[rng.integers(count)]
        _draw_crack(canvas, rng, branch_anchor, width * rng.uniform(0.3, 0.8), depth - 1)


def _draw_dust(canvas: ImageArray, rng: Generator, outlines: Sequence[FloatArray]) -> None:
    zoom_range = [(0.15, 0.35), (0.3, 1.1), (1, 2.2)][rng.choice(3, p=[0.2, 0.7, 0.1])]
    zoom, min_opacity = sample_log_uniform(rng, *zoom_range), rng.uniform(80, 230)
    for _ in range(1 + rng.poisson(sample_log_uniform(rng, 1, 70) / max(zoom, 1) ** 2)):
        size = zoom * (sample_log_uniform(rng, 0.3, 1) if rng.random() < 0.3 else 1)
        _draw_speck(canvas, rng, outlines, size, rng.uniform(min_opacity, 255))
    for _ in range(rng.poisson(0.9)):
        _draw_line_defect(canvas, rng, zoom, rng.uniform(min_opacity, 255))


def _draw_wear(canvas: ImageArray, rng: Generator, outlines: Sequence[FloatArray]) -> None:
    """The many faint specks and fibers of a handled print."""
    zoom, fiber_probability = sample_log_uniform(rng, 0.5, 1.6), rng.uniform(0, 0.4)
    for _ in range(rng.poisson(sample_log_uniform(rng, 8, 220))):
        opacity, center = sample_log_uniform(rng, 45, 255), rng.uniform(0, _CANVAS_SIZE, 2)
        if rng.random() < fiber_probability:
            length = _SUPERSAMPLING * zoom * sample_log_uniform(rng, 3, 28)
            points = sample_curve(rng, center, length, rng.uniform(0.3, 3.5))
            draw_polyline(canvas, points, opacity, zoom * rng.uniform(1.5, 3))
        elif rng.random() < 0.5:
            diameter = _SUPERSAMPLING * zoom * sample_log_uniform(rng, 0.9, 2.6)
            axes = diameter * rng.uniform(0.7, 1.3, 2)
            draw_ellipse(canvas, center, axes, rng.uniform(0, 180), opacity)
        else:
            _draw_speck(canvas, rng, outlines, zoom * sample_log_uniform(rng, 0.15, 0.5), opacity)


def _draw_abrasion(canvas: ImageArray, rng: Generator) -> None:
    """A worn surface: countless faint marks, of which a power law makes a few stand out.

    Without it, the network takes any densely speckled area for a texture of the scene.
    """
    count, zoom = int(sample_log_uniform(rng, 300, 3500)), sample_log_uniform(rng, 0.8, 1.5)
    opacities = sample_log_uniform(rng, 18, 55) * (1 + rng.pareto(rng.uniform(1.3, 2.4), count))
    fiber_probability, heading = rng.uniform(0, 0.35), rng.uniform(0, np.pi)
    spread = sample_log_uniform(rng, 0.2, 3)
    for opacity in np.sort(opacities.clip(max=255)).tolist():
        center, scale = rng.uniform(0, _CANVAS_SIZE, 2), _SUPERSAMPLING * zoom
        if rng.random() < fiber_probability:
            angle, length = rng.normal(heading, spread), scale * sample_log_uniform(rng, 2, 18)
            offsets = np.outer([-0.5, 0, 0.5], [np.cos(angle), np.sin(angle)]) * length
            points = center + offsets + rng.normal(0, 0.08 * length, (3, 2))
            draw_polyline(canvas, points, 0.7 * opacity, zoom * rng.uniform(1, 2.5))
        else:
            axes = scale * rng.uniform(0.7, 1.4, 2) * (1 + rng.random() * opacity / 170)
            draw_ellipse(canvas, center, axes, rng.uniform(0, 180), opacity)


def _draw_cracks(canvas: ImageArray, rng: Generator) -> None:
    width = sample_log_uniform(rng, 0.7, 6)
    for _ in range(1 + rng.poisson(sample_log_uniform(rng, 0.3, 7) / width**0.5)):
        anchor, depth = rng.uniform(0, _CANVAS_SIZE, 2), int(rng.choice([2, 2, 0]))
        _draw_crack(canvas, rng, anchor, width * sample_log_uniform(rng, 0.4, 1.3), depth)
    rows, columns = np.nonzero(canvas[::6, ::6])
    if len(rows) and rng.random() < 0.3:  # flaked emulsion beside the cracks
        for index in rng.integers(len(rows), size=rng.poisson(8)):
            center = np.array([columns[index], rows[index]]) * 6 + rng.normal(0, 4 * width, 2)
            corners = center + rng.normal(0, _SUPERSAMPLING * width * rng.uniform(0.3, 1), (6, 2))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], rng.uniform(170, 255))


def _draw_scratches(canvas: ImageArray, rng: Generator) -> None:
    """Film-transport scratches: parallel, nearly axis-aligned, with varying depth."""
    slope = rng.normal(0, 0.015)
    dash_count = rng.poisson(sample_log_uniform(rng, 3, 70)) * (rng.random() < 0.6)
    for start in rng.uniform(0, _CANVAS_SIZE, (dash_count, 2)):
        direction = np.array([1, rng.normal(slope, 0.04)])
        ends = np.stack(
            [start, start + _SUPERSAMPLING * sample_log_uniform(rng, 2, 40) * direction]
        )
        draw_polyline(canvas, ends, sample_log_uniform(rng, 70, 255), rng.uniform(1, 4))
    for _ in range((dash_count == 0) + rng.poisson(1.3)):
        x = _CANVAS_SIZE * (rng.uniform(-1, 0.5) + np.linspace(0, rng.uniform(0.6, 2.5), 41))
        drift = rng.normal(0, rng.uniform(0, 0.35), 41).cumsum()
        points = np.stack([x, rng.uniform(0, _CANVAS_SIZE) + slope * x + drift], 1)
        depth = sample_log_uniform(rng, 90, 255) * np.exp(-np.abs(rng.normal(0, 0.12, 40).cumsum()))
        thickness = _SUPERSAMPLING * sample_log_uniform(rng, 0.4, 2.6)
        for index in np.flatnonzero(rng.random(40) < rng.uniform(0.8, 1.1)):
            draw_polyline(canvas, points[index : index + 2], depth[index], thickness)


def _draw_brush_strokes(canvas: ImageArray, rng: Generator) -> None:
    for start in rng.uniform(0, _CANVAS_SIZE, (rng.integers(3, 12), 2)):
        points = sample_curve(rng, start, _SUPERSAMPLING * sample_log_uniform(rng, 2, 120), 1.5)
        draw_polyline(canvas, points, 255, _SUPERSAMPLING * sample_log_uniform(rng, 2, 26))


def _draw_lettering(canvas: ImageArray, rng: Generator, fonts: Sequence[Path]) -> None:
    page = Image.new("L", (_CANVAS_SIZE, _CANVAS_SIZE))
    for _ in range(rng.integers(2, 7)):
        font = sample_font(rng, _SUPERSAMPLING * sample_log_uniform(rng, 7, 70), fonts)
        text = sample_text(rng, int(rng.integers(1, 4)))
        origin = tuple(rng.uniform((-0.1, 0), (0.6, 0.9)) * _CANVAS_SIZE)
        ImageDraw.Draw(page).text(origin, text.upper() if rng.random() < 0.5 else text, 255, font)
    canvas[:] = np.asarray(page.rotate(rng.normal(0, 6), Image.Resampling.BILINEAR))


def _draw_repeated_marks(canvas: ImageArray, rng: Generator) -> None:
    """Rows of buttons, rivets or stitches."""
    for _ in range(rng.integers(1, 5)):
        diameter = _SUPERSAMPLING * sample_log_uniform(rng, 2.5, 16)
        count = int(sample_log_uniform(rng, 3, 30))
        axes = np.array([rng.choice([1, 1, rng.uniform(1, 3)]), 1]) * diameter
        length = count * axes[0] * rng.uniform(1.5, 4.5)
        path = sample_curve(rng, np.zeros(2), length, float(rng.choice([0.05, 0.5])))
        path += rng.uniform(0.15, 0.85, 2) * _CANVAS_SIZE - path[len(path) // 2]
        direction = path[-1] - path[0]
        angle, opacity = np.degrees(np.arctan2(direction[1], direction[0])), rng.uniform(120, 255)
        row_offset = direction[::-1] * (1, -1) / length * diameter * rng.uniform(2, 7)
        positions, knots = np.linspace(0, 1, count), np.linspace(0, 1, len(path))
        centers = np.stack([np.interp(positions, knots, axis) for axis in path.T], 1)
        for row in range(rng.choice([1, 1, 1, 2, 4])):
            for center in centers + row * row_offset + rng.normal(0, 0.06 * diameter, (count, 2)):
                value = opacity * rng.uniform(0.85, 1)
                draw_ellipse(canvas, center, axes * rng.uniform(0.92, 1.08), angle, value)


def _render_mask(draw: Callable[[ImageArray, Generator], None], rng: Generator) -> ImageArray:
    canvas = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
    draw(canvas, rng)
    return cv2.resize(canvas, (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_AREA)


def _crop_scanned_defects(opacity_maps: Sequence[ImageArray], rng: Generator) -> ImageArray:
    """A rotated, scaled crop of a uint8 opacity map, with a random fraction of its defects."""
    opacity_map = opacity_maps[int(rng.integers(len(opacity_maps)))]
    size = int(MASK_SIZE * sample_log_uniform(rng, 0.7, 4.5))
    extent = np.array(opacity_map.shape[::-1])
    margin = np.minimum(0.75 * size, extent / 2)
    center = rng.uniform(margin, extent - margin)
    transform = cv2.getRotationMatrix2D(tuple(center), rng.uniform(0, 360), 1)
    transform[:, 2] += size / 2 - center
    crop = cv2.warpAffine(opacity_map, transform, (size, size))
    if rng.random() < 0.7:
        count, labels = cv2.connectedComponents((crop > 0).view(np.uint8))
        crop = crop * (rng.random(count) < sample_log_uniform(rng, 0.03, 1)).take(
            labels.astype(int)
        )
    method = cv2.INTER_AREA if size > MASK_SIZE else cv2.INTER_LINEAR
    return cv2.resize(crop, (MASK_SIZE, MASK_SIZE), interpolation=method)


def get_mask_generators(
    outlines: Sequence[FloatArray] = (),
    opacity_maps: Sequence[ImageArray] = (),
    fonts: Sequence[Path] = (),
) -> dict[str, MaskGenerator]:
    """By the name of the mask's kind. There is no "scanned" kind without `opacity_maps`."""
    painters: dict[str, Callable[[ImageArray, Generator], None]] = {
        "dust": partial(_draw_dust, outlines=outlines),
        "wear": partial(_draw_wear, outlines=outlines),
        "abrasion": _draw_abrasion,
        "cracks": _draw_cracks,
        "scratches": _draw_scratches,
        "brush_strokes": _draw_brush_strokes,
        "lettering": partial(_draw_lettering, fonts=fonts),
        "repeated_marks": _draw_repeated_marks,
    }
    generators: dict[str, MaskGenerator] = {
        name: partial(_render_mask, painter) for name, painter in painters.items()
    }
    if opacity_maps:
        generators["scanned"] = partial(_crop_scanned_defects, opacity_maps)
    return generators
