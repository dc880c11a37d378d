import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from helpers import compute_psnr, quantize_image

from restorer import Restorer

CLEAN = skimage.data.coffee()[60:356, 100:436] / np.float32(255) * 0.9 + 0.05


def make_transmittance(opacity_range=(0.2, 0.7), sigma=1.5):
    rng, opacity = np.random.default_rng(0), np.zeros(CLEAN.shape[:2], np.float32)
    for x, y in rng.integers(12, 284, (40, 2)).tolist():
        cv2.circle(opacity, (x, y), int(rng.integers(2, 9)), rng.uniform(*opacity_range), -1)
    return 1 - cv2.GaussianBlur(opacity, (0, 0), sigma)


SOFT_DUST = make_transmittance()


def scan_film(transmittance=SOFT_DUST, crosstalk=0.1, shift=(0, 0), gamma=1):
    """Return the visible channels and the infrared of a simulated film scan, as float32."""
    rng, (height, width) = np.random.default_rng(1), transmittance.shape
    visible = CLEAN * transmittance[..., None] ** (1 / gamma) + rng.normal(0, 0.004, CLEAN.shape)
    falloff = 0.85 - 0.08 * np.linspace(-1, 1, width) ** 2
    infrared = CLEAN[..., 0] ** crosstalk * transmittance * falloff
    matrix = np.array([[1, 0, shift[1]], [0, 1, shift[0]]], np.float64)
    infrared = cv2.warpAffine(infrared, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    infrared += rng.normal(0, 0.004, infrared.shape)
    return visible.astype(np.float32), infrared.astype(np.float32)


@pytest.fixture(scope="module")
def repairer():
    return Restorer(repair=True, strength=0)


@pytest.mark.parametrize(
    "options",
    [{}, {"shift": (1.5, -2.3)}, {"shift": (9, 0)}, {"crosstalk": 0}, {"crosstalk": 0.22}],
    ids=str,
)
def test_translucent_dust_is_divided_out(options, repairer):
    visible, infrared = scan_film(**options)
    result = repairer.clean_array(visible, infrared=infrared)
    assert compute_psnr(result, CLEAN) > compute_psnr(visible, CLEAN) + 14


def test_gamma_encoded_image_with_linear_infrared(repairer):
    visible, infrared = scan_film(gamma=2.2)
    result = repairer.clean_array(visible, infrared=infrared)
    assert compute_psnr(result, CLEAN) > compute_psnr(visible, CLEAN) + 10


def test_inverted_negative_has_light_defects(repairer):
    visible, infrared = scan_film()
    result = repairer.clean_array(1 - visible, infrared=infrared)
    assert compute_psnr(1 - result, CLEAN) > compute_psnr(visible, CLEAN) + 14
    dark_only = repairer.with_settings(repair_polarity="dark")
    assert np.array_equal(dark_only.clean_array(1 - visible, infrared=infrared), 1 - visible)


def test_opaque_defects_are_filled(repairer):
    visible, infrared = scan_film(make_transmittance((1, 1), sigma=0.6))
    result = repairer.clean_array(visible, infrared=infrared)
    assert compute_psnr(result, CLEAN) > compute_psnr(visible, CLEAN) + 10


def test_clean_film_is_unchanged(repairer):
    visible, infrared = scan_film(np.ones_like(SOFT_DUST))
    assert compute_psnr(repairer.clean_array(visible, infrared=infrared), visible) > 58


def test_film_holder_is_not_a_defect(repairer):
    transmittance = SOFT_DUST.copy()
    transmittance[:, :40] = transmittance[-20:] = 0.01
    visible, infrared = scan_film(transmittance)
    result = repairer.clean_array(visible, infrared=infrared)
    assert np.abs(result - visible)[transmittance == np.float32(0.01)].max() < 0.03
    frame = np.s_[:-30, 50:]
    assert (
        compute_psnr(result[frame], CLEAN[frame]) > compute_psnr(visible[frame], CLEAN[frame]) + 12
    )


def test_infrared_repair_is_seamless_and_reproduced_by_its_mask(repairer):
    visible, infrared = scan_film(shift=(1, 0.5))
    expected = repairer.clean_array(visible, infrared=infrared)
    tiled = repairer.with_settings(tile=40).clean_array(visible, infrared=infrared)
    assert np.abs(tiled - expected).max() <= 1 / 255
    mask = (expected != visible).any(-1)
    assert np.array_equal(repairer.clean_array(visible, infrared=infrared, mask=mask), expected)


def write_scan(directory, layout, visible, infrared):
    path = directory / "frame.tif"
    visible, infrared = quantize_image(visible), quantize_image(infrared)
    if layout == "channel":
        pixels = np.dstack([visible, infrared])
        tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["unspecified"])
    elif layout == "page":
        with tifffile.TiffWriter(path) as writer:
            writer.write(visible, metadata=None)
            writer.write(visible[::4, ::4], subfiletype=1, metadata=None)
            writer.write(infrared, metadata=None)
    else:
        tifffile.imwrite(path, visible)
        tifffile.imwrite(directory / "frame_IR.tif", infrared)
    return path


@pytest.mark.parametrize("layout", ["channel", "page", "file"])
def test_infrared_is_found_used_and_left_unchanged(layout, tmp_path):
    visible, infrared = scan_film()
    restorer, output_path = Restorer(repair=True), tmp_path / "result.tif"
    (result,) = restorer.clean_file(write_scan(tmp_path, layout, visible, infrared), output_path)
    assert result.repair_method == "infrared" and result.defect_count >= 20
    pixels = tifffile.imread(output_path, key=0)
    assert compute_psnr(pixels[..., :3] / 65535, CLEAN) > compute_psnr(visible, CLEAN) + 12
    if layout == "file":
        restorer.clean_file(tmp_path / "frame_IR.tif", output_path, overwrite=True)
    stored = pixels[..., 3] if layout == "channel" else tifffile.imread(output_path, key=-1)
    assert np.array_equal(stored, quantize_image(infrared))


def make_selection_channel():
    channel = np.ones_like(SOFT_DUST)
    channel[40:200, 60:250] = 0
    return channel


@pytest.mark.parametrize(
    ("infrared", "reason"),
    [
        (scan_film(crosstalk=1)[1], "silver film"),
        (scan_film(crosstalk=0.45)[1], "Kodachrome"),
        (np.ones_like(SOFT_DUST), "blank"),
        (make_selection_channel(), "infrared"),
        (scan_film(SOFT_DUST[::-1, ::-1], crosstalk=0)[1], "do not match"),
        (SOFT_DUST[::2, ::2], "expected 336 x 296"),
    ],
    ids=["silver", "kodachrome", "constant", "selection", "other_frame", "other_size"],
)
def test_unusable_infrared_falls_back_to_the_network(infrared, reason, repairer, tmp_path):
    visible = scan_film()[0]
    source = write_scan(tmp_path, "file", visible, infrared)
    (result,) = repairer.clean_file(source, tmp_path / "result.tif")
    assert result.repair_method == "network" and reason in result.repair_warning
    expected = repairer.clean_array(quantize_image(visible))
    assert np.array_equal(tifffile.imread(tmp_path / "result.tif"), expected)
