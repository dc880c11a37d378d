"""Files as scanners write them: JPEG quirks, DNG and NEF, infrared pages, and ImageJ stacks."""

import io
import re
import struct

import cv2
import numpy as np
import pytest
import tifffile
from helpers import add_noise, load_test_image, quantize_image, read_pixels
from PIL import Image

from restorer.errors import ScanError
from restorer.formats.detection import get_converted_name
from restorer.formats.io import open_scan

GRAY = quantize_image(add_noise(load_test_image()[100:228, 150:310]))
RGB = np.dstack([GRAY, GRAY // 4 * 3, GRAY // 2])
CLEAR = quantize_image(add_noise(np.full(GRAY.shape, 0.8), level=3))
INFRARED = cv2.circle(cv2.circle(CLEAR.copy(), (50, 60), 4, 6000, -1), (110, 40), 4, 6000, -1)
RESTART_MARKER = re.compile(rb"\xff[\xd0-\xd7]")


def encode_jpeg(**options):
    Image.fromarray((RGB >> 8).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def decode_jpeg(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def pad_restart_markers(data, padding):
    header, marker, scan = data.partition(b"\xff\xda")
    return header + marker + RESTART_MARKER.sub(lambda match: padding + match[0], scan)


@pytest.mark.parametrize("padding", [bytes(40), b"\xff\0", b"\0", bytes(range(1, 30))])
def test_jpeg_with_padded_restart_markers_is_read(padding, tmp_path):
    data = encode_jpeg(restart_marker_rows=1)
    (path := tmp_path / "scan.jpg").write_bytes(pad_restart_markers(data, padding))
    assert np.array_equal(read_pixels(path), decode_jpeg(data))


@pytest.mark.parametrize("damage", ["short_interval", "missing_interval", "missing_end"])
def test_padding_does_not_hide_missing_jpeg_data(damage, tmp_path):
    data = pad_restart_markers(encode_jpeg(restart_marker_rows=1), bytes(20))
    offsets = [match.start() for match in RESTART_MARKER.finditer(data)]
    start, stop = {
        "short_interval": (offsets[4] - 120, offsets[4]),
        "missing_interval": (offsets[3], offsets[4]),
        "missing_end": (offsets[4], -2),
    }[damage]
    (path := tmp_path / "scan.jpg").write_bytes(data[:start] + data[stop:])
    with pytest.raises(ScanError, match="corrupt JPEG"):
        read_pixels(path)


@pytest.mark.parametrize("header_height", [0, 65535])
def test_jpeg_height_is_taken_from_dnl(header_height, tmp_path, write_inverted):
    data = bytearray(encode_jpeg())
    struct.pack_into(">H", data, data.index(b"\xff\xc0") + 5, header_height)
    data[-2:-2] = struct.pack(">3H", 0xFFDC, 4, len(RGB))
    (path := tmp_path / "scan.jpg").write_bytes(data)
    result = write_inverted(path, invert=False).path
    assert np.array_equal(decode_jpeg(result.read_bytes()), decode_jpeg(encode_jpeg()))


def test_jpeg_with_uncommon_sampling_is_read_unless_truncated(tmp_path):
    """RGB components share their tables, so the blocks decode under any sampling factors."""
    data = bytearray(encode_jpeg(keep_rgb=True))
    offset = data.index(b"\xff\xc0")
    data[offset + 5 : offset + 7] = (48).to_bytes(2)
    data[offset + 11] = 0x13
    (path := tmp_path / "scan.jpg").write_bytes(data)
    assert np.array_equal(read_pixels(path), decode_jpeg(data))
    path.write_bytes(data[: len(data) // 8] + b"\xff\xd9")
    with pytest.raises(ScanError, match="premature end"):
        read_pixels(path)


def write_raw(path, pixels, photometric, tags=()):
    """Write a thumbnail with the file's metadata, and `pixels` in its SubIFD."""
    version = [(50706, 1, 4, (1, 1, 0, 0))] * (path.suffix == ".dng")
    with tifffile.TiffWriter(path) as writer:
        options = {"subifds": 1, "subfiletype": 1, "extratags": [(271, "s", 0, "Nikon"), *version]}
        writer.write((RGB[::4, ::4] >> 8).astype(np.uint8), metadata=None, **options)
        writer.write(pixels, metadata=None, extratags=tags)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].pages[0].tags["PhotometricInterpretation"].overwrite(photometric)


@pytest.mark.parametrize(("name", "photometric"), [("scan.dng", 34892), ("scan.nef", 2)])
def test_scanner_raw_becomes_ordinary_tiff(name, photometric, tmp_path, write_inverted):
    write_raw(source := tmp_path / name, np.dstack([RGB, INFRARED]), photometric)
    with open_scan(source) as scan:
        assert np.array_equal(scan.main_page.infrared.read(0, 128)[..., 0], INFRARED)
    with tifffile.TiffFile(write_inverted(source).path) as tiff:
        page = tiff.pages[0]
        assert np.array_equal(page.asarray(), np.dstack([~RGB, INFRARED]))
        assert (page.photometric, page.tags["Make"].value, tiff.is_dng) == (2, "Nikon", False)
    assert get_converted_name(name, None) == f"{name}.tif"


@pytest.mark.parametrize(
    ("pixels", "photometric", "tags"), [(GRAY, 32803, []), (RGB, 34892, [(50714, "H", 1, 512)])]
)
def test_camera_raw_is_refused(pixels, photometric, tags, tmp_path):
    write_raw(source := tmp_path / "photo.dng", pixels, photometric, tags)
    with pytest.raises(ScanError, match="camera raw"):
        read_pixels(source)


PREVIEW = (RGB[::4, ::4], {"subfiletype": 1})
MARKS = np.random.default_rng(0).random(GRAY.shape) < 0.07
DUSTY = np.where(INFRARED[..., None] == 6000, 500, RGB // 2 + 20000).astype(np.uint16)


@pytest.mark.parametrize(
    ("pages", "is_infrared"),
    [
        pytest.param([RGB, PREVIEW, INFRARED], True, id="unflagged"),
        pytest.param(
            [RGB, PREVIEW, (GRAY[::-1], {"extratags": [(253, "I", 1, 4)]})], True, id="flagged"
        ),
        pytest.param([RGB, PREVIEW, GRAY], True, id="silver_film"),
        pytest.param([RGB, PREVIEW, np.where(MARKS, CLEAR // 2, CLEAR)], True, id="heavy_dust"),
        pytest.param([RGB, PREVIEW, np.where(MARKS, CLEAR // 6, CLEAR)], False, id="printed_page"),
        pytest.param([GRAY, PREVIEW, INFRARED], True, id="gray_scan"),
        pytest.param([(RGB, {"software": "SilverFast 9"}), INFRARED], True, id="named_scanner"),
        pytest.param([DUSTY, INFRARED], True, id="same_dust"),
        pytest.param([RGB, INFRARED], False, id="back_of_print"),
        pytest.param([RGB, GRAY], False, id="gray_copy"),
        pytest.param([RGB, PREVIEW, GRAY[::-1]], False, id="other_photograph"),
        pytest.param([GRAY, CLEAR], False, id="gray_pages"),
        pytest.param([RGB, PREVIEW, CLEAR, CLEAR], False, id="document"),
    ],
)
def test_infrared_page_is_recognized(pages, is_infrared, tmp_path, write_inverted):
    with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
        for page in pages:
            pixels, options = page if isinstance(page, tuple) else (page, {})
            writer.write(pixels, metadata=None, **options)
    # tifffile refuses to flag a 16-bit page as a mask, so tag 253 stands in for NewSubfileType.
    source.write_bytes(source.read_bytes().replace(b"\xfd\0\4\0\1\0\0\0", b"\xfe\0\4\0\1\0\0\0"))
    with open_scan(source) as scan:
        assert scan.main_page.infrared is (scan.pages[-1] if is_infrared else None)
    result = tifffile.imread(write_inverted(source).path, key=len(pages) - 1)
    assert np.array_equal(result, pixels if is_infrared else ~pixels)


@pytest.mark.parametrize(("extra_type", "expected"), [(0, 3), (2, None)])
def test_fourth_sample_is_infrared_unless_alpha(extra_type, expected, tmp_path):
    pixels = np.dstack([RGB, INFRARED])
    tifffile.imwrite(
        source := tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[extra_type]
    )
    with open_scan(source) as scan:
        assert scan.main_page.infrared_channel == expected


def test_only_an_access_copy_drops_infrared(tmp_path, write_inverted):
    pixels = np.dstack([RGB, INFRARED])
    tifffile.imwrite(source := tmp_path / "scan.tif", pixels, photometric="rgb", extrasamples=[0])
    with pytest.raises(ScanError, match="infrared"):
        write_inverted(source, format="jpeg")
    assert "infrared" in write_inverted(source, format="jpeg", max_side=80).notes


@pytest.mark.parametrize("is_imagej", [True, False])
@pytest.mark.parametrize("has_one_ifd", [True, False])
def test_stack_keeps_every_frame(has_one_ifd, is_imagej, tmp_path, write_inverted):
    frames = np.random.default_rng(0).integers(256, size=(5, 13, 17), dtype=np.uint8)
    tifffile.imwrite(
        source := tmp_path / "stack.tif", frames, imagej=is_imagej, truncate=has_one_ifd
    )
    path = write_inverted(source).path
    assert np.array_equal(tifffile.imread(path), ~frames)
    assert (~frames).tobytes() in path.read_bytes()  # ImageJ reads one contiguous block
