"""JPEG 2000 files: written losslessly by default, with their boxes carried over."""

import math
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif, icc, photoshop
from restorer.formats.base import ConvertedMetadata, Metadata, Page, Scan
from restorer.formats.jpeg2000_codestream import (
    SIGNATURE,
    CodingLayout,
    encode_codestream,
    read_codestream,
)
from restorer.formats.limits import check_unbounded_codec
from restorer.formats.pixel_conversion import premultiply_alpha, unpremultiply_alpha
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition, WriteContext
from restorer.formats.xmp import decode_text
from restorer.utils.system import get_cpu_count

Box = tuple[bytes, bytes]
_XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_IPTC = bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
_PHOTOSHOP = bytes.fromhex("2c4c0100850440b9a03e562148d6dfeb")
_C2PA = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_EXIF = b"JpgTiffExif->JP2"
_ADOBE_EXIF = bytes.fromhex("0537cdab9d0c4431a72afa561f2a113e")
_LEADING_BOXES = [(b"jP  ", b"\r\n\x87\n"), (b"ftyp", b"jp2 \0\0\0\0jp2 ")]
_SRGB, _GRAY, _SYCC = (b"\1\0\0" + code.to_bytes(4) for code in (16, 17, 18))
_UNSUPPORTED_COLOR_SPACES = {11: "CMYK", 12: "CMYK", 13: "CMYK", 14: "Lab"}
_STRAIGHT_ALPHA, _PREMULTIPLIED_ALPHA, _UNSPECIFIED = 1, 2, 0xFFFF  # cdef's channel types


def read_boxes(data: bytes) -> Iterator[Box]:
    offset = 0
    while offset + 8 <= len(data):
        length, start = int.from_bytes(data[offset : offset + 4]), offset + 8
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        end = offset + length if length else len(data)
        if not start <= end <= len(data):
            raise ScanError(f"truncated JPEG 2000: box ends at byte {end}, size is {len(data)}")
        yield data[offset + 4 : offset + 8], data[start:end]
        offset = end


def _join_boxes(boxes: list[Box]) -> bytes:
    return b"".join((len(payload) + 8).to_bytes(4) + name + payload for name, payload in boxes)


def _parse_resolution(payload: bytes) -> exif.Resolution | None:
    if len(payload) != 10 or not all(ratios := struct.unpack_from(">4H", payload)):
        return None
    y_exponent, x_exponent = struct.unpack_from("2b", payload, 8)
    x_dpi = exif.convert_to_dpi(ratios[2] / ratios[3] * 10.0**x_exponent)
    y_dpi = exif.convert_to_dpi(ratios[0] / ratios[1] * 10.0**y_exponent)
    return exif.select_resolution([(x_dpi, y_dpi)])


def _pack_resolution(x_dpi: float, y_dpi: float) -> bytes:
    """Pixels per inch, divided by 254 and times 10,000, are pixels per meter."""
    x_shift, y_shift = (math.floor(math.log10(65535 / dpi)) for dpi in (x_dpi, y_dpi))
    x_numerator, y_numerator = round(x_dpi * 10**x_shift), round(y_dpi * 10**y_shift)
    return struct.pack(">4H2b", y_numerator, 254, x_numerator, 254, 4 - y_shift, 4 - x_shift)


def _scale_resolutions(payload: bytes, scale: float) -> bytes:
    resolutions = [(name, _parse_resolution(data)) for name, data in read_boxes(payload)]
    return _join_boxes(
        [(name, _pack_resolution(*np.multiply(dpi, scale))) for name, dpi in resolutions if dpi]
    )


def _build_channel_boxes(page: Page, alpha_type: int) -> list[Box]:
    count = page.color_channel_count
    entries = [struct.pack(">3H", index, 0, index + 1) for index in range(count)]
    role = (alpha_type, 0) if page.has_alpha else (_UNSPECIFIED, _UNSPECIFIED)
    entries.append(struct.pack(">3H", count, *role))
    return [(b"cdef", len(entries).to_bytes(2) + b"".join(entries))] * (page.channel_count > count)


