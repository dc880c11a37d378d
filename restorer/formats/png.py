"""PNG files: decoded whole, written in bands, with their chunks carried over."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif, png_metadata
from restorer.formats.base import Bands, ConvertedMetadata, Metadata, Page, Scan
from restorer.formats.limits import MAX_DEFLATE_RATIO, check_compression_ratio
from restorer.formats.palette import Palette
from restorer.formats.png_metadata import Chunk
from restorer.formats.rendition import Rendition, WriteContext

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_PALETTE = 3
_CHANNEL_COUNTS = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count


def read_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    view, offset, chunk_type = memoryview(data), len(_SIGNATURE), b""
    while chunk_type != b"IEND":
        end = offset + 8 + int.from_bytes(view[offset : offset + 4])
        if end + 4 > len(data):
            raise ScanError(
                f"truncated PNG: chunk ends at byte {end + 4}, file size is {len(data)}"
            )
        if zlib.crc32(view[offset + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ScanError(f"corrupt PNG: CRC mismatch in the chunk at byte {offset}")
        chunk_type = bytes(view[offset + 4 : offset + 8])
        yield chunk_type, view[offset + 8 : end]
        offset = end + 4


def _encode_chunk(chunk_type: bytes, payload: bytes | memoryview) -> list[bytes | memoryview]:
    crc = zlib.crc32(payload, zlib.crc32(chunk_type))
    return [len(payload).to_bytes(4) + chunk_type, payload, crc.to_bytes(4)]


class PngWriter:
    def __init__(
        self,
        file: BinaryIO,
        size: tuple[int, int],
        bit_depth: int,
        color_type: int,
        chunks: Iterable[Chunk],
    ) -> None:
        self._file, self._bit_depth = file, bit_depth
        self._previous_row: ImageArray | None = None
        # Residual grain has few repeats, so a search for long matches gains nothing.
        self._stream = zlib.compressobj(1, strategy=zlib.Z_RLE)
        file.write(_SIGNATURE)
        for chunk in [
            (b"IHDR", _HEADER.pack(size[1], size[0], bit_depth, color_type, 0, 0, 0)),
            *chunks,
        ]:
            file.writelines(_encode_chunk(*chunk))

    def add(self, band: ImageArray) -> None:
        if self._bit_depth < 8:
            packed = imagecodecs.packints_encode(
                band.astype(np.uint8), self._bit_depth, runlen=band.shape[1]
            )
        else:
            packed = band.astype(f">u{self._bit_depth // 8}").tobytes()
        rows = np.frombuffer(packed, np.uint8).reshape(len(band), -1)
        lines = np.empty((len(rows), rows.shape[1] + 1), np.uint8)
        lines[:, 0] = 2  # the Up filter
        lines[0, 1:] = rows[0] if self._previous_row is None else rows[0] - self._previous_row
        np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
        self._previous_row = rows[-1]
        if data := self._stream.compress(lines.data):
            self._file.writelines(_encode_chunk(b"IDAT", data))

    def finish(self, bands: Bands = ()) -> None:
        for band in bands:
            self.add(band)
        self._file.writelines(
            _encode_chunk(b"IDAT", self._stream.flush()) + _encode_chunk(b"IEND", b"")
        )


class PngScan(Scan):
    format, display_name = "png", "PNG"

    def __init__(self, path: Path) -> None:
        self._data = path.read_bytes()
        chunks = list(read_chunks(self._data))
        self._chunks = [
            (chunk_type, bytes(payload))
            for chunk_type, payload in chunks
            if chunk_type not in (b"IHDR", b"IDAT", b"IEND")
        ]
        self._payloads = dict(reversed(self._chunks))
        if chunks[0][0] != b"IHDR" or len(chunks[0][1]) != _HEADER.size:
            raise ScanError("corrupt PNG: the first chunk is not a 13-byte IHDR")
        self._header = _HEADER.unpack(chunks[0][1])
        width, height, self._bit_depth, self._color_type, *_ = self._header
        bit_depths = {0: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}.get(self._color_type, (8, 16))
        if self._color_type not in _CHANNEL_COUNTS or self._bit_depth not in bit_depths:
            raise ScanError(
                f"corrupt PNG: color type {self._color_type} with bit depth {self._bit_depth}"
            )
        if b"acTL" in self._payloads:
            raise ScanError("animated PNG is not supported")
        shape = (height, width, _CHANNEL_COUNTS[self._color_type])
        self._stored = Page.from_decoder(shape, 2**self._bit_depth - 1, lambda: self._samples)
        encoded_size = sum(len(payload) for chunk_type, payload in chunks if chunk_type == b"IDAT")
        decoded_size = height * width * shape[2] * self._bit_depth // 8
        check_compression_ratio("PNG", decoded_size, encoded_size, MAX_DEFLATE_RATIO)
        self._palette = None
        if self._color_type == _PALETTE:
            if len(entries := self._payloads.get(b"PLTE", b"")) % 3 or len(entries) > 768:
                raise ScanError(f"corrupt PNG: PLTE chunk size is {len(entries)} bytes")
            table = np.frombuffer(entries, np.uint8).reshape(-1, 3)
            if opacity := self._payloads.get(b"tRNS"):
                table = np.c_[
                    table, np.frombuffer(opacity.ljust(256, b"\xff"), np.uint8)[: len(table)]
                ]
            self._palette = Palette(table, (height, width), self._stored.read)
        elif len(key := self._payloads.get(b"tRNS", b"")) == 2 * shape[2] and shape[2] % 2:
            self._stored.color_key = struct.unpack(f">{shape[2]}H", key)
        self.pages = [self._palette.page if self._palette else self._stored]
        with suppress(ScanError):
            block = png_metadata.read_exif_block(self._chunks)
            self.pages[0].orientation = exif.read_orientation(block)

    @cached_property
    def _samples(self) -> ImageArray:
        data = self._data
        if self._color_type == _PALETTE or b"tRNS" in self._payloads:
            # The decoder would expand PLTE and tRNS, so it gets a file without them.
            color_type = 0 if self._color_type == _PALETTE else self._color_type
            parts = [
                _SIGNATURE,
                *_encode_chunk(
                    b"IHDR", _HEADER.pack(*self._header[:3], color_type, *self._header[4:])
                ),
            ]
            for chunk in read_chunks(data):
                parts += _encode_chunk(*chunk) if chunk[0] in (b"IDAT", b"IEND") else []
            data = b"".join(parts)
        with translate_decoder_errors("PNG pixel data"):
            samples = imagecodecs.png_decode(data)
        self._data = b""
        if self._bit_depth < 8:
            samples >>= 8 - self._bit_depth
        return samples

    def read_metadata(self) -> Metadata:
        return png_metadata.read_metadata(self._chunks, self.pages[0].color_channel_count == 1)

    def note_conversion_losses(self, context: WriteContext) -> None:
        if b"caBX" in self._payloads:
            context.note_removed_c2pa()

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        self.note_conversion_losses(context)
        if rendition.is_resized and self._palette and b"iCCP" in self._payloads:
            rendition.expand_to_rgb()  # the profile of a palette image is always RGB
        chunks = list(png_metadata.update_chunks(self._chunks, rendition))
        page, bands = rendition.page, rendition.iter_bands()
        bit_depth, color_type = self._bit_depth, self._color_type
        if rendition.is_resized:
            bit_depth, color_type = 8 * page.dtype.itemsize, _COLOR_TYPES[page.channel_count]
        elif self._palette:
            bands = self._palette.map_to_indices(bands)
        PngWriter(file, page.shape[:2], bit_depth, color_type, chunks).finish(bands)

    @classmethod
    def write(cls, file: BinaryIO, rendition: Rendition, metadata: ConvertedMetadata) -> None:
        page, chunks = rendition.page, png_metadata.build_chunks(metadata)
        bit_depth, color_type = 8 * page.dtype.itemsize, _COLOR_TYPES[page.channel_count]
        PngWriter(file, page.shape[:2], bit_depth, color_type, chunks).finish(
            rendition.iter_bands()
        )
