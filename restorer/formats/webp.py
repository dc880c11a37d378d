"""WebP files. The RIFF container is parsed here, and libwebp codes the pixels."""

import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
from PIL import Image

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif
from restorer.formats.base import ConvertedMetadata, Metadata, Page, Scan
from restorer.formats.limits import check_unbounded_codec
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition, WriteContext

_LOSSLESS_OPTIONS: dict[str, Any] = {"lossless": True, "exact": True, "method": 1, "quality": 20}
_ANIMATION_FLAG = 0x02


def read_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and payload of each chunk of a RIFF file."""
    offset, riff_end = 12, 8 + int.from_bytes(data[4:8], "little")
    while offset + 8 <= riff_end:
        end = offset + 8 + int.from_bytes(data[offset + 4 : offset + 8], "little")
        if end > len(data):
            raise ScanError(f"truncated WebP: chunk ends at byte {end}, file size is {len(data)}")
        yield data[offset : offset + 4], data[offset + 8 : end]
        offset = end + end % 2


def _read_shape(chunks: dict[bytes, bytes]) -> tuple[int, int, int]:
    """Return the (height, width, channels) that the bitstream's header declares."""
    if len(lossless := chunks.get(b"VP8L", b"")) >= 5:
        bits = int.from_bytes(lossless[1:5], "little")
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1, 3 + (bits >> 28 & 1)
    if len(lossy := chunks.get(b"VP8 ", b"")) >= 10:
        width, height = struct.unpack_from("<HH", lossy, 6)
        return height & 0x3FFF, width & 0x3FFF, 3 + (b"ALPH" in chunks)
    raise ScanError("corrupt WebP: no VP8 or VP8L chunk")


def _encode(file: BinaryIO, rendition: Rendition, **blocks: bytes | None) -> None:
    quality = rendition.context.options.quality
    options = {"quality": quality} if quality else _LOSSLESS_OPTIONS
    Image.fromarray(rendition.assemble_pixels()).save(file, "WEBP", **blocks, **options)


class WebpScan(Scan):
    format, display_name = "webp", "WebP"
    bit_depths, max_dimension = (8,), 16383

    def __init__(self, path: Path) -> None:
        self._data = path.read_bytes()
        chunks = dict(read_chunks(self._data))
        extended_header = chunks.get(b"VP8X", b"")
        if int.from_bytes(extended_header[:1]) & _ANIMATION_FLAG:
            raise ScanError("animated WebP is not supported")
        shape = _read_shape(chunks)
        canvas = [int.from_bytes(extended_header[i : i + 3], "little") + 1 for i in (7, 4)]
        if extended_header and canvas != list(shape[:2]):
            raise ScanError(
                f"corrupt WebP: canvas shape is {tuple(canvas)}, image shape is {shape[:2]}"
            )
        check_unbounded_codec("WebP", shape, len(self._data))
        self._icc, self._exif = chunks.get(b"ICCP"), chunks.get(b"EXIF", b"")
        self._xmp_packets = [chunks[b"XMP "]] if b"XMP " in chunks else []
        self._has_c2pa = b"C2PA" in chunks
        self.pages = [Page.from_decoder(shape, 255, lambda: self._samples)]
        self.pages[0].orientation = exif.read_orientation(self._exif)

    @cached_property
    def _samples(self) -> ImageArray:
        with translate_decoder_errors("WebP pixel data"):
            return imagecodecs.webp_decode(self._data, hasalpha=self.pages[0].has_alpha)

    def read_metadata(self) -> Metadata:
        tags = exif.parse_exif(self._exif)
        dpi = exif.get_resolution(tags)
        return Metadata(icc=self._icc, dpi=dpi, exif=tags, xmp_packets=self._xmp_packets)

    def note_conversion_losses(self, context: WriteContext) -> None:
        if self._has_c2pa:
            context.note_removed_c2pa()

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        self.note_conversion_losses(context)
        block = exif.update_exif_block(self._exif, rendition)
        packet = build_xmp(self._xmp_packets, rendition).serialize()
        _encode(file, rendition, icc_profile=self._icc, exif=block, xmp=packet)

    @classmethod
    def write(cls, file: BinaryIO, rendition: Rendition, metadata: ConvertedMetadata) -> None:
        block = exif.encode_exif(metadata.exif) if metadata.exif else b""
        _encode(file, rendition, icc_profile=metadata.icc, exif=block, xmp=metadata.xmp.serialize())
