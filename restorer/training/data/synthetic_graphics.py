"""Synthetic content as fine as noise, on exactly flat backgrounds, which must not be denoised.

Each `draw_*` function returns a plane of SIZE pixels a side, from 0 to 1.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from restorer.array_types import FloatArray, ImageArray
from restorer.training.data.drawing import (
    draw_polyline,
    sample_curve,
    sample_font,
    sample_log_uniform,
    sample_smooth_field,
    sample_text,
)
from restorer.training.data.synthetic_images import (
    SIZE,
    draw_handwritten_page,
    draw_printed_page,
    render_dead_leaves,
    render_screen,
)

_SHAPE = (SIZE, SIZE)


def _render_ink(rng: Generator, ink: ImageArray) -> FloatArray:
    """The uint8 coverage `ink`, reduced to SIZE, on flat paper. Half of the results are sharp."""
    coverage = cv2.resize(ink / np.float32(255), _SHAPE, interpolation=cv2.INTER_AREA)
    if rng.random() < 0.5:
        coverage = cv2.GaussianBlur(coverage, (0, 0), rng.uniform(0.35, 0.9))
    paper = 1 if rng.random() < 0.4 else rng.uniform(0.7, 1)
    return paper + (rng.uniform(0, 0.35) - paper) * coverage


def _render_intensity(rng: Generator, size: int) -> FloatArray:
    shapes = cv2.GaussianBlur(render_dead_leaves(rng, 300), (0, 0), rng.uniform(1, 12))
    return cv2.resize(shapes, (size, size), interpolation=cv2.INTER_AREA)


def draw_small_print(rng: Generator, fonts: Sequence[Path] = ()) -> FloatArray:
    """Solid text in type of 5 to 18 pixels."""
    scale, size = int(rng.choice([1, 3, 3])), sample_log_uniform(rng, 5, 18)
    page = Image.new("L", (SIZE * scale, SIZE * scale))
    context, font = ImageDraw.Draw(page), sample_font(rng, size * scale, fonts)
    left, top = rng.uniform(0, 70, 2) * scale * (rng.random() < 0.4)
    for y in np.arange(top, SIZE * scale, size * scale * rng.uniform(1.05, 1.6)):
        context.text((left, y), sample_text(rng, int(0.5 * SIZE / size)), 255, font)
    angle = rng.normal(0, 1.5) * (scale > 1 and rng.random() < 0.4)
    return _render_ink(rng, np.asarray(page.rotate(angle, Image.Resampling.BILINEAR)))


def draw_clipped_page(rng: Generator, fonts: Sequence[Path] = ()) -> FloatArray:
    """Writing on paper that is clipped to white, down to a few words on a blank page."""
    page = draw_printed_page(rng, fonts) if rng.random() < 0.7 else draw_handwritten_page(rng)
    page = (page / (np.percentile(page, 80) * rng.uniform(0.7, 0.95))).clip(0, 1)
    return np.where(sample_smooth_field(rng, _SHAPE, 5) > rng.uniform(-2, 1), page, 1)


def draw_star_field(rng: Generator) -> FloatArray:
    """From sparse stars to a crowded field with one star in ten pixels."""
    scale, count = int(rng.integers(1, 3)), int(sample_log_uniform(rng, 600, 16_000))
    is_exponential = rng.random() < 0.5
    brightness = rng.exponential(1, count) if is_exponential else rng.pareto(1.8, count) + 0.2
    stars = np.zeros((SIZE * scale, SIZE * scale), np.float32)
    stars[tuple(rng.integers(0, SIZE * scale, (2, count)))] = brightness
    sigma = sample_log_uniform(rng, 0.45, 1.5)
    peak = sample_log_uniform(rng, 0.1, 0.7) * 2 * np.pi * (sigma * scale) ** 2
    blurred = cv2.GaussianBlur(stars * peak, (0, 0), sigma * scale)
    sky = rng.uniform(0, 0.2) + rng.choice([0, 0.03]) * sample_smooth_field(rng, _SHAPE, 4)
    return (sky + cv2.resize(blurred, _SHAPE, interpolation=cv2.INTER_AREA)).clip(0, 1)


def draw_bilevel_screen(rng: Generator) -> FloatArray:
    """An error-diffusion dither, or a dot or line screen with a pitch of 2 to 12 pixels."""
    intensity = _render_intensity(rng, SIZE)
    if rng.random() < 0.3:
        ink = ~np.asarray(Image.fromarray(cv2.convertScaleAbs(intensity, alpha=255)).convert("1"))
    else:
        pitch = rng.choice([2, 4, 6, 8, 4 * 2**0.5, *np.exp(rng.uniform(1, 2.5, 3))])
        ink = render_screen(
            intensity, pitch, float(rng.choice([0, np.pi / 4])), rng.random() < 0.25
        )
    return _render_ink(rng, ink * np.uint8(255))


def draw_engraving(rng: Generator) -> FloatArray:
    """Curved hatching, cross-hatching and stipple, whose density follows an image."""
    shape = (2 * SIZE, 2 * SIZE)
    intensity, ink = _render_intensity(rng, 2 * SIZE), np.zeros(shape, bool)
    y, x = np.indices(shape, np.float32)
    for layer in range(rng.integers(1, 4)):
        angle, pitch = rng.uniform(0, np.pi), sample_log_uniform(rng, 5.5, 18)
        distance = x * np.cos(angle) + y * np.sin(angle)
        distance += rng.uniform(0, 25) * sample_smooth_field(rng, shape, int(rng.integers(4, 14)))
        ink |= np.abs(distance / pitch % 1 - 0.5) * 2 < 0.8 - 0.15 * layer - intensity
    if rng.random() < 0.35:
        dots = rng.random(shape) < rng.uniform(0.005, 0.04) * (1 - intensity)
        ink = cv2.dilate(dots.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) | (
            ink & (sample_smooth_field(rng, shape, 5) > 0.3)
        )
    return _render_ink(rng, ink * np.uint8(255))


def draw_chart(rng: Generator, fonts: Sequence[Path] = ()) -> FloatArray:
    """Data points, curves and labels, on blank or ruled paper."""
    ink, line_type = np.zeros(_SHAPE, np.uint8), int(rng.choice([cv2.LINE_8, cv2.LINE_AA]))
    if rng.random() < 0.35:
        pitch = round(sample_log_uniform(rng, 4, 40))
        ink[::pitch] = ink[:, ::pitch] = rng.integers(30, 180)
    for _ in range(rng.integers(0, 5)):
        value, marker = rng.uniform(65, 255), int(rng.integers(9))
        radius, count = int(sample_log_uniform(rng, 1, 6)), int(sample_log_uniform(rng, 5, 900))
        points = rng.normal(rng.uniform(0, SIZE, 2), sample_log_uniform(rng, 30, 300), (count, 2))
        for x, y in points.astype(int).tolist():
            if marker < 5:
                cv2.drawMarker(ink, (x, y), value, marker, 2 * radius + 1, 1, line_type)
            else:
                cv2.circle(ink, (x, y), radius - 1, value, -1 if marker < 8 else 1, line_type)
    labels = Image.new("L", _SHAPE)
    for origin in rng.uniform(0, SIZE, (rng.integers(1, 14), 2)):
        curve = sample_curve(rng, origin, rng.uniform(50, 600), float(rng.choice([0, 2])))
        draw_polyline(ink, curve, rng.uniform(55, 255), int(rng.integers(1, 3)))
        font = sample_font(rng, rng.uniform(7, 24), fonts)
        ImageDraw.Draw(labels).text(tuple(origin), f"{rng.uniform(0, 999):.1f}", 255, font)
    return _render_ink(rng, np.maximum(ink, np.asarray(labels)))
