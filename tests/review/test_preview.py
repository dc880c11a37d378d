"""`restorer preview`."""

import cv2
import numpy as np
import tifffile
from helpers import add_dust, add_noise, load_test_image, quantize_image, run_cli

from restorer.review.preview import render_preview_columns


def test_linear_scan_is_brightened_rotated_and_equals_the_result(standard, tmp_path):
    positive = load_test_image()[100:220, 150:330]
    pixels = quantize_image(0.3 * add_noise(positive, level=6).clip(0, 1) ** 2.2)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, extratags=[(274, "H", 1, 6, False)])
    columns, mode = render_preview_columns(path, {"cleaned": standard})
    assert mode == "linear"
    expected = np.rot90(positive, -1)
    before, after = (columns[title][0][..., 0] for title in ("original", "cleaned"))
    assert np.abs(before - expected).mean() < 0.05
    assert np.std(after - expected) < np.std(before - expected)
    columns, _ = render_preview_columns(path, {"cleaned": standard}, "stored")
    result = np.rot90(standard.clean_array(pixels), -1)
    assert np.corrcoef(columns["cleaned"][0].ravel(), result.ravel())[0, 1] > 0.9995


def test_command_takes_the_repair_options_and_masks(tmp_path):
    pixels = add_noise(np.full((128, 128), 0.6, np.float32), level=4)
    for x, value in ((24, 0.05), (64, 0.05), (104, 1.0)):
        cv2.circle(pixels, (x, 64), 3, value, -1)
    (tmp_path / "box").mkdir()
    tifffile.imwrite(tmp_path / "box/a.tif", quantize_image(pixels))
    (tmp_path / "protect/box").mkdir(parents=True)
    protected = np.zeros((128, 128), np.uint8)
    protected[:, :40] = 255
    cv2.imwrite(str(tmp_path / "protect/box/a.png"), protected)
    (tmp_path / "masks").mkdir()
    cv2.imwrite(str(tmp_path / "masks/a.png"), cv2.dilate(255 * np.uint8(pixels < 0.1), None))
    options = ("--repair", "--repair-max-size", 20, "--masks", "masks", "--protect", "protect")
    options += ("--model", "fast")
    run_cli("preview", "box/a.tif", *options, "--strength", 1, cwd=tmp_path)
    sheet = cv2.imread(str(tmp_path / "a-preview.png"), cv2.IMREAD_GRAYSCALE)
    assert sheet.shape[1] == 3 * (128 + 6) + 6  # original, repairs and one setting
    protected_speck, dark_speck, light_speck = sheet[26 + 64, -134:][[24, 64, 104]]
    assert protected_speck < 40 and 130 < dark_speck < 175 and light_speck > 220


def test_command_repairs_only_the_given_polarity(tmp_path):
    light = add_dust(add_noise(load_test_image("chelsea"), level=6))
    pixels = 1 - add_dust(1 - light[::-1, ::-1])
    tifffile.imwrite(tmp_path / "a.tif", quantize_image(pixels))
    options = ("--model", "fast", "--strength", 1, "--repair", "--repair-polarity", "light")
    run_cli("preview", "a.tif", *options, cwd=tmp_path)
    sheet = cv2.imread(str(tmp_path / "a-preview.png"), cv2.IMREAD_GRAYSCALE)[26:-6, 6:]
    original, _, result = (column[:, :-6] for column in np.split(sheet, 3, axis=1))
    assert np.median(result[original > 225]) < 170 and np.median(result[original < 25]) < 35
