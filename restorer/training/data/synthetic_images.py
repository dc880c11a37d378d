"""Synthetic scans of what archives hold and photo collections lack.

Each `draw_*` function returns a plane of SIZE pixels a side, from 0 to 1, as a lens would see it.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from restorer.array_types import FloatArray, ImageArray
from restorer.training.data.drawing import (
    draw_ellipse,
    draw_polyline,
    sample_curve,
    sample_font,
    sample_log_uniform,
    sample_smooth_field,
    sample_text,
)

SIZE = 384
_CANVAS_SIZE = 2 * SIZE
_CANVAS_SHAPE = (_CANVAS_SIZE, _CANVAS_SIZE)


def _apply_lens(rng: Generator, canvas: FloatArray) -> FloatArray:
    blurred = cv2.GaussianBlur(canvas.astype(np.float32), (0, 0), rng.uniform(0.4, 1.6))
    return cv2.resize(blurred, (SIZE, SIZE), interpolation=cv2.INTER_AREA).clip(0, 1)


def _scan_ink(rng: Generator, ink: ImageArray) -> FloatArray:
    """The uint8 coverage `ink`, slightly rotated, on unevenly lit paper."""
    rotation = cv2.getRotationMatrix2D((SIZE, SIZE), rng.normal(0, 2), 1)
    coverage = cv2.warpAffine(ink, rotation, _CANVAS_SHAPE).astype(np.float32) / 255
    fading = np.abs(sample_smooth_field(rng, _CANVAS_SHAPE, 24)).clip(0, 3)
    coverage *= 1 - rng.uniform(0, 0.15) * fading
    paper = rng.uniform(0.65, 1) + rng.uniform(0, 0.03) * sample_smooth_field(rng, _CANVAS_SHAPE, 4)
    return _apply_lens(rng, paper + (rng.uniform(0, 0.35) - paper) * coverage)


def _typeset_page(
    rng: Generator, body_size: float, max_word_length: int, fonts: Sequence[Path]
) -> FloatArray:
    page = Image.new("L", _CANVAS_SHAPE)
    context, top = ImageDraw.Draw(page), 0.0
    while top < _CANVAS_SIZE:
        size = body_size * rng.choice([0.8, 1, 1, 1, 1.6])
        font = sample_font(rng, size, fonts)
        for _ in range(rng.integers(1, 6)):
            text = sample_text(rng, 18, max_word_length)
            context.text((rng.uniform(0, 60), top), text, 255, font)
            top += size * rng.uniform(1.15, 1.7)
        if rng.random() < 0.2:
            context.line((0, top, _CANVAS_SIZE, top), 255, int(rng.integers(1, 5)))
    return _scan_ink(rng, np.asarray(page))


def draw_printed_page(rng: Generator, fonts: Sequence[Path] = ()) -> FloatArray:
    return _typeset_page(rng, sample_log_uniform(rng, 20, 90), 8, fonts)


def draw_large_print(rng: Generator, fonts: Sequence[Path] = ()) -> FloatArray:
    """Type as scanned at 300 to 600 dpi, where a full stop has the size of a speck."""
    return _typeset_page(rng, sample_log_uniform(rng, 70, 220), 3, fonts)


def draw_handwritten_page(rng: Generator) -> FloatArray:
    ink = np.zeros(_CANVAS_SHAPE, np.uint8)
    size, slant = sample_log_uniform(rng, 7, 26), rng.uniform(-0.1, 0.7)
    thickness = max(size * rng.uniform(0.12, 0.3), 1.5)
    for baseline in np.arange(2 * size, _CANVAS_SIZE, size * rng.uniform(4, 7)):
        left = rng.uniform(0, 60)
        while left < _CANVAS_SIZE:
            loop_count = int(rng.integers(1, 9))
            time, knots = np.linspace(0, loop_count, 24 * loop_count), np.arange(loop_count + 1)
            amplitude = np.interp(time, knots, rng.choice([0.6, 1, 1, 2.4], loop_count + 1))
            phase = np.interp(time, knots, rng.uniform(0, 3, loop_count + 1))
            y = size * amplitude * np.sin(2 * np.pi * time)
            x = left + size * (1.5 * time + 0.55 * np.sin(2 * np.pi * time + phase))
            draw_polyline(ink, np.stack([x + slant * y, baseline - y], 1), 255, thickness)
            for _ in range(rng.integers(0, 3)):  # dots and full stops
                dot = (int(rng.choice(x) + size), int(baseline - size * rng.choice([2, 2, -1])))
                cv2.circle(ink, dot, round(thickness * rng.uniform(0.6, 1.1)), 255, -1, cv2.LINE_AA)
            left = x.max() + size * rng.uniform(1.5, 3)
    return _scan_ink(rng, ink)


def render_dead_leaves(rng: Generator, shape_count: int = 2500) -> FloatArray:
    """Overlapping shapes with the statistics of photographs, at twice SIZE, from about 0 to 1."""
    canvas = np.full(_CANVAS_SHAPE, 128, np.uint8)
    min_radius = rng.uniform(4, 14) * (2500 / shape_count) ** 0.5
    radii = np.minimum(min_radius / np.sqrt(rng.uniform(1e-4, 1, shape_count)), 200)
    contrast = rng.uniform(20, 70)
    for radius in radii:
        center, axes = rng.uniform(0, _CANVAS_SIZE, 2), 2 * radius * rng.uniform(0.15, 1, 2)
        angle, value = rng.uniform(0, 180), min(max(rng.normal(128, contrast), 5), 250)
        if rng.random() < 0.7:
            draw_ellipse(canvas, center, axes, angle, value)
        else:
            corners = cv2.boxPoints((tuple(center), tuple(axes), angle)).astype(np.int32)
            cv2.fillConvexPoly(canvas, corners, value, cv2.LINE_AA)
    return canvas / np.float32(255) * (1 + 0.1 * sample_smooth_field(rng, _CANVAS_SHAPE, 12))


def _render_background(rng: Generator) -> FloatArray:
    return cv2.GaussianBlur(render_dead_leaves(rng, 300), (0, 0), sample_log_uniform(rng, 2, 20))


def draw_dead_leaves(rng: Generator) -> FloatArray:
    return _apply_lens(rng, render_dead_leaves(rng))


def render_screen(
    intensity: FloatArray, pitch: float, angle: float, is_line_screen: bool
) -> ImageArray:
    """True where an amplitude-modulated screen of `pitch` pixels puts ink for `intensity`."""
    y, x = np.indices(intensity.shape, np.float32) * (2 * np.pi / pitch)
    screen = np.cos(x * np.cos(angle) + y * np.sin(angle))
    screen += screen if is_line_screen else np.cos(y * np.cos(angle) - x * np.sin(angle))
    return screen > intensity * 3.6 - 1.8


def draw_halftone(rng: Generator) -> FloatArray:
    angle = float(rng.choice([0.26, 0.79, 0.79, 1.3, rng.uniform(0, np.pi)]))
    intensity = render_dead_leaves(rng) if rng.random() < 0.4 else _render_background(rng)
    ink = render_screen(intensity, sample_log_uniform(rng, 5.5, 26), angle, rng.random() < 0.15)
    return _scan_ink(rng, ink * np.uint8(255))


def draw_fibers(rng: Generator) -> FloatArray:
    """Grass, straw or fur: so many thin strokes that they resemble grain."""
    canvas = np.full(_CANVAS_SHAPE, rng.integers(20, 110), np.uint8)
    length, count = sample_log_uniform(rng, 24, 90), 14_000
    heading = rng.normal(rng.uniform(0, np.pi), sample_log_uniform(rng, 0.2, 3), count)
    starts = rng.uniform(0, _CANVAS_SIZE, (count, 2))
    ends = starts + length * np.c_[np.cos(heading), np.sin(heading)] * rng.random((count, 1))
    values = rng.normal(130, rng.uniform(20, 60), count).clip(0, 255)
    for stroke, value in zip(np.stack([starts, ends], 1), values, strict=True):
        draw_polyline(canvas, stroke, value, 2)
    shading = 1 + 0.12 * sample_smooth_field(rng, _CANVAS_SHAPE, 16)
    return _apply_lens(rng, canvas / np.float32(255) * shading)


def draw_night_sky(rng: Generator) -> FloatArray:
    stars = np.zeros(_CANVAS_SHAPE, np.float32)
    count = int(sample_log_uniform(rng, 40, 900))
    stars[tuple(rng.integers(0, _CANVAS_SIZE, (2, count)))] = 2 / rng.uniform(0.004, 1, count)
    cores = cv2.GaussianBlur(stars, (0, 0), rng.uniform(1.2, 2.6))
    sky = rng.uniform(0.02, 0.2) + 0.02 * sample_smooth_field(rng, _CANVAS_SHAPE, 5)
    return _apply_lens(rng, sky + cores + cv2.GaussianBlur(stars, (0, 0), 7))


def draw_lamps(rng: Generator) -> FloatArray:
    """Lights at night. Unlike dust, each has a halo, and many stand on posts."""
    sources, posts = np.zeros(_CANVAS_SHAPE, np.uint8), np.zeros(_CANVAS_SHAPE, np.uint8)
    diameter, post_probability = sample_log_uniform(rng, 6, 26), rng.choice([0, 0.5, 1])
    for center in rng.uniform(0, _CANVAS_SIZE, (int(sample_log_uniform(rng, 12, 90)), 2)):
        axes = diameter * rng.uniform(0.5, 1.4) * np.array([rng.choice([1, 1, 1.5]), 1])
        draw_ellipse(sources, center, axes, 0, rng.uniform(170, 255))
        if rng.random() < post_probability:
            ends = center + np.array([[0, axes[1] / 2 + 2], [0, rng.uniform(50, 160)]])
            draw_polyline(posts, ends, 255, rng.uniform(1, 5))
    light = sources / np.float32(255)
    halo = cv2.GaussianBlur(light, (0, 0), diameter * rng.uniform(0.5, 1.5)) * rng.uniform(0.7, 2.5)
    scene = rng.uniform(0.02, 0.15) + rng.choice([0.03, 0.1, 0.4]) * _render_background(rng) ** 2
    scene = scene + halo + cv2.GaussianBlur(light, (0, 0), rng.uniform(0.8, 2.5))
    return _apply_lens(rng, scene + (rng.choice([0.02, 0.02, 0.3]) - scene) * (posts / 255))


def draw_fabric(rng: Generator) -> FloatArray:
    """Plaid, pinstripes or polka dots, on folded cloth."""
    pitch, angle = sample_log_uniform(rng, 14, 90), rng.choice([0, rng.uniform(0, np.pi)])
    y, x = (
        axis + rng.uniform(2, 22) * sample_smooth_field(rng, _CANVAS_SHAPE, 6)
        for axis in np.indices(_CANVAS_SHAPE, np.float32)
    )
    u, v = (
        np.abs((x * np.cos(direction) + y * np.sin(direction)) % pitch - pitch / 2)
        for direction in (angle, angle + np.pi / 2)
    )
    radius = min(sample_log_uniform(rng, 1, 7), pitch / 5)
    plaid = ((u < radius) * 1.0 + (v < radius)).clip(0, rng.choice([1, 2]))
    pattern = [plaid / plaid.max(), u < radius, np.hypot(u, v) < 1.6 * radius][rng.integers(3)]
    dark, light = rng.uniform(0.03, 0.4), rng.uniform(0.55, 1)
    cloth, thread = (dark, light) if rng.random() < 0.6 else (light, dark)
    shading = 1 + 0.15 * sample_smooth_field(rng, _CANVAS_SHAPE, 10)
    return _apply_lens(rng, (cloth + (thread - cloth) * pattern) * shading)


def draw_twigs_and_wires(rng: Generator) -> FloatArray:
    ink = np.zeros(_CANVAS_SHAPE, np.uint8)
    branch_count = rng.integers(0, 5)
    pending = [(rng.uniform(0, _CANVAS_SIZE, 2), rng.uniform(5, 14)) for _ in range(branch_count)]
    while pending:
        start, thickness = pending.pop()
        points = sample_curve(rng, start, thickness * rng.uniform(20, 45), 1.0)
        draw_polyline(ink, points, 255, thickness)
        if thickness > 2:
            pending += [(points[rng.integers(8, len(points))], thickness * 0.6) for _ in range(3)]
    x = np.linspace(-20, _CANVAS_SIZE + 20, 40)
    for _ in range(rng.integers(1, 3)):
        top, slope, sag = rng.uniform(0, _CANVAS_SIZE), rng.normal(0, 0.3), rng.uniform(0, 3e-4)
        gap, thickness = rng.uniform(12, 50), rng.uniform(1, 4)
        for index in range(rng.integers(2, 6)):
            y = top + index * gap + slope * x - sag * (x - SIZE) ** 2
            draw_polyline(ink, np.stack([x, y], 1), 255, thickness)
    return _scan_ink(rng, ink)


def draw_eyes_and_beads(rng: Generator) -> FloatArray:
    """Round objects with a specular highlight, alone and in chains."""
    canvas = cv2.convertScaleAbs(0.15 + 0.7 * _render_background(rng), alpha=255)

    def draw_sphere(center: FloatArray, radius: float, value: float, light: FloatArray) -> None:
        draw_ellipse(canvas, center, np.full(2, 2 * radius), 0, value)
        axes = radius * rng.uniform(0.28, 0.66, 2)
        draw_ellipse(canvas, center + radius * light, axes, 0, rng.uniform(215, 255))

    for center in rng.uniform(0, _CANVAS_SIZE, (30, 2)):
        radius, light = sample_log_uniform(rng, 6, 32), rng.uniform(-0.45, 0.45, 2)
        eyelid_center = center - (0, 0.25 * radius)
        draw_ellipse(canvas, eyelid_center, radius * np.array([4.6, 2.2]), 0, rng.uniform(10, 70))
        draw_ellipse(canvas, center, radius * np.array([4, 2]), 0, rng.uniform(40, 210))
        draw_sphere(center, radius, rng.uniform(0, 70), light)
    for start in rng.uniform(0, _CANVAS_SIZE, (4, 2)):
        radius, light = sample_log_uniform(rng, 3, 10), rng.uniform(-0.45, 0.45, 2)
        value = rng.uniform(20, 190)
        for center in sample_curve(rng, start, 100 * radius, 2.0):
            draw_sphere(center, radius, value, light)
    return _apply_lens(rng, canvas / np.float32(255))
