"""Results are checked by the validators that archives run: jpylyzer, exiftool and ImageMagick."""

import io
import json
import shutil
import struct
import subprocess

import imagecodecs
import numpy as np
import pytest
from helpers import add_noise, load_test_image, quantize_image
from PIL import Image

from restorer.errors import ScanError
from restorer.formats.jpeg2000_codestream import CodingLayout, encode_codestream

RGB = np.dstack([add_noise(load_test_image()[100:231, 150:307], seed=n) for n in range(3)])
RGB8 = quantize_image(RGB, np.uint8)
FORMATS = {"tiff": "tif", "png": "png", "jpeg": "jpg", "jp2": "jp2", "webp": "webp"}
requires_validators = pytest.mark.skipif(
    not (shutil.which("exiftool") and shutil.which("identify")),
    reason="requires exiftool and ImageMagick",
)


def assert_valid_jp2(path):
    report = pytest.importorskip("jpylyzer.jpylyzer").checkOneFile(str(path))
    assert [check.tag for check in report.find("tests").iter() if check.text == "False"] == []
    assert report.findtext("isValid") == "True"


def read_coding_parameters(path):
    """Return the tile size and the progression order in the main header."""
    data = path.read_bytes()
    start = data.index(b"\xff\x4f\xff\x51")
    return struct.unpack_from(">II", data, start + 24), data[data.index(b"\xff\x52", start) + 5]


@requires_validators
def test_every_conversion_passes_the_validators(tmp_path, write_inverted):
    sources = []
    for suffix in FORMATS.values():
        for name, pixels in [("bare", RGB8[..., 0]), ("tagged", RGB8)]:
            profile = bytes(imagecodecs.cms_profile("adobergb")) if name == "tagged" else None
            options = {"icc_profile": profile, "dpi": (600, 600)} if profile else {}
            sources.append(tmp_path / f"{name}.{suffix}")
            Image.fromarray(pixels).save(sources[-1], **options)
    tags = (
        "-Make=EPSON -EXIF:DateTimeOriginal=1931:05:17T12:00:00 -GPSLatitude=48.5 -XMP:Title=Köln"
    )
    tags += " -IPTC:Caption-Abstract=Harbor -XMP:HistoryAction=created -Comment=Box"
    tags += " -GPSProcessingMethod=MANUAL"  # exiftool requires it in TIFF, though EXIF does not
    command = ["exiftool", "-q", "-m", "-overwrite_original", *tags.split(), *sources[1::2]]
    subprocess.run(command, check=True)
    # exiftool knows only the compressions of TIFF 6, which predates Deflate.
    origins = {
        write_inverted(source, format=name, compression="lzw", max_side=max_side).path: source
        for source in sources
        for name in FORMATS
        for max_side in (None, 100)[: 1 + source.name.startswith("tagged")]
    }

    command = ["exiftool", "-j", "-a", "-G4", "-validate", "-warning", "-error", *sources, *origins]
    reports = json.loads(subprocess.run(command, capture_output=True).stdout)
    warnings = {
        path: {text for key, text in report.items() if key.endswith(("Warning", "Error"))}
        for path, report in zip([*sources, *origins], reports, strict=True)
    }
    new_warnings = {
        (source.name, result.suffix, text)
        for result, source in origins.items()
        for text in warnings[result]
        - (warnings[source] if result.suffix == source.suffix else set())
    }
    assert sorted(new_warnings) == []
    for result in origins:
        if result.suffix == ".jp2":
            assert_valid_jp2(result)
    # ImageMagick 6.9.11 warns about any XMP in WebP, so exiftool's own file is the control.
    control = subprocess.run(["identify", "-regard-warnings", sources[-1]], capture_output=True)
    paths = [path for path in origins if path.suffix != ".webp" or control.returncode == 0]
    process = subprocess.run(["identify", "-regard-warnings", *paths], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize("order", ["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"])
@pytest.mark.parametrize(
    "pixels", [RGB8, quantize_image(RGB[..., 0])], ids=["rgb_8_bits", "gray_16_bits"]
)
def test_jp2_keeps_tiling_and_progression(pixels, order, tmp_path, write_inverted):
    options = {"tile_size": (96, 50), "progression": order, "quality_layers": [20, 0]}
    Image.fromarray(pixels).save(source := tmp_path / "scan.jp2", comment="Box 12", **options)
    result = write_inverted(source)
    assert read_coding_parameters(result.path) == read_coding_parameters(source)
    assert np.array_equal(imagecodecs.jpeg2k_decode(result.path.read_bytes()), ~pixels)
    assert b"Box 12" in result.path.read_bytes() and not result.notes
    assert_valid_jp2(result.path)
    assert_valid_jp2(write_inverted(source, quality=50, max_side=100).path)


@pytest.mark.parametrize("bit_depth", [12, 16])
@pytest.mark.parametrize("tile_size", [(64, 64), (128, 16)])
def test_deep_color_codestream_is_tiled_losslessly(tile_size, bit_depth, tmp_path, write_inverted):
    pixels = quantize_image(RGB) >> 16 - bit_depth
    parts, _ = encode_codestream(pixels, bit_depth, CodingLayout(tile_size, "RPCL"), None)
    (source := tmp_path / "scan.j2k").write_bytes(b"".join(parts))
    result = write_inverted(source).path
    assert read_coding_parameters(result) == (tile_size, 2)
    assert np.array_equal(imagecodecs.jpeg2k_decode(result.read_bytes()), 2**bit_depth - 1 - pixels)
    report = pytest.importorskip("jpylyzer.jpylyzer").checkOneFile(str(result), "j2c")
    assert report.findtext("isValid") == "True"


@pytest.mark.parametrize("missing", [slice(0, 1), slice(3, 5), slice(8, 9)])
def test_jpeg2000_with_missing_tiles_is_refused(missing, tmp_path, write_inverted):
    Image.fromarray(RGB8).save(buffer := io.BytesIO(), "JPEG2000", tile_size=(64, 64), no_jp2=True)
    header, *tiles = buffer.getvalue()[:-2].split(b"\xff\x90\0\x0a")
    del tiles[missing]
    (source := tmp_path / "a.j2k").write_bytes(
        b"\xff\x90\0\x0a".join([header, *tiles]) + b"\xff\xd9"
    )
    with pytest.raises(ScanError, match="of 9 tiles are missing"):
        write_inverted(source)
