"""Random curves, fields and text, for synthetic images and defect masks."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import ImageFont

from restorer.array_types import FloatArray, ImageArray

CURVE_POINT_COUNT = 48
_LETTERS = list("eeeeettttaaaoooiiiinnnssshhrrddllcumwfgypbvkjxqzäöéTAEMSH0123456789")
_PUNCTUATION = ["", "", "", "", ".", ",", ";", ":", "!", "'", " -", "..."]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_smooth_field(rng: Generator, shape: tuple[int, ...], knot_count: int) -> FloatArray:
    """A float32 low-frequency field of `shape`, with an RMS near 1."""
    coarse = rng.standard_normal((knot_count, knot_count), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def sample_curve(
    rng: Generator, start: FloatArray, length: float, total_angle: float
) -> FloatArray:
    """(CURVE_POINT_COUNT, 2) points on a path that turns by about `total_angle` radians."""
    positions = np.linspace(0, 4, CURVE_POINT_COUNT)
    turns = np.interp(positions, np.arange(5), rng.normal(0, total_angle / 24, 5))
    heading = rng.uniform(0, 2 * np.pi) + turns.cumsum()
    steps = np.stack([np.cos(heading), np.sin(heading)], 1) * length / CURVE_POINT_COUNT
    return start + steps.cumsum(0)


def draw_polyline(canvas: ImageArray, points: FloatArray, value: float, thickness: float) -> None:
    fixed_point = (points * 16).astype(np.int32)
    cv2.polylines(canvas, [fixed_point], False, value, max(round(thickness), 1), cv2.LINE_AA, 4)


def draw_ellipse(
    canvas: ImageArray, center: FloatArray, axes: FloatArray, angle: float, value: float
) -> None:
    """A filled ellipse. `axes` are its two diameters, and `angle` is in degrees."""
    cv2.ellipse(canvas, (tuple(center), tuple(axes), angle), value, -1, cv2.LINE_AA)


@cache
def _list_builtin_fonts() -> list[Path]:
    directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    families = ("DejaVuSans", "DejaVuSerif", "STIXGeneral")
    paths = (path for path in directory.glob("*.ttf") if "Display" not in path.name)
    return sorted(path for path in paths if path.name.startswith(families))


def sample_font(rng: Generator, size: float, fonts: Sequence[Path]) -> ImageFont.FreeTypeFont:
    """One of `fonts` or of matplotlib's fonts, at `size` pixels."""
    paths = [*_list_builtin_fonts(), *fonts]
    return ImageFont.truetype(paths[rng.integers(len(paths))], size, 0, "", ImageFont.Layout.BASIC)


def sample_text(rng: Generator, word_count: int, max_word_length: int = 8) -> str:
    lengths = rng.integers(1, max_word_length + 1, word_count)
    words = ("".join(rng.choice(_LETTERS, length)) for length in lengths)
    return " ".join(word + rng.choice(_PUNCTUATION) for word in words)
