"""Mutated copies of valid files: each is either read or refused with a ScanError.

Set FUZZ_ROUNDS for a longer run.
"""

import io
import os
import random
import struct
from collections import Counter

import numpy as np
import pytest
import tifffile
from PIL import Image

from restorer.errors import ScanError
from restorer.formats.base import WriteOptions
from restorer.formats.ifd import read_ifds
from restorer.formats.io import open_scan, write_result
from restorer.formats.xmp import XmpPacket

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 120))
PIXELS = np.random.default_rng(0).integers(256, size=(12, 10, 3), dtype=np.uint8)


def encode_with_pillow(format_name, mode, **options):
    tags, file = Image.Exif(), io.BytesIO()
    tags.update({271: "EPSON"} if options else {271: "EPSON", 34665: {36867: "1931:05:17"}})
    metadata = {"exif": tags.tobytes(), "dpi": (300, 300), "xmp": XmpPacket().serialize()}
    Image.fromarray(PIXELS).convert(mode).save(file, format_name, **metadata, **options)
    return file.getvalue()


def encode_with_tifffile(**options):
    tifffile.imwrite(file := io.BytesIO(), PIXELS, **options)
    return file.getvalue()


VALID_FILES = {
    "tiff": encode_with_pillow("TIFF", "L"),
    "tiff_palette": encode_with_pillow("TIFF", "P"),
    "tiff_fax": encode_with_pillow("TIFF", "1", compression="group4"),
    "tiff_ycbcr": encode_with_pillow("TIFF", "YCbCr", compression="tiff_lzw"),
    "tiff_tiled": encode_with_tifffile(tile=(16, 16), compression="lzw", predictor=True),
    "tiff_jpeg": encode_with_tifffile(compression="jpeg", bigtiff=True),
    "png": encode_with_pillow("PNG", "P"),
    "jpeg": encode_with_pillow("JPEG", "RGB"),
    "jp2": encode_with_pillow("JPEG2000", "L"),
    "webp": encode_with_pillow("WEBP", "RGB"),
    "bmp": encode_with_pillow("BMP", "P"),
    "pnm": encode_with_pillow("PPM", "L"),
}


def mutate_file(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data) + 1)
        patch = rng.choice([b"\0", b"\xff", rng.randbytes(1), rng.randbytes(1), rng.randbytes(4)])
        # Most mutations keep the length: a shift invalidates every later offset at once.
        length = len(patch) if rng.random() < 0.8 else rng.choice([1, 4, 99])
        data[offset : offset + length] = patch
    return bytes(data)


def copy_file(source, target, **options):
    """Write `source` to `target` without restoring it, and return its pixels."""
    with open_scan(source) as scan, target.open("wb") as file:
        pixels = scan.main_page.read(0, scan.main_page.height).copy()
        write_result(scan, file, lambda page: None, WriteOptions(**options))
    return pixels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", VALID_FILES)
def test_mutated_file_is_refused_or_round_trips(name, tmp_path):
    source, target, rng = tmp_path / "source", tmp_path / "target", random.Random(name)
    source.write_bytes(VALID_FILES[name])
    assert copy_file(source, target).shape[:2] == PIXELS.shape[:2]
    outcomes = Counter()
    for index in range(ROUND_COUNT):
        source.write_bytes(mutate_file(VALID_FILES[name], rng))
        format_name = "jpeg" if "tiff" in name else "tiff"
        options = [{}, {"format": format_name}, {}, {"max_side": 7}][index % 4]
        try:
            expected = copy_file(source, target, **options)
        except ScanError:
            outcomes["refused"] += 1
            continue
        outcomes["accepted"] += 1
        with open_scan(target) as scan:
            actual = scan.main_page.read(0, scan.main_page.height)
        assert options or np.array_equal(actual, expected, equal_nan=True)
    assert outcomes["refused"] > 0
    assert outcomes["accepted"] >= ROUND_COUNT / 20 or name == "png"  # PNG has CRCs throughout


def test_layout_tag_pointing_into_the_header_is_refused():
    header = struct.pack("<2sHIH", b"II", 42, 8, 1)
    samples_per_pixel = struct.pack("<HHII", 277, 3, 4, 1)
    with pytest.raises(ScanError, match="layout tag 277"):
        read_ifds(io.BytesIO(header + samples_per_pixel + bytes(4)))
