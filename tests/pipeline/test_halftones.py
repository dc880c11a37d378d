"""A halftone print is recognized, and never made worse."""

import cv2
import numpy as np
import pytest
from helpers import add_noise, compute_psnr, load_test_image, quantize_image

from restorer.training.data.synthetic_images import draw_halftone, draw_printed_page

SUPERSAMPLING = 3


def generate_halftone(pitch, angle, size=256):
    image = cv2.resize(load_test_image()[60:316, 120:376], (size * SUPERSAMPLING,) * 2)
    y, x = np.indices(image.shape, np.float32) * (2 * np.pi / pitch / SUPERSAMPLING)
    cosine, sine = float(np.cos(np.radians(angle))), float(np.sin(np.radians(angle)))
    threshold = 0.5 + (np.cos(x * cosine + y * sine) + np.cos(y * cosine - x * sine)) / 4
    ink = cv2.resize(np.float32(image > threshold), (size, size), interpolation=cv2.INTER_AREA)
    return 0.1 + 0.8 * cv2.GaussianBlur(ink, (0, 0), 0.5)


def compute_gain(restorer, scan, clean):
    return compute_psnr(restorer.clean_array(scan), clean) - compute_psnr(scan, clean)


@pytest.mark.parametrize(
    ("pitch", "angle", "level"),
    [(2.8, 45, 5), (3.8, 0, 15), (5.2, 0, 2), (6, 15, 10), (8.5, 75, 4), (14, 45, 10)],
)
def test_halftone_is_recognized_and_not_made_worse(pitch, angle, level, standard):
    clean = generate_halftone(pitch, angle)
    scan = quantize_image(add_noise(clean, level=level), np.uint8)
    noise = standard.inspect(scan)
    assert noise.halftone_pitch == pytest.approx(pitch, rel=0.08)
    assert "halftone" in noise.in_words() and "grain" not in noise.in_words()
    assert compute_gain(standard, scan, clean) >= (1 if pitch > 10 else -0.02)


@pytest.mark.parametrize("model", ["standard", "fast"])
def test_generated_screens_gain_and_none_loses(model, standard):
    restorer = standard.with_settings(model=model)
    pages = [draw_halftone(np.random.default_rng(seed)) for seed in range(99, 105)]
    gains = [compute_gain(restorer, add_noise(page), page) for page in pages]
    assert np.median(gains) > 0.2 and min(gains) > -0.02


def test_text_and_graph_paper_are_not_halftones(standard):
    rows, columns = np.indices((300, 300))
    graph_paper = np.float32(0.9 - 0.5 * ((rows % 10 == 0) | (columns % 10 == 0)))
    for page in (graph_paper, draw_printed_page(np.random.default_rng(99))):
        assert standard.inspect(add_noise(page, level=3)).halftone_pitch is None
