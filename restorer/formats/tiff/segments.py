"""The strips and tiles of one TIFF page: reading any rows from them, and writing new ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, repeat
from typing import Any

import imagecodecs
import numpy as np
from tifffile import PHOTOMETRIC, TIFF, TiffPage

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats.jpeg_decoding import read_frame_shape, read_segments
from restorer.formats.limits import (
    MAX_DEFLATE_RATIO,
    check_compression_ratio,
    check_unbounded_codec,
)
from restorer.utils.system import get_codec_thread_pool

NONE, JPEG, DEFLATE = 1, 7, 8
COMPRESSION_CODES = {"none": NONE, "lzw": 5, "deflate": DEFLATE, "packbits": 32773, "zstd": 50000}
PREDICTOR_COMPRESSIONS = {5, DEFLATE, 32946, 34925, 50000}  # LZW, Deflate twice, LZMA and zstd
LOSSLESS_COMPRESSIONS = {NONE, 32773, *PREDICTOR_COMPRESSIONS}
_LEVEL_1_COMPRESSIONS = {DEFLATE, 32946, 34925, 50000}  # grain barely compresses at any level
_MAX_COMPRESSION_RATIOS = {
    NONE: 1,
    5: 4096,
    DEFLATE: MAX_DEFLATE_RATIO,
    32946: MAX_DEFLATE_RATIO,
    32773: 64,
    34925: 8192,
    50000: 32768,
}
_MAX_TILE_PADDING = 2**24  # pixels; one tile of 4096 x 4096 is accepted for any image


@dataclass(frozen=True)
class SegmentLayout:
    """How a page's samples are laid out and packed."""

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]  # in the file's byte order
    bit_depth: int
    compression: int
    predictor: int
    is_planar: bool
    is_tiled: bool
    segment_shape: tuple[int, int]

    @property
    def segment_channel_count(self) -> int:
        """The number of channels in one strip or tile."""
        return 1 if self.is_planar else self.shape[2]

    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of planes, rows and columns of segments."""
        height, width, channel_count = self.shape
        return (
            channel_count // self.segment_channel_count,
            -(-height // self.segment_shape[0]),
            -(-width // self.segment_shape[1]),
        )

    @property
    def row_bytes(self) -> int:
        return -(-self.segment_shape[1] * self.segment_channel_count * self.bit_depth // 8)

    @property
    def is_packed(self) -> bool:
        return self.bit_depth != 8 * self.dtype.itemsize


class SegmentReader:
    """tifffile's own decoder pads a short strip in some releases, so lengths are checked here."""

    def __init__(self, page: TiffPage, layout: SegmentLayout) -> None:
        self._page, self._layout = page, layout
        self._cache: dict[tuple[int, int, int], ImageArray] = {}  # the last row of segments

    def clear_cache(self) -> None:
        self._cache = {}

    def check_extents(self) -> None:
        """Raise ScanError if the segments cannot hold the pixels that the tags declare."""
        layout = self._layout
        (height, width, _), (segment_height, segment_width) = layout.shape, layout.segment_shape
        area = segment_height * segment_width
        if not 0 < area <= 4 * height * width + _MAX_TILE_PADDING:
            raise ScanError(
                f"corrupt TIFF: tile size is {segment_width} x {segment_height}, "
                f"image size is {width} x {height}"
            )
        page, segment_count = self._page, int(np.prod(layout.grid))
        extents = list(zip(page.dataoffsets, page.databytecounts, strict=False))[:segment_count]
        if any(offset + size > page.parent.filehandle.size for offset, size in extents):
            raise ScanError(
                f"truncated TIFF: pixel data ends after byte {page.parent.filehandle.size}"
            )
        if len(extents) < segment_count or not all(offset and size for offset, size in extents):
            raise ScanError(f"corrupt TIFF: some of {segment_count} strips or tiles are missing")
        encoded_size = sum(size for _, size in extents)
        if layout.compression in LOSSLESS_COMPRESSIONS and page.photometric != PHOTOMETRIC.YCBCR:
            max_ratio = _MAX_COMPRESSION_RATIOS[layout.compression]
            decoded_size = math.prod(layout.shape) * layout.bit_depth // 8
            check_compression_ratio("TIFF", decoded_size, encoded_size, max_ratio)
        else:  # a blank fax page takes 1 bit a row
            max_ratio = 200_000 if layout.bit_depth == 1 else 10_000
            check_unbounded_codec("TIFF", layout.shape, encoded_size, max_ratio)

    def read(self, top: int, bottom: int) -> ImageArray:
        layout = self._layout
        (plane_count, _, grid_width), (segment_height, segment_width) = (
            layout.grid,
            layout.segment_shape,
        )
        _, width, channel_count = layout.shape
        rows = np.empty((bottom - top, width, channel_count), layout.dtype.newbyteorder("="))
        positions = list(
            product(
                range(plane_count),
                range(top // segment_height, -(-bottom // segment_height)),
                range(grid_width),
            )
        )
        cached, self._cache = self._cache, {}

        def decode_into_rows(position: tuple[int, int, int]) -> None:
            plane, grid_row, column = position
            first, stop = (
                max(top - grid_row * segment_height, 0),
                min(bottom - grid_row * segment_height, segment_height),
            )
            if layout.compression == NONE:
                part = self._decode(position, first, stop)
            else:
                height = min(segment_height, layout.shape[0] - grid_row * segment_height)
                segment = (
                    cached[position] if position in cached else self._decode(position, 0, height)
                )
                if grid_row == positions[-1][1]:
                    self._cache[position] = segment
                part = segment[first:stop]
            start, left, channel = (
                grid_row * segment_height + first - top,
                column * segment_width,
                plane * layout.segment_channel_count,
            )
            target = rows[start : start + stop - first, left : left + segment_width]
            target[..., channel : channel + layout.segment_channel_count] = part[:, : width - left]

        is_parallel = layout.compression != NONE and len(positions) > 3
        groups = [positions[start::8] for start in range(8)] if is_parallel else [positions]
        list(
            (get_codec_thread_pool().map if is_parallel else map)(
                lambda group: list(map(decode_into_rows, group)), groups
            )
        )
        return rows

    def read_bytes(self, offset: int, length: int) -> bytes:
        file = self._page.parent.filehandle
        with file.lock:
            file.seek(min(max(offset, 0), file.size))
            return file.read(min(max(length, 0), file.size))

    def _decode(self, position: tuple[int, int, int], first: int, stop: int) -> ImageArray:
        layout, page = self._layout, self._page
        index = (position[0] * layout.grid[1] + position[1]) * layout.grid[2] + position[2]
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        length = (stop - first) * layout.row_bytes
        if layout.compression == NONE:
            skipped = first * layout.row_bytes
            offset, size = offset + skipped, max(min(length, size - skipped), 0)
        data: Any = self.read_bytes(offset, size)
        if layout.compression not in LOSSLESS_COMPRESSIONS:
            return self._decode_with_tifffile(data, index, stop)
        if page.fillorder == 2:
            data = imagecodecs.bitorder_decode(data)
        if layout.compression != NONE:
            segment_size = layout.segment_shape[0] * layout.row_bytes
            with translate_decoder_errors(f"TIFF strip or tile {index}"):
                data = TIFF.DECOMPRESSORS[layout.compression](data, out=segment_size)
        if len(data) < length:
            raise ScanError(
                f"corrupt TIFF: strip or tile {index} has {len(data)} bytes, expected {length}"
            )
        with translate_decoder_errors(f"TIFF strip or tile {index}"):
            samples = self._unpack_samples(memoryview(data)[:length])
        return samples.reshape(stop - first, -1, layout.segment_channel_count)

    def _decode_with_tifffile(self, data: bytes, index: int, row_count: int) -> ImageArray:
        """Decode a segment of an image codec to (at least `row_count`, width, samples)."""
        layout, page = self._layout, self._page
        if layout.compression == JPEG:
            if b"\xff\xd9" not in data[-64:]:
                raise ScanError(f"truncated TIFF: JPEG strip or tile {index} has no EOI marker")
            check_unbounded_codec("TIFF", read_frame_shape(read_segments(data)[0]), len(data))
        with translate_decoder_errors(f"TIFF strip or tile {index}"):
            pixels = np.asarray(page.decode(data, index, jpegtables=page.jpegtables)[0])[0]
        column_count = layout.shape[1] - index % layout.grid[2] * layout.segment_shape[1]
        expected = (
            row_count,
            min(layout.segment_shape[1], column_count),
            layout.segment_channel_count,
        )
        if pixels.shape[2:] != expected[2:] or np.less(pixels.shape, expected).any():
            raise ScanError(
                f"corrupt TIFF: strip or tile {index} has shape {pixels.shape}, expected {expected}"
            )
        return pixels

    def _unpack_samples(self, data: memoryview) -> ImageArray:
        layout = self._layout
        native, row = (
            layout.dtype.newbyteorder("="),
            (layout.segment_shape[1], layout.segment_channel_count),
        )
        if layout.is_packed:
            values = imagecodecs.packints_decode(
                bytes(data), native, layout.bit_depth, runlen=row[0] * row[1]
            )
        elif layout.predictor < 3:
            values = np.frombuffer(data, layout.dtype).astype(native, copy=False)
        else:  # the floating-point predictor has a byte order of its own
            values = np.frombuffer(data, native)
        if layout.predictor == 1:
            return values
        if layout.predictor == 2:  # differences of integers, even where the samples are floats
            values = values.view(f"u{native.itemsize}")
        restored: ImageArray = TIFF.UNPREDICTORS[layout.predictor](
            values.reshape(-1, *row), axis=-2
        )
        return restored.view(native)


def _encode_segment(layout: SegmentLayout, segment: ImageArray) -> memoryview:
    if layout.is_tiled:
        padding = np.subtract(layout.segment_shape, segment.shape[:2])
        segment = np.pad(segment, [(0, padding[0]), (0, padding[1]), (0, 0)])
    data: Any = np.ascontiguousarray(segment)
    if layout.predictor > 1:
        data = TIFF.PREDICTORS[layout.predictor](data, axis=-2)
    if layout.is_packed:
        data = imagecodecs.packints_encode(data, layout.bit_depth, runlen=data[0].size)
    elif layout.predictor < 3:
        data = data.astype(layout.dtype, copy=False)
    data = np.frombuffer(data, np.uint8).reshape(len(segment), -1)  # PackBits ends runs at each row
    if layout.compression != NONE:
        options = {"level": 1} if layout.compression in _LEVEL_1_COMPRESSIONS else {}
        data = TIFF.COMPRESSORS[layout.compression](data, **options)
    return memoryview(data).cast("B")


def encode_segments(
    layout: SegmentLayout, top: int, band: ImageArray
) -> Iterator[tuple[int, memoryview]]:
    """Return (index, encoded bytes) for the whole rows of segments in `band`, from row `top`."""
    (plane_count, grid_height, grid_width), (height, width) = layout.grid, layout.segment_shape
    depth, indices, segments = layout.segment_channel_count, [], []
    for plane, y, column in product(
        range(plane_count), range(0, len(band), height), range(grid_width)
    ):
        indices.append((plane * grid_height + (top + y) // height) * grid_width + column)
        part = band[y : y + height, column * width : (column + 1) * width]
        segments.append(part[..., plane * depth : (plane + 1) * depth])
    is_parallel = layout.compression != NONE and len(segments) > 1
    map_function = get_codec_thread_pool().map if is_parallel else map
    return zip(indices, map_function(_encode_segment, repeat(layout), segments), strict=True)