def _encode_pixels(
    rendition: Rendition, layout: CodingLayout, is_premultiplied: bool = False
) -> list[bytes | memoryview]:
    page, pixels, context = rendition.page, rendition.assemble_pixels(), rendition.context
    pixels = premultiply_alpha(pixels, page) if is_premultiplied else pixels
    bit_depth = (page.max_value or 0).bit_length()
    parts, actual = encode_codestream(pixels, bit_depth, layout, context.options.quality)
    for name in ("tile_size", "progression_order"):
        if getattr(actual, name) != getattr(layout, name):
            context.add_note(
                f"the {name.replace('_', ' ')} {getattr(layout, name)} cannot be encoded at "
                f"{page.channel_count} x {bit_depth} bits, and became {getattr(actual, name)}"
            )
    return parts


def _write_jp2(
    file: BinaryIO, page: Page, header: list[Box], boxes: list[Box], parts: list[bytes | memoryview]
) -> None:
    """`boxes` begins with the boxes that precede the header: signature, type and requirements."""
    depth = (page.max_value or 0).bit_length() - 1
    has_rights = any(name == b"jp2i" for name, _ in boxes)
    fields = (page.height, page.width, page.channel_count, depth, 7, 0, has_rights)
    header_box = (b"jp2h", _join_boxes([(b"ihdr", struct.pack(">IIHBBBB", *fields)), *header]))
    position = 2 + (len(boxes) > 2 and boxes[2][0] == b"rreq")
    file.write(_join_boxes([*boxes[:position], header_box, *boxes[position:]]))
    length = sum(map(len, parts)) + 8
    file.writelines([(length if length < 2**32 else 0).to_bytes(4), b"jp2c", *parts])


