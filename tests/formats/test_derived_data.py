"""A result holds no copy of the uncleaned image, and no metadata that has become false."""

import base64
import io
import struct
import tracemalloc
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image

from restorer.formats.base import MaskReference

Y, X = np.mgrid[:192, :256]
RGB = np.dstack([20 + X // 4, 10 + Y // 3, 30 + (X + Y) // 8]).astype(np.uint8)
XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:mm="http://ns.adobe.com/xap/1.0/mm/" '
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" '
    'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:img="http://ns.adobe.com/xap/1.0/g/img/" {}>'
    "{}</rdf:Description></rdf:RDF></x:xmpmeta>"
)


def encode_image(pixels, format_name, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format_name, **options)
    return buffer.getvalue()


def assert_shows_result(pixels):
    height, width = pixels.shape[:2]
    expected = Image.fromarray(~RGB).resize((width, height), Image.Resampling.BOX)
    assert np.abs(pixels.astype(int) - expected).mean() < 3


def assert_jpeg_shows_result(data):
    with Image.open(io.BytesIO(data)) as image:
        assert image.size == (64, 48)
        assert_shows_result(np.asarray(image))


def read_xmp(path):
    with Image.open(path) as image:
        return ElementTree.fromstring(image.info["xmp"])


def get_texts(root, path):
    return [element.text for element in root.findall(".//{*}" + path.replace("/", "/{*}"))]


THUMBNAIL = encode_image(RGB[::4, ::4], "JPEG")


@pytest.mark.parametrize("max_side", [None, 128])
@pytest.mark.parametrize("uses_subifds", [False, True])
def test_pyramid_is_rebuilt(uses_subifds, max_side, tmp_path, write_inverted):
    with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
        writer.write(RGB, tile=(32, 32), subifds=3 * uses_subifds, metadata=None)
        for step, codec in [(2, "jpeg"), (4, "zlib"), (8, None)]:
            level = RGB[::step, ::step]
            writer.write(level, tile=(16, 16), subfiletype=1, compression=codec, metadata=None)
    with tifffile.TiffFile(write_inverted(source, max_side=max_side).path) as tiff:
        pages = [*tiff.pages, *(tiff.pages[0].pages or [])]
        assert [page.imagewidth for page in pages] == [(max_side or 256) >> n for n in range(4)]
        for page in pages:
            assert page.is_tiled
            assert_shows_result(page.asarray())


def test_pyramid_is_rebuilt_in_bounded_memory(tmp_path, write_inverted):
    peaks = []
    for height in (3000, 9000):
        with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
            for step in (1, 2):
                pixels = np.zeros((height // step, 1024 // step), np.uint16)
                writer.write(pixels, subfiletype=step - 1, metadata=None)
        tracemalloc.start()
        try:
            write_inverted(source)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1_000_000  # the level alone grows by 3 MB


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_each_thumbnail_is_rebuilt_from_its_own_page(thumbnail_first, tmp_path, write_inverted):
    with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
        for pixels in (RGB, ~RGB):
            pair = [(pixels.astype(np.uint16) * 257, 0), (pixels[::4, ::4], 1)]
            for page, flag in reversed(pair) if thumbnail_first else pair:
                writer.write(page, subfiletype=flag, metadata=None)
    with tifffile.TiffFile(write_inverted(source).path) as tiff:
        first, second = (page.asarray() for page in tiff.pages if page.is_reduced)
    assert_shows_result(first)
    assert_shows_result(~second)


def test_label_image_is_not_replaced(tmp_path, write_inverted):
    label = np.resize(RGB, (40, 400, 3))
    with tifffile.TiffWriter(source := tmp_path / "scan.tif") as writer:
        writer.write(RGB)
        writer.write(label, subfiletype=1)
    assert np.array_equal(tifffile.imread(write_inverted(source).path, key=1), label)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_thumbnail_is_rebuilt(suffix, tmp_path, write_inverted):
    block = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 6, 26)
    block += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(THUMBNAIL), 0) + THUMBNAIL
    Image.fromarray(RGB).save(source := tmp_path / f"scan.{suffix}", exif=block)
    with Image.open(write_inverted(source).path) as image:
        block, tags = image.info["exif"].removeprefix(b"Exif\0\0"), image.getexif()
        offset, length = map(tags.get_ifd(-1).get, (513, 514))
        assert tags[274] == 6
    assert_jpeg_shows_result(block[offset : offset + length])


def test_photoshop_and_xmp_thumbnails_are_rebuilt_and_layers_removed(tmp_path, write_inverted):
    resource = struct.pack(">6I2H", 1, 64, 48, 192, 9216, len(THUMBNAIL), 24, 1) + THUMBNAIL
    blocks = struct.pack(">4sHHI", b"8BIM", 1036, 0, len(resource)) + resource
    item = f'<rdf:li img:image="{base64.b64encode(THUMBNAIL).decode()}"/>'
    packet = XMP_TEMPLATE.format("", f"<xmp:Thumbnails><rdf:Alt>{item}</rdf:Alt></xmp:Thumbnails>")
    values = {34377: blocks, 700: packet.encode(), 37724: RGB.tobytes()}
    tags = [(tag, 1, len(data), data) for tag, data in values.items()]
    tifffile.imwrite(source := tmp_path / "scan.tif", RGB, extratags=tags)

    result = write_inverted(source)

    assert "layers" in result.notes and RGB[0].tobytes() not in result.path.read_bytes()
    with Image.open(result.path) as image:
        assert_jpeg_shows_result(image.tag_v2[34377][40:])
    (text,) = read_xmp(result.path).find(".//{*}Thumbnails//{*}li").attrib.values()
    assert_jpeg_shows_result(base64.b64decode(text))


def insert_png_chunk(data, chunk_type, payload):
    body = chunk_type + payload
    return data[:33] + len(payload).to_bytes(4) + body + zlib.crc32(body).to_bytes(4) + data[33:]


@pytest.mark.parametrize("format_name", [None, "webp"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_c2pa_manifest_is_removed(suffix, format_name, tmp_path, write_inverted):
    manifest, source = b"\0\0\0\x26jumb\0\0\0\x1ejumdc2pa", tmp_path / f"scan.{suffix}"
    if suffix == "jpg":
        extra = struct.pack(">HH2sHI", 0xFFEB, len(manifest) + 10, b"JP", 1, 1) + manifest
        Image.fromarray(RGB).save(source, extra=extra)
    elif suffix == "png":
        source.write_bytes(insert_png_chunk(encode_image(RGB, "PNG"), b"caBX", manifest))
    else:
        tifffile.imwrite(source, RGB, extratags=[(52545, 7, len(manifest), manifest)])
    result = write_inverted(source, format=format_name)
    assert manifest not in result.path.read_bytes() and "C2PA" in result.notes


@pytest.mark.parametrize(("chunk_type", "is_copied"), [(b"prVT", 0), (b"tIME", 0), (b"prVt", 1)])
def test_png_chunk_is_copied_only_if_safe(chunk_type, is_copied, tmp_path, write_inverted):
    data = insert_png_chunk(encode_image(RGB, "PNG"), chunk_type, b"\7\xd1\1\1\1\1\1")
    (source := tmp_path / "scan.png").write_bytes(data)
    assert write_inverted(source).path.read_bytes().count(chunk_type + b"\7") == is_copied


@pytest.mark.parametrize(
    ("format_name", "compression"), [("tiff", ["5"]), ("png", []), ("jpeg", []), ("webp", [])]
)
def test_xmp_identifies_the_result_and_its_origin(
    format_name, compression, tmp_path, write_inverted
):
    attributes = 'mm:InstanceID="xmp.iid:1" mm:DocumentID="xmp.did:1" tiff:Compression="1"'
    packet = XMP_TEMPLATE.format(attributes, "<dc:format>image/tiff</dc:format>").encode()
    tifffile.imwrite(
        source := tmp_path / "scan.tif", RGB, extratags=[(700, 1, len(packet), packet)]
    )
    options = {"format": format_name, "compression": "lzw"}
    masks = (MaskReference("repair", "a&b.png", "cd" * 32),)

    path, repeated, unmasked = (
        write_inverted(source, masks=each, **options).path for each in (masks, masks, ())
    )

    root = read_xmp(path)
    assert path.read_bytes() == repeated.read_bytes()
    assert len(get_texts(root, "InstanceID")) == 1 and b'InstanceID="' not in path.read_bytes()
    assert get_texts(root, "InstanceID") != get_texts(read_xmp(unmasked), "InstanceID")
    assert get_texts(root, "DerivedFrom/*") == ["xmp.iid:1", "xmp.did:1"]
    assert get_texts(root, "SourceSHA256") == ["ab" * 32]
    assert get_texts(root, "Masks/Seq/li/*") == ["repair", "a&b.png", "cd" * 32]
    assert get_texts(root, "format") == [f"image/{format_name}"]
    assert get_texts(root, "Compression") == compression


@pytest.mark.parametrize(
    ("encoding", "text", "expected"),
    [
        ("latin-1", "Köln", "Köln"),
        ("utf-16", "Köln", "Köln"),
        ("utf-8", "Smith & Sons\x01", "Smith & Sons"),
        ("utf-8", "<unclosed>", None),
    ],
)
def test_malformed_xmp_becomes_well_formed(encoding, text, expected, tmp_path, write_inverted):
    packet = XMP_TEMPLATE.format("", f"<dc:source>{text}</dc:source>").encode(encoding) + b"\0\0"
    tifffile.imwrite(
        source := tmp_path / "scan.tif", RGB, extratags=[(700, 1, len(packet), packet)]
    )
    result = write_inverted(source)
    if expected:
        assert get_texts(read_xmp(result.path), "source") == [expected]
    else:
        assert text in get_texts(read_xmp(result.path), "MalformedXMP/Seq/li")[0]
        assert "malformed" in result.notes


def test_extended_xmp_moves_only_the_large_property(tmp_path, write_inverted):
    properties = f"<dc:rights>Museum</dc:rights><dc:source>{'x' * 150_000}</dc:source>"
    packet = XMP_TEMPLATE.format("", properties).encode()
    tifffile.imwrite(
        source := tmp_path / "scan.tif", RGB, extratags=[(700, 1, len(packet), packet)]
    )
    jpeg_path = write_inverted(write_inverted(source, format="jpeg").path).path
    assert get_texts(read_xmp(jpeg_path), "rights") == ["Museum"]
    root = read_xmp(write_inverted(jpeg_path, format="tiff").path)
    assert get_texts(root, "source") == ["x" * 150_000] and not get_texts(root, "HasExtendedXMP")
    assert len(get_texts(root, "History/Seq/li")) == 3
