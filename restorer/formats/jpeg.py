"""JPEG files: re-encoded at quality 100 by default, with their metadata segments carried over."""

import struct
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import simplejpeg

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.formats import exif, photoshop
from restorer.formats.base import ConvertedMetadata, Metadata, Page, Scan
from restorer.formats.jpeg_decoding import (
    FRAME_MARKERS,
    Segment,
    decode_jpeg,
    normalize_scans,
    read_frame_shape,
    read_segments,
)
from restorer.formats.limits import check_compression_ratio, check_unbounded_codec
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition, WriteContext
from restorer.formats.thumbnails import rebuild_thumbnail
from restorer.formats.xmp import XmpPacket, decode_text

_APP0, _APP1, _APP2, _APP11, _APP13, _APP14, _COMMENT = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE
_JFIF, _JFIF_THUMBNAIL = b"JFIF\0", b"JFXX\0"
_ICC, _PHOTOSHOP = b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
# These describe images after the EOI marker, which a result does not have.
_APPENDED_IMAGE_PREFIXES = (b"MPF\0", b"urn:iso:std:iso:ts:21496")
_JFIF_HEADER = struct.Struct(">5sHBHHBB")
_MAX_PAYLOAD_SIZE = 65533
_PART_SIZE = 65000
_MIN_FULL_CHROMA_QUALITY = 90


def _is_metadata(segment: Segment) -> bool:
    return segment[0] >= _APP0 and segment[0] != _APP14  # APP14 declares the color transform


def _pack_header(segments: list[Segment]) -> bytes:
    if (size := max(len(payload) for _, payload in segments)) > _MAX_PAYLOAD_SIZE:
        raise ScanError(
            f"the EXIF block has {size:,} bytes, and JPEG holds {_MAX_PAYLOAD_SIZE:,}: "
            "choose another format"
        )
    packed = (
        struct.pack(">BBH", 0xFF, key, len(payload) + 2) + payload for key, payload in segments
    )
    return b"".join([b"\xff\xd8", *packed])


def _split_payload(data: bytes | None, size: int = _PART_SIZE) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)] if data else []


def _build_xmp_segments(packet: XmpPacket) -> list[Segment]:
    standard, extended, guid = packet.split(_MAX_PAYLOAD_SIZE - len(_XMP) - 2)
    return [(_APP1, _XMP + standard)] + [
        (_APP1, _EXTENDED_XMP + guid + struct.pack(">II", len(extended), index * _PART_SIZE) + part)
        for index, part in enumerate(_split_payload(extended))
    ]


def _build_photoshop_segments(blocks: bytes | None) -> list[Segment]:
    return [(_APP13, _PHOTOSHOP + part) for part in _split_payload(blocks)]


def _encode_pixels(rendition: Rendition) -> tuple[list[Segment], bytes]:
    """Return the table and frame segments, and the scan data."""
    quality = rendition.context.options.quality or 100
    color_space, sampling = "RGB", "444" if quality >= _MIN_FULL_CHROMA_QUALITY else "420"
    if rendition.page.channel_count == 1:
        color_space, sampling = "GRAY", "Gray"
    pixels = rendition.assemble_pixels()
    data = simplejpeg.encode_jpeg(pixels, quality, color_space, sampling, fastdct=False)
    segments, offset = read_segments(data)
    return [segment for segment in segments if not _is_metadata(segment)], data[offset:]


def _round_density(density: float) -> int:
    return min(max(round(density), 1), 65535)


def _update_jfif(payload: bytes, rendition: Rendition) -> bytes:
    name, version, unit, x_density, y_density, width, height = _JFIF_HEADER.unpack_from(payload)
    if unit and rendition.is_resized:
        x_density, y_density = (_round_density(n * rendition.scale) for n in (x_density, y_density))
    thumbnail = b""
    if 0 < 3 * width * height <= len(payload):
        pixels = rendition.render_thumbnail(height, width)
        (height, width, _), thumbnail = pixels.shape, pixels.tobytes()
    else:
        height = width = 0
    return _JFIF_HEADER.pack(name, version, unit, x_density, y_density, width, height) + thumbnail


