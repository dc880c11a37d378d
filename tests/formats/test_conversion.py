"""What a conversion must carry over: transparency, color, resolution, text and MakerNotes."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from restorer.errors import ScanError
from restorer.formats.ifd import Field, Ifd, IfdWriter, Tag
from restorer.formats.io import open_scan

RGB = np.random.default_rng(0).integers(1, 255, (40, 64, 3), dtype=np.uint8)
ALPHA = np.tile(np.linspace(-40, 300, 64).clip(0, 255).astype(np.uint8), (40, 1))[..., None]


def read_image(path, mode):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


def test_premultiplied_alpha_is_restored_as_straight_color(tmp_path, write_inverted):
    stored = np.dstack([np.rint(RGB * (ALPHA / 255)).astype(np.uint8), ALPHA])
    stored[0, 0] = 9, 9, 9, 0  # additive, with no straight equivalent
    tifffile.imwrite(source := tmp_path / "scan.tif", stored, photometric="rgb", extrasamples=[1])

    expected = np.dstack([ALPHA - stored[..., :3], ALPHA])
    expected[0, 0] = stored[0, 0]
    assert np.array_equal(tifffile.imread(write_inverted(source).path), expected)
    assert np.array_equal(tifffile.imread(write_inverted(source, invert=False).path), stored)
    straight = read_image(write_inverted(source, invert=False, format="png").path, "RGBA")
    assert np.abs(straight[..., :3].astype(int) - RGB)[ALPHA[..., 0] >= 64].max() <= 2


@pytest.mark.parametrize("format_name", ["png", "tiff", "webp", "jp2"])
def test_color_key_becomes_alpha(format_name, tmp_path, write_inverted):
    pixels = np.where(ALPHA > 0, RGB, 0)
    Image.fromarray(pixels).save(source := tmp_path / "scan.png", transparency=(0, 0, 0))
    result = read_image(write_inverted(source, format=format_name).path, "RGBA")
    assert np.array_equal(result[..., 3:], (ALPHA > 0) * 255)


def render_as_srgb(path):
    with Image.open(path) as image:
        profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return np.asarray(ImageCms.profileToProfile(image, *profiles, outputMode="RGB"), int)


def test_gray_profile_becomes_an_equivalent_rgb_profile(tmp_path, write_inverted):
    profile = bytes(imagecodecs.cms_profile("gray", gamma=1.4))
    Image.fromarray(RGB[..., 0]).save(source := tmp_path / "scan.tif", icc_profile=profile)
    result = write_inverted(source, invert=False, format="webp").path
    linear = (RGB[..., :1] / 255) ** 1.4
    expected = 255 * np.where(
        linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055
    )
    assert np.abs(render_as_srgb(result) - expected).max() <= 2


def test_png_gamma_becomes_a_profile(tmp_path, write_inverted):
    (info := PngInfo()).add(b"gAMA", (100_000).to_bytes(4))  # linear
    Image.new("RGB", (9, 9), (55, 55, 55)).save(source := tmp_path / "scan.png", pnginfo=info)
    result = write_inverted(source, invert=False, format="tiff").path
    assert np.abs(render_as_srgb(result) - 128).max() <= 1


def test_lookup_table_profile_is_refused_for_jp2(tmp_path, write_inverted):
    profile = bytes(imagecodecs.cms_profile("adobergb")).replace(b"rTRC", b"A2B0")
    tifffile.imwrite(source := tmp_path / "scan.tif", RGB, iccprofile=profile)
    with pytest.raises(ScanError, match="lookup tables"):
        write_inverted(source, format="jp2")


@pytest.mark.parametrize("format_name", ["tiff", "png", "webp"])
@pytest.mark.parametrize(("jfif_dpi", "exif_dpi"), [(72, 600), (600, 72), (300, 600)])
def test_default_resolution_loses(jfif_dpi, exif_dpi, format_name, tmp_path, write_inverted):
    (exif := Image.Exif()).update({282: float(exif_dpi), 283: float(exif_dpi), 296: 2})
    Image.fromarray(RGB).save(source := tmp_path / "scan.jpg", dpi=(jfif_dpi,) * 2, exif=exif)
    with Image.open(write_inverted(source, format=format_name).path) as image:
        resolutions = [*image.info.get("dpi", ()), image.getexif()[282]]
    assert {round(float(value)) for value in resolutions} == {600}


@pytest.mark.parametrize("format_name", ["tiff", "png", "jp2", "webp"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_comment_is_converted_to_utf8(encoding, format_name, tmp_path, write_inverted):
    (exif := Image.Exif())[270] = "an existing description"
    Image.fromarray(RGB).save(
        source := tmp_path / "a.jpg", comment="Müller".encode(encoding), exif=exif
    )
    data = write_inverted(source, format=format_name).path.read_bytes()
    assert "Müller".encode() in data and b"an existing description" in data


def test_png_text_and_imagemagick_xmp_are_converted(tmp_path, write_inverted):
    packet = b"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
        xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="Grandma"/></rdf:RDF>"""
    info = PngInfo()
    info.add_text("Raw profile type xmp", f"\nxmp\n{len(packet):8d}\n{packet.hex()}\n", zip=True)
    info.add_text("Author", "Müller")
    info.add_text("Shelf", "B 12")
    Image.fromarray(RGB).save(source := tmp_path / "scan.png", pnginfo=info)
    with Image.open(write_inverted(source, format="tiff").path) as image:
        assert b'dc:source="Grandma"' in image.info["xmp"] and image.tag_v2[270] == "Shelf: B 12"
        assert "<dc:creator><rdf:Seq><rdf:li>Müller<" in image.info["xmp"].decode()


@pytest.mark.parametrize("format_name", ["tiff", "jpeg"])
@pytest.mark.parametrize("is_absolute", [True, False])
@pytest.mark.parametrize("offset", [1000, 200_000, 5_000_000])
def test_maker_note_offsets_stay_valid(offset, is_absolute, format_name, tmp_path, write_inverted):
    owner = b"Jane Archivist\0\0"
    note = struct.pack("<HHHIII", 1, 9, 2, 16, 18 + offset * is_absolute, 0) + owner
    exif = Ifd("<", {Tag.MAKER_NOTE: Field(7, len(note), note)}, value_offsets={37500: offset})
    ifd = Ifd("<", children={Tag.EXIF: [exif]})
    with (source := tmp_path / "scan.tif").open("wb") as file:
        writer = IfdWriter(file, [ifd], is_bigtiff=False, max_maker_note_offset=10**7)
        tags = {256: 8, 257: 8, 258: 8, 262: 1, 273: writer.append_data(bytes(64)), 279: 64}
        for tag, value in tags.items():
            ifd.set_tag(tag, 4, [value])
        writer.finish()

    path = write_inverted(source, format=format_name).path
    with Image.open(path) as image:
        note = image.getexif().get_ifd(34665)[37500]
        block = path.read_bytes() if format_name == "tiff" else image.info["exif"][6:]
    (value_offset,) = struct.unpack_from("<I", note, 10)
    assert (block if is_absolute else note)[value_offset : value_offset + 16] == owner


@pytest.mark.parametrize("suffix", ["tif", "jpg", "png", "webp"])
@pytest.mark.parametrize(("stored", "expected"), [(6, 6), (9, 1)])
def test_orientation_is_exposed(stored, expected, suffix, tmp_path):
    (exif := Image.Exif())[274] = stored
    Image.fromarray(RGB).save(source := tmp_path / f"scan.{suffix}", exif=exif)
    with open_scan(source) as scan:
        assert (scan.main_page.orientation, scan.main_page.shape) == (expected, RGB.shape)
