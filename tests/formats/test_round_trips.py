"""Files as other programs write them, read back by other programs."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import add_noise, compute_psnr, load_test_image, quantize_image, read_pixels
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from restorer import Restorer
from restorer.errors import ScanError

CLEAN = load_test_image()[100:231, 150:307]
GRAY16, GRAY8 = quantize_image(add_noise(CLEAN)), quantize_image(add_noise(CLEAN), np.uint8)


@pytest.fixture(scope="module")
def identity_restorer():
    return Restorer(strength=0)


@settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from(["u1", "u2", "i2", "u4", "f2", "f4", "f8"]),
    st.sampled_from(
        [("minisblack", 1), ("miniswhite", 1), ("minisblack", 2), ("rgb", 3), ("rgb", 4)]
    ),
    st.sampled_from([None, "lzw", "zlib", "packbits", "zstd", "lzma"]),
    st.sampled_from(
        [{"rowsperstrip": 1}, {"rowsperstrip": 7}, {"rowsperstrip": 999}, {"tile": (16, 32)}]
    ),
    st.sampled_from("<>"),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_tiff_round_trip_preserves_pixels_and_layout(
    identity_restorer, tmp_path_factory, size, dtype, color_type, compression, layout, order, flags
):
    (photometric, channel_count), (is_bigtiff, planar, predictor) = color_type, flags
    pixels = (np.random.default_rng(0).random((*size, channel_count)) * 250).astype(dtype)
    planar &= channel_count > 1
    source = tmp_path_factory.mktemp("tiff") / "in.tif"
    tifffile.imwrite(
        source,
        np.moveaxis(pixels, 2, 0) if planar else pixels if channel_count > 1 else pixels[..., 0],
        photometric=photometric,
        planarconfig=None if channel_count == 1 else "separate" if planar else "contig",
        compression=compression,
        predictor=predictor and compression not in (None, "packbits"),
        byteorder=order,
        bigtiff=is_bigtiff,
        metadata=None,
        **layout,
    )
    inverted = photometric == "miniswhite" and pixels.dtype.kind == "u"
    assert np.array_equal(read_pixels(source), ~pixels if inverted else pixels)
    identity_restorer.clean_file(source, source.with_name("out.tif"))
    with (
        tifffile.TiffFile(source) as original,
        tifffile.TiffFile(source.with_name("out.tif")) as result,
    ):
        assert np.array_equal(result.asarray(), original.asarray())
        assert (result.byteorder, result.is_bigtiff) == (order, is_bigtiff)
        for name in (
            "compression",
            "predictor",
            "photometric",
            "planarconfig",
            "is_tiled",
            "dtype",
        ):
            assert getattr(result.pages[0], name) == getattr(original.pages[0], name)


def make_pillow_writer(pixels, **options):
    return lambda path: Image.fromarray(pixels).save(path, **options)


def write_palette_image(path):
    levels = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(levels).astype(np.uint8)[GRAY8])
    image.putpalette(levels.repeat(3).tobytes())
    image.save(path)


WRITERS = {
    "8.png": make_pillow_writer(GRAY8),
    "16.png": make_pillow_writer(GRAY16),
    "rgb16.png": lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack([GRAY16] * 3))),
    "palette.png": write_palette_image,
    "palette.tif": write_palette_image,
    "palette.bmp": write_palette_image,
    "8.bmp": make_pillow_writer(GRAY8),
    "rgb.bmp": make_pillow_writer(np.dstack([GRAY8] * 3)),
    "8.pgm": make_pillow_writer(GRAY8),
    "16.pgm": make_pillow_writer(GRAY16),
    "text.pgm": lambda path: path.write_text(
        "P2\n# a remark\n157 131\n255\n" + " ".join(map(str, GRAY8.flat))
    ),
    "16.jp2": make_pillow_writer(GRAY16),
    "8.j2k": make_pillow_writer(GRAY8),
    "8.webp": make_pillow_writer(GRAY8, lossless=True),
    "8.jpg": make_pillow_writer(GRAY8, quality=95),
    "progressive.jpg": make_pillow_writer(GRAY8, quality=95, progressive=True),
    "jpeg.tif": lambda path: tifffile.imwrite(path, np.dstack([GRAY8] * 3), compression="jpeg"),
    "white.tif": lambda path: tifffile.imwrite(path, ~GRAY16, photometric="miniswhite"),
    "12.tif": lambda path: tifffile.imwrite(path, GRAY16 >> 4, bitspersample=12),
    "png-named.tif": make_pillow_writer(GRAY16, format="PNG"),
    "no-extension": make_pillow_writer(GRAY16, format="TIFF"),
}


def read_independently(path):
    """Return (height, width, channels) samples, with black at 0, without restorer's readers."""
    if path.name.endswith("rgb16.png"):  # Pillow reduces it to 8 bits
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if path.name.endswith(("12.tif", "white.tif")):
        pixels = np.atleast_3d(tifffile.imread(path))
        return ~pixels if path.name.endswith("white.tif") else pixels
    with Image.open(path) as image:
        pixels = np.atleast_3d(image.convert("L") if image.mode == "P" else image)
    return pixels.astype(np.uint16) if pixels.dtype == np.int32 else pixels


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_denoised_and_exact_at_strength_zero(name, standard, identity_restorer, tmp_path):
    source, cleaned, copied = (
        tmp_path / f"{prefix}{name}" for prefix in ("", "cleaned-", "copied-")
    )
    WRITERS[name](source)
    standard.clean_file(source, cleaned)
    identity_restorer.clean_file(source, copied)
    assert np.array_equal(read_independently(copied), read_independently(source))
    assert cleaned.read_bytes()[2:4] == source.read_bytes()[2:4] or name.endswith("pgm")
    original, result = (
        read_independently(path) << 4 * (name == "12.tif") for path in (source, cleaned)
    )
    assert (result.shape, result.dtype) == (original.shape, original.dtype)
    assert compute_psnr(result[..., 0], CLEAN) > compute_psnr(original[..., 0], CLEAN) + 1.5


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "text.pgm"])
def test_truncated_file_is_refused_without_output(name, standard, identity_restorer, tmp_path):
    source = tmp_path / name
    WRITERS[name](source)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    for restorer in (standard, identity_restorer):
        with pytest.raises(ScanError):
            restorer.clean_file(source, tmp_path / f"out-{name}")
    assert list(tmp_path.iterdir()) == [source]