class JpegScan(Scan):
    format, display_name = "jpeg", "JPEG"
    bit_depths, channel_counts, max_dimension = (8,), (1, 3), 65500

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        segments, offset = read_segments(data)
        segments, self._scans = normalize_scans(segments, data[offset:])
        self._coding_segments = [segment for segment in segments if not _is_metadata(segment)]
        self._segments = [segment for segment in segments if _is_metadata(segment)]
        height, width, channel_count = shape = read_frame_shape(segments)
        frame_marker, frame = next(each for each in segments if each[0] in FRAME_MARKERS)
        if channel_count == 4:
            raise ScanError("CMYK images are not supported: convert them to gray or RGB first")
        if frame[0] != 8 or channel_count not in self.channel_counts:
            raise ScanError(f"JPEG files of {channel_count} x {frame[0]} bits are not supported")
        if frame_marker < 0xC8:  # Huffman coding takes at least 1 bit for each 8 x 8 block
            check_compression_ratio("JPEG", height * width, len(self._scans), max_ratio=512)
        else:
            check_unbounded_codec("JPEG", shape, len(self._scans))
        self._exif = next(iter(self._get_payloads(_APP1, exif.EXIF_PREFIX)), None)
        self.pages = [Page.from_decoder(shape, 255, lambda: self._samples)]
        self.pages[0].orientation = exif.read_orientation(self._exif)

    @cached_property
    def _samples(self) -> ImageArray:
        jfif_segments = [segment for segment in self._segments if segment[0] == _APP0]
        header = _pack_header(jfif_segments + self._coding_segments)
        return decode_jpeg(header, self._scans, is_gray=self.pages[0].channel_count == 1)

    def _get_payloads(self, marker: int, prefix: bytes) -> list[bytes]:
        payloads = (payload for key, payload in self._segments if key == marker)
        return [payload.removeprefix(prefix) for payload in payloads if payload.startswith(prefix)]

    def _read_xmp_packets(self) -> list[bytes]:
        """Return the standard packets, and the extensions whose GUID they name."""
        packets, extensions = self._get_payloads(_APP1, _XMP), dict[bytes, list[bytes]]()
        for payload in sorted(set(self._get_payloads(_APP1, _EXTENDED_XMP))):  # GUID, then offset
            extensions.setdefault(payload[:32], []).append(payload[40:])
        standard = b"".join(packets)
        return packets + [b"".join(parts) for guid, parts in extensions.items() if guid in standard]

    def read_metadata(self) -> Metadata:
        tags = exif.parse_exif(self._exif)
        resolutions = [exif.get_resolution(tags)]
        for payload in self._get_payloads(_APP0, _JFIF):
            unit, x_density, y_density = struct.unpack_from(">BHH", payload.ljust(7, b"\0"), 2)
            if scale := {1: 1, 2: 2.54}.get(unit):
                resolutions.append((x_density * scale, y_density * scale))
        icc_parts = sorted(self._get_payloads(_APP2, _ICC))
        return Metadata(
            icc=b"".join(part[2:] for part in icc_parts) or None,
            dpi=exif.select_resolution(resolutions),
            exif=tags,
            xmp_packets=self._read_xmp_packets(),
            photoshop=b"".join(self._get_payloads(_APP13, _PHOTOSHOP)) or None,
            comments=[
                decode_text(text.rstrip(b"\0")) for text in self._get_payloads(_COMMENT, b"")
            ],
        )

    def note_conversion_losses(self, context: WriteContext) -> None:
        if any(b"c2pa" in payload[:100] for payload in self._get_payloads(_APP11, b"JP")):
            context.note_removed_c2pa()

    def _update_segments(self, rendition: Rendition) -> list[Segment]:
        """Return the source's metadata segments as they apply to `rendition`."""
        segments = []
        for marker, payload in self._segments:
            if marker == _APP11 and payload.startswith(b"JP"):  # boxes that depend on the bytes
                continue
            is_rebuilt = marker != _COMMENT and payload.startswith(
                (_XMP, _EXTENDED_XMP, _PHOTOSHOP)
            )
            if is_rebuilt or (marker == _APP2 and payload.startswith(_APPENDED_IMAGE_PREFIXES)):
                continue
            if rendition.is_modified:
                if marker == _APP2 and payload.startswith(b"FPXR"):  # FlashPix's preview image
                    continue
                if marker == _APP1 and payload.startswith(exif.EXIF_PREFIX):
                    payload = exif.update_exif_block(payload, rendition)
                elif marker == _APP0 and payload.startswith(_JFIF_THUMBNAIL):
                    payload = _JFIF_THUMBNAIL + b"\x10" + rebuild_thumbnail(payload[6:], rendition)
                elif payload.startswith(_JFIF) and len(payload) >= _JFIF_HEADER.size:
                    payload = _update_jfif(payload, rendition)
            segments.append((marker, payload))
        blocks = b"".join(self._get_payloads(_APP13, _PHOTOSHOP))
        segments += _build_xmp_segments(build_xmp(self._read_xmp_packets(), rendition))
        return segments + _build_photoshop_segments(photoshop.update_resources(blocks, rendition))

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        self.note_conversion_losses(context)
        if rendition.is_modified or context.options.quality:
            coding_segments, scans = _encode_pixels(rendition)
        else:  # no pixel changes, so the entropy-coded data is checked and copied
            rendition.source.read(0, 1)
            coding_segments, scans = self._coding_segments, self._scans
        file.writelines([_pack_header(self._update_segments(rendition) + coding_segments), scans])

    @classmethod
    def write(cls, file: BinaryIO, rendition: Rendition, metadata: ConvertedMetadata) -> None:
        density = map(_round_density, metadata.dpi or (1, 1))
        segments = [(_APP0, _JFIF_HEADER.pack(_JFIF, 0x102, bool(metadata.dpi), *density, 0, 0))]
        if metadata.exif:
            segments.append((_APP1, exif.EXIF_PREFIX + exif.encode_exif(metadata.exif)))
        segments += _build_xmp_segments(metadata.xmp)
        if len(icc_parts := _split_payload(metadata.icc)) > 255:
            raise ScanError("the ICC profile exceeds the 16 MB that JPEG holds: use another format")
        for number, part in enumerate(icc_parts, 1):
            segments.append((_APP2, _ICC + bytes([number, len(icc_parts)]) + part))
        segments += _build_photoshop_segments(metadata.photoshop)
        for comment in metadata.comments:  # a character takes up to 4 bytes
            starts = range(0, len(comment), _PART_SIZE // 4)
            segments += [(_COMMENT, comment[n : n + _PART_SIZE // 4].encode()) for n in starts]
        coding_segments, scans = _encode_pixels(rendition)
        file.writelines([_pack_header(segments + coding_segments), scans])