class Jpeg2000Scan(Scan):
    format, display_name = "jp2", "JPEG 2000"

    def __init__(self, path: Path) -> None:
        self._data = path.read_bytes()
        self._is_bare = self._data.startswith(SIGNATURE)
        boxes = [(b"jp2c", self._data)] if self._is_bare else list(read_boxes(self._data))
        streams = [payload for name, payload in boxes if name == b"jp2c"]
        if len(streams) != 1:
            raise ScanError(f"JPEG 2000 with {len(streams)} codestreams is not supported")
        self._boxes = [box for box in boxes if box[0] not in (b"jp2h", b"jp2c")]
        self._header = list(read_boxes(dict(boxes).get(b"jp2h", b"")))
        header = dict(reversed(self._header))
        size, depths, self._layout = read_codestream(streams[0])
        if len(palette := header.get(b"pclr", b"")) > 3:  # the decoder expands it
            depths = palette[3 : 3 + palette[2]]
        color_space = header.get(b"colr", b"")
        enumerated_space = int.from_bytes(color_space[3:7]) if color_space[:1] == b"\1" else 0
        if name := _UNSUPPORTED_COLOR_SPACES.get(enumerated_space):
            raise ScanError(f"{name} images are not supported: convert them to gray or RGB first")
        if len(set(depths)) != 1 or depths[0] > 15 or len(depths) > 4:
            raise ScanError("only JPEG 2000 of one unsigned depth up to 16 bits is supported")
        shape = (*size, len(depths))
        check_unbounded_codec("JPEG 2000", shape, len(streams[0]))
        channel_types = set(header.get(b"cdef", b"")[5::6])  # the low byte of each
        has_alpha = bool(channel_types & {_STRAIGHT_ALPHA, _PREMULTIPLIED_ALPHA})
        page = Page.from_decoder(shape, 2 ** (depths[0] + 1) - 1, lambda: self._samples, has_alpha)
        self._is_premultiplied = page.has_alpha and _PREMULTIPLIED_ALPHA in channel_types
        self._exif = next(iter(self._get_payloads(_EXIF) + self._get_payloads(_ADOBE_EXIF)), None)
        page.orientation = exif.read_orientation(self._exif)
        self.pages = [page]

    @cached_property
    def _samples(self) -> ImageArray:
        with translate_decoder_errors("JPEG 2000 pixel data"):
            pixels = imagecodecs.jpeg2k_decode(self._data, planar=False, numthreads=get_cpu_count())
        is_premultiplied = self._is_premultiplied and pixels.shape == self.pages[0].shape
        return unpremultiply_alpha(pixels, self.pages[0]) if is_premultiplied else pixels

    def _get_payloads(self, uuid: bytes) -> list[bytes]:
        return [data[16:] for name, data in self._boxes if name == b"uuid" and data[:16] == uuid]

    def read_metadata(self) -> Metadata:
        colors = [payload for name, payload in self._header if name == b"colr"]
        resolutions = dict(read_boxes(dict(self._header).get(b"res ", b"")))
        candidates = [_parse_resolution(resolutions.get(name, b"")) for name in (b"resc", b"resd")]
        tags, blocks = exif.parse_exif(self._exif), b"".join(self._get_payloads(_PHOTOSHOP))
        texts = [comment[2:] for comment in self._layout.comments if comment[:2] == b"\0\1"]
        return Metadata(
            icc=next((payload[3:] for payload in colors if payload[:1] in b"\2\3"), None),
            dpi=exif.select_resolution([*candidates, exif.get_resolution(tags)]),
            exif=tags,
            xmp_packets=self._get_payloads(_XMP),
            photoshop=photoshop.add_iptc(blocks or None, b"".join(self._get_payloads(_IPTC))),
            comments=[decode_text(text) for text in texts],
        )

    def _update_boxes(self, rendition: Rendition) -> Iterator[Box]:
        for name, payload in self._boxes:
            uuid = payload[:16] if name == b"uuid" else b""
            if uuid == _C2PA or (name == b"jumb" and b"c2pa" in payload[:100]):
                rendition.context.note_removed_c2pa()
            elif uuid == _GEOTIFF and rendition.is_resized:
                rendition.context.note_removed_georeferencing()
            elif uuid in (_EXIF, _ADOBE_EXIF):
                yield name, uuid + exif.update_exif_block(payload[16:], rendition)
            elif uuid == _PHOTOSHOP:
                yield name, uuid + photoshop.update_resources(payload[16:], rendition)
            elif uuid != _XMP and name not in (b"cidx", b"fidx", b"iptr"):  # indexes of the bytes
                yield name, payload
        yield b"uuid", _XMP + build_xmp(self._get_payloads(_XMP), rendition).serialize()

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        parts = _encode_pixels(rendition, self._layout, self._is_premultiplied)
        if self._is_bare:
            file.writelines(parts)
            return
        header = []
        for name, payload in self._header:
            if name == b"colr" and payload[:1] + payload[3:] == _SYCC[:1] + _SYCC[3:]:
                payload = _SRGB  # the decoder has converted it
            elif name == b"res " and rendition.is_resized:
                payload = _scale_resolutions(payload, rendition.scale)
            if payload and name not in (b"ihdr", b"bpcc", b"pclr", b"cmap", b"cdef"):
                header.append((name, payload))
        alpha_type = _PREMULTIPLIED_ALPHA if self._is_premultiplied else _STRAIGHT_ALPHA
        header += _build_channel_boxes(rendition.page, alpha_type)
        _write_jp2(file, rendition.page, header, list(self._update_boxes(rendition)), parts)

    @classmethod
    def write(cls, file: BinaryIO, rendition: Rendition, metadata: ConvertedMetadata) -> None:
        page = rendition.page
        color_space = _GRAY if page.color_channel_count == 1 else _SRGB
        if metadata.icc:
            if not icc.is_allowed_in_jp2(metadata.icc):
                raise ScanError(
                    "JP2 allows only matrix or gray ICC profiles of a scanner or display, and "
                    "this one has lookup tables or another class: use TIFF or PNG"
                )
            color_space = b"\2\0\0" + metadata.icc
        header = [(b"colr", color_space), *_build_channel_boxes(page, _STRAIGHT_ALPHA)]
        if metadata.dpi:
            header.append((b"res ", _join_boxes([(b"resc", _pack_resolution(*metadata.dpi))])))
        payloads = {
            _EXIF: exif.encode_exif(metadata.exif) if metadata.exif else None,
            _XMP: metadata.xmp.serialize(),
            _IPTC: photoshop.extract_iptc(metadata.photoshop),
        }
        boxes = [(b"uuid", uuid + payload) for uuid, payload in payloads.items() if payload]
        parts = _encode_pixels(rendition, CodingLayout())
        _write_jp2(file, page, header, _LEADING_BOXES + boxes, parts)