def test_jpeg_with_premature_eoi_is_refused(standard, tmp_path):
    WRITERS["8.jpg"](source := tmp_path / "in.jpg")
    source.write_bytes(source.read_bytes()[:5000] + b"\xff\xd9")
    with pytest.raises(ScanError, match="premature end"):
        standard.clean_file(source, tmp_path / "out.jpg")


def test_jpeg_padding_and_trailer_are_ignored(tmp_path):
    WRITERS["8.jpg"](unpadded := tmp_path / "tidy.jpg")
    (padded := tmp_path / "padded.jpg").write_bytes(
        unpadded.read_bytes()[:-2] + bytes(40) + b"\xff\xd9 and more"
    )
    assert np.array_equal(read_pixels(padded), read_pixels(unpadded))


def test_dangling_exif_pointer_is_ignored(identity_restorer, tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", GRAY8, extratags=[(34666, "I", 1, 1000)])
    source.write_bytes(source.read_bytes().replace(b"\x6a\x87\x04\0", b"\x69\x87\x04\0", 1))
    identity_restorer.clean_file(source, tmp_path / "out.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), GRAY8)


def test_infrared_and_bilevel_pages_pass_through(standard, tmp_path):
    rgbi = np.dstack([GRAY16] * 3 + [GRAY16[::-1]])
    with tifffile.TiffWriter(tmp_path / "in.tif") as tiff:
        tiff.write(GRAY8[::4, ::4], subfiletype=1)
        tiff.write(rgbi, photometric="rgb", extrasamples=["unspecified"])
        tiff.write(GRAY16, extratags=[(255, "H", 1, 1)], subfiletype=2)
        tiff.write(GRAY8 > 99)
    assert len(standard.clean_file(tmp_path / "in.tif", tmp_path / "out.tif")) == 2
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        thumbnail, color, second, bilevel = (page.asarray() for page in tiff.pages)
    assert np.array_equal(bilevel, GRAY8 > 99)
    assert compute_psnr(thumbnail, cv2.resize(CLEAN, (40, 33), interpolation=cv2.INTER_AREA)) > 30
    assert np.array_equal(color[..., 3], rgbi[..., 3])
    assert (
        min(compute_psnr(color[..., 0], CLEAN), compute_psnr(second, CLEAN))
        > compute_psnr(GRAY16, CLEAN) + 1.5
    )


def test_color_key_stays_on_the_same_pixels(standard, tmp_path):
    Image.fromarray(GRAY8).save(tmp_path / "in.png", transparency=200)
    standard.clean_file(tmp_path / "in.png", tmp_path / "out.png")
    assert np.array_equal(read_independently(tmp_path / "out.png")[..., 0] == 200, GRAY8 == 200)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_fax_page_is_converted_in_stored_orientation(orientation, identity_restorer, tmp_path):
    Image.fromarray(GRAY8 > 99).save(
        tmp_path / "in.tif", compression="group4", tiffinfo={274: orientation}
    )
    identity_restorer.clean_file(tmp_path / "in.tif", tmp_path / "out.png")
    assert np.array_equal(read_independently(tmp_path / "out.png")[..., 0] > 0, GRAY8 > 99)


@pytest.mark.parametrize(
    ("name", "write", "expected_message"),
    [
        ("a.tif", lambda path: Image.new("CMYK", (9, 9)).save(path), "CMYK"),
        ("a.jpg", lambda path: Image.new("CMYK", (9, 9)).save(path), "CMYK"),
        ("a.nef", make_pillow_writer(GRAY8, format="TIFF"), "camera raw"),
        ("a.tif", lambda path: tifffile.imwrite(path, GRAY16, photometric="cfa"), "camera raw"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 900000 900000 255 "), "limit"),
        ("a.tif", lambda path: path.write_text("words"), "unrecognized image format"),
        ("a.tif", lambda path: path.touch(), "empty"),
    ],
)
def test_unsupported_file_is_refused_with_its_cause(
    name, write, expected_message, standard, tmp_path
):
    write(tmp_path / name)
    with pytest.raises(ScanError, match=expected_message):
        standard.clean_file(tmp_path / name, tmp_path / "out.tif")


@pytest.mark.parametrize(
    ("pixels", "target", "expected_message"),
    [
        (np.stack([GRAY8] * 2), "a.png", "2 pages"),
        (CLEAN, "a.png", "float32"),
        (np.dstack([GRAY8] * 4), "a.jpg", "alpha"),
    ],
)
def test_conversion_that_loses_data_is_refused(
    pixels, target, expected_message, identity_restorer, tmp_path
):
    tifffile.imwrite(tmp_path / "in.tif", pixels)
    with pytest.raises(ScanError, match=expected_message):
        identity_restorer.clean_file(tmp_path / "in.tif", tmp_path / target)
