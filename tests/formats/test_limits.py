"""Corrupt headers, memory bounds, declared sample ranges, and the classification of errors."""

import io
import struct
import subprocess
import sys
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from restorer.errors import InternalError, ScanError
from restorer.formats.base import WriteOptions
from restorer.formats.io import open_scan, write_result

PIXELS = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)


def rewrite_file(source, transform):
    """Rewrite `source` with `transform` applied to each band, and return the result's path."""
    target = source.with_stem("result")
    with open_scan(source) as scan, target.open("wb") as file:
        write_result(scan, file, lambda page: map(transform, page.iter_bands()), WriteOptions())
    return target


def encode_image(format_name, **options):
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, format_name, **options)
    return bytearray(buffer.getvalue())


def make_oversized_file(format_name):
    """Return a 16 x 16 image whose header declares 16000 x 16000 pixels."""
    data, size = encode_image(format_name, lossless=True, no_jp2=True), 16000
    match format_name:
        case "JPEG":
            struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, size, size)
        case "PNG":
            struct.pack_into(">II", data, 16, size, size)
            struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
        case "JPEG2000":
            struct.pack_into(">6I", data, 8, size, size, 0, 0, size, size)
        case "WEBP":
            struct.pack_into("<I", data, 21, size - 1 << 14 | size - 1)
        case "BMP":
            struct.pack_into("<II", data, 18, size, size)
        case "PPM":
            data = data.replace(b"16 16", b"16000 16000", 1)
    return data


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "JPEG2000", "WEBP", "BMP", "PPM"])
def test_oversized_header_is_refused_on_open(format_name, tmp_path):
    (path := tmp_path / "scan").write_bytes(make_oversized_file(format_name))
    with pytest.raises(ScanError, match="header declares"), open_scan(path):
        pass


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "jpeg"])
@pytest.mark.parametrize(
    "tags",
    [
        {"TileLength": 2**28},
        {"TileLength": 0},
        dict.fromkeys(["ImageWidth", "ImageLength", "TileWidth", "TileLength"], 16000),
    ],
)
def test_oversized_tiff_layout_is_refused_on_open(tags, compression, tmp_path):
    tifffile.imwrite(path := tmp_path / "scan.tif", PIXELS, tile=(16, 16), compression=compression)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages[0].tags[name].overwrite(value, dtype=tifffile.DATATYPE.LONG)
    with pytest.raises(ScanError, match="TIFF"), open_scan(path):
        pass


@pytest.mark.parametrize("name", ["scan.png", "scan.jpg", "scan.tif", "scan.jp2", "scan.webp"])
def test_blank_page_passes_the_compression_ratio_check(name, tmp_path):
    options = {"optimize": True, "progressive": True, "compression": "tiff_adobe_deflate"}
    Image.new("L", (1500, 1500)).save(tmp_path / name, **options)
    with open_scan(tmp_path / name) as scan:
        assert not scan.main_page.read(0, 1500).any()


def test_memory_does_not_grow_with_page_count(tmp_path):
    page = np.zeros((1000, 1000), np.uint8)
    with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
        for _ in range(40):
            writer.write(page, compression="zstd", rowsperstrip=1000, metadata=None)
    tracemalloc.start()
    try:
        rewrite_file(source, np.copy)
        with open_scan(source) as scan:
            assert not any(page.read(0, 1).any() for page in scan.pages)
        assert tracemalloc.get_traced_memory()[1] < 15 * page.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("dtype", "tags", "expected"),
    [
        ("u2", [(281, "H", 1, 4095)], (50, 4095)),
        ("u2", [(280, "H", 1, 100), (281, "H", 1, 4095)], (100, 4095)),
        ("f4", [(340, "f", 1, 100), (341, "f", 1, 4095)], (100, 4095)),
        ("u2", [(281, "H", 1, 255)], (50, 4090)),  # a false tag never clips the source's range
        ("u2", [], (50, 4140)),
    ],
)
def test_result_respects_declared_sample_range(dtype, tags, expected, tmp_path):
    tifffile.imwrite(source := tmp_path / "a.tif", np.array([[100, 4090]], dtype), extratags=tags)
    result = rewrite_file(source, lambda band: (band + np.array([[-50], [50]])).astype(dtype))
    assert tuple(tifffile.imread(result)[0]) == expected


def test_gdal_no_data_value_is_exposed(tmp_path):
    tags = [(42113, "s", 0, "-9999")]
    tifffile.imwrite(path := tmp_path / "scan.tif", np.zeros((4, 5), "f4"), extratags=tags)
    with open_scan(path) as scan:
        assert scan.main_page.no_data == -9999


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_smoothed_dithered_palette_keeps_its_local_mean(suffix, tmp_path):
    y, x = np.mgrid[:300, :200]
    expected = np.dstack([60 + 0.5 * x, 80 + 0.3 * y, 150 - 0.4 * x])
    Image.fromarray(expected.astype(np.uint8)).convert("P").save(source := tmp_path / f"a.{suffix}")
    result = rewrite_file(source, lambda band: cv2.GaussianBlur(band, (0, 0), 2))
    with Image.open(result) as image:
        assert image.mode == "P"
        local_mean = cv2.GaussianBlur(np.asarray(image.convert("RGB"), float), (0, 0), 3)
    assert np.sqrt(np.mean((local_mean - expected) ** 2)) < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_tiff_is_read_in_stored_order(orientation, tmp_path):
    image = Image.fromarray(PIXELS[:9]).convert("YCbCr")
    image.save(path := tmp_path / "scan.tif", compression="tiff_lzw", tiffinfo={274: orientation})
    with open_scan(path) as scan:
        assert np.abs(scan.main_page.read(0, 9).astype(int) - PIXELS[:9]).max() <= 4


def test_bug_is_an_internal_error_and_not_a_scan_error(tmp_path):
    (source := tmp_path / "scan.png").write_bytes(encode_image("PNG"))
    with pytest.raises(InternalError, match=r"internal error.*IndexError") as raised:
        rewrite_file(source, lambda band: band[99])
    assert "test_limits.py" in raised.value.traceback_text


def test_import_keeps_pillow_size_guard():
    code = (
        "from PIL import Image; limit = Image.MAX_IMAGE_PIXELS\n"
        "from restorer.formats import bmp, jpeg, jpeg2000, png, pnm, webp\n"
        "import restorer.formats.tiff.file\n"
        "assert limit and Image.MAX_IMAGE_PIXELS == limit"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
