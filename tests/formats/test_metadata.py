"""Metadata is written and checked by exiftool, which shares no code with restorer."""

import io
import json
import shutil
import struct
import subprocess
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
from helpers import add_noise, load_test_image, quantize_image, read_pixels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from restorer.formats.ifd import Field, Ifd, IfdWriter, Tag, read_ifds
from restorer.formats.xmp import XmpPacket

requires_tools = pytest.mark.skipif(
    not (shutil.which("exiftool") and shutil.which("tiffinfo")),
    reason="needs exiftool and tiffinfo",
)
TAGS = {
    "EXIF:Make": "EPSON",
    "EXIF:Software": "SilverFast",
    "EXIF:Orientation": 6,
    "EXIF:DateTimeOriginal": "1931:05:17 12:00:00",
    "EXIF:GPSLatitude": 48.5,
    "EXIF:XResolution": 2400,
    "EXIF:YResolution": 1200,
    "XMP:Identifier": "Glasplatte Köln 17",
    "IPTC:Caption-Abstract": "Harbour at dawn.",
}
SUFFIXES = ["tif", "png", "jpg", "jp2", "webp"]


def read_tags(path):
    return json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-G", "-a", path]))[0]


@pytest.fixture(scope="module", params=SUFFIXES)
def tagged_path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagged") / f"in.{request.param}"
    pixels = quantize_image(np.dstack([add_noise(load_test_image()[:90, :120])] * 3), np.uint8)
    icc = bytes(imagecodecs.cms_profile("adobergb"))
    Image.fromarray(pixels).save(path, icc_profile=icc, dpi=(2400, 1200))
    history_arguments = ["-XMP:HistoryAction=created", "-XMP:HistorySoftwareAgent=Scanner"]
    values = [f"-{tag}={value}" for tag, value in TAGS.items()]
    subprocess.run(
        ["exiftool", "-q", "-n", "-overwrite_original", *values, *history_arguments, path],
        check=True,
    )
    return path


@requires_tools
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_metadata_is_preserved_and_history_is_extended(tagged_path, suffix, standard, tmp_path):
    standard.clean_file(tagged_path, target := tmp_path / f"out.{suffix}")
    source_tags, result_tags = read_tags(tagged_path), read_tags(target)
    for tag in [*TAGS, "ICC_Profile:ProfileDescription"]:
        if not (suffix == "webp" and tag.startswith("IPTC")):  # WebP has no place for it
            assert result_tags.get(tag) == source_tags.get(tag), tag
    assert source_tags["EXIF:Make"] == "EPSON" and "ExifTool:Warning" not in result_tags
    assert result_tags["XMP:HistorySoftwareAgent"][0] == "Scanner"
    assert result_tags["XMP:HistorySoftwareAgent"][1].startswith("restorer")
    assert "model standard" in result_tags["XMP:HistoryParameters"]
    with Image.open(target) as image:
        assert sorted(image.size) == [90, 120] and image.getextrema()
    if suffix == "tif":
        process = subprocess.run(["tiffinfo", "-D", target], capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")


@requires_tools
def test_extended_xmp_round_trips(standard, tmp_path):
    Image.fromarray(np.zeros((9, 9), np.uint8)).save(tmp_path / "a.tif")
    subprocess.run(
        ["exiftool", "-q", f"-XMP:Description={'long ' * 20000}.", tmp_path / "a.tif"], check=True
    )
    standard.clean_file(tmp_path / "a.tif", tmp_path / "b.jpg")
    standard.clean_file(tmp_path / "b.jpg", tmp_path / "c.png")
    assert [len(read_tags(tmp_path / name)["XMP:Description"]) for name in ("b.jpg", "c.png")] == [
        100001
    ] * 2
    assert read_pixels(tmp_path / "c.png").shape == (9, 9, 1)


fields = st.dictionaries(
    st.integers(1000, 30000),
    st.tuples(
        st.sampled_from([(1, 1), (2, 1), (3, 2), (4, 4), (5, 8), (7, 1), (10, 8), (12, 8)]),
        st.binary(max_size=64),
    ).map(
        lambda sample: Field(
            sample[0][0], count := len(sample[1]) // sample[0][1], sample[1][: count * sample[0][1]]
        )
    ),
    max_size=8,
)


@given(
    st.lists(st.tuples(fields, fields, fields), min_size=1, max_size=3),
    st.sampled_from("<>"),
    st.booleans(),
)
def test_ifd_tree_round_trips(pages, order, is_bigtiff):
    def build_ifd_tree(main_fields, exif, inner):
        return Ifd(
            order,
            main_fields,
            {Tag.EXIF: [Ifd(order, exif, {Tag.INTEROPERABILITY: [Ifd(order, inner)]})]},
        )

    file = io.BytesIO()
    IfdWriter(file, [build_ifd_tree(*page) for page in pages], is_bigtiff).finish()
    assert [
        tuple(member.fields for member in page.iter_tree()) for page in read_ifds(file)
    ] == pages


def test_maker_note_keeps_its_offset():
    note = Field(7, 12, struct.pack("<3I", 5004, 5008, 42))
    exif = Ifd("<", {Tag.MAKER_NOTE: note}, value_offsets={Tag.MAKER_NOTE: 5000})
    file = io.BytesIO()
    writer = IfdWriter(file, [Ifd("<", children={Tag.EXIF: [exif]})], is_bigtiff=False)
    writer.append_data(bytes(9000))
    writer.finish()
    assert read_ifds(file)[0].children[Tag.EXIF][0].value_offsets[Tag.MAKER_NOTE] == 5000
    assert file.getvalue()[5000:5012] == note.data


@given(
    st.lists(
        st.text(st.characters(categories=["L", "P", "S", "N"]), min_size=1), min_size=1, max_size=4
    )
)
def test_history_is_well_formed_for_any_text(notes):
    packet = None
    for note in notes:
        document = XmpPacket(packet)
        document.append_item("xmpMM:History", {"stEvt:parameters": note})
        packet = document.serialize()
    (history,) = ElementTree.fromstring(packet).findall(".//{*}History")
    assert [entry.text for entry in history.findall(".//{*}parameters")] == notes
