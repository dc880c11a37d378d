"""Writing TIFF pixels: the storage tags, and strips or tiles from bands as they arrive."""

import math
from dataclasses import replace

from restorer.array_types import ImageArray
from restorer.formats.base import Page, rechunk_bands
from restorer.formats.ifd import LONG, SHORT, Ifd, IfdWriter, Tag
from restorer.formats.tiff.segments import (
    COMPRESSION_CODES,
    DEFLATE,
    LOSSLESS_COMPRESSIONS,
    NONE,
    PREDICTOR_COMPRESSIONS,
    SegmentLayout,
    encode_segments,
)

EXTENT_TAGS = [
    (Tag.STRIP_OFFSETS, Tag.STRIP_BYTE_COUNTS),
    (Tag.TILE_OFFSETS, Tag.TILE_BYTE_COUNTS),
    (Tag.JPEG_OFFSET, Tag.JPEG_BYTE_COUNT),
]
SAMPLE_RANGE_TAGS = (
    Tag.MIN_SAMPLE_VALUE,
    Tag.MAX_SAMPLE_VALUE,
    Tag.S_MIN_SAMPLE_VALUE,
    Tag.S_MAX_SAMPLE_VALUE,
)
# The predictor, bit order, free space, and the options of fax, JPEG and YCbCr.
_ENCODING_TAGS = (Tag.PREDICTOR, Tag.FILL_ORDER, 288, 289, 292, 293, 347, *range(512, 533))
_STRIP_BYTES = 256_000
_BATCH_BYTES = 4_000_000


def select_output_layout(layout: SegmentLayout, compression: str | None) -> SegmentLayout:
    """Return the layout to write a page stored in `layout`. Lossy becomes Deflate."""
    default_code = layout.compression if layout.compression in LOSSLESS_COMPRESSIONS else DEFLATE
    code = COMPRESSION_CODES[compression] if compression else default_code
    uses_predictor = code in PREDICTOR_COMPRESSIONS and not layout.is_packed
    uses_predictor &= layout.predictor > 1 or code != layout.compression
    predictor = (3 if layout.dtype.kind == "f" else 2) if uses_predictor else 1
    layout = replace(layout, compression=code, predictor=predictor)
    if layout.is_tiled:
        return layout
    height, width, _ = layout.shape
    row_bytes = replace(layout, segment_shape=(1, width)).row_bytes
    return replace(layout, segment_shape=(min(max(_STRIP_BYTES // row_bytes, 1), height), width))


def set_pixel_format(ifd: Ifd, page: Page, layout: SegmentLayout) -> SegmentLayout:
    """Describe the gray or RGB samples of `page` in `ifd`, and return `layout` for them."""
    bit_depth, count = 8 * page.dtype.itemsize, page.channel_count
    ifd.remove_tags(Tag.COLOR_MAP, Tag.EXTRA_SAMPLES, Tag.SAMPLE_FORMAT, *SAMPLE_RANGE_TAGS)
    ifd.set_tag(Tag.BITS_PER_SAMPLE, SHORT, [bit_depth] * count)
    ifd.set_tag(Tag.SAMPLES_PER_PIXEL, SHORT, [count])
    ifd.set_tag(Tag.PLANAR_CONFIGURATION, SHORT, [1])
    ifd.set_tag(Tag.PHOTOMETRIC, SHORT, [1 if page.color_channel_count == 1 else 2])
    if extra_count := count - page.color_channel_count:
        ifd.set_tag(Tag.EXTRA_SAMPLES, SHORT, [2 * page.has_alpha] + [0] * (extra_count - 1))
    if page.dtype.kind != "u":
        ifd.set_tag(Tag.SAMPLE_FORMAT, SHORT, [3 if page.dtype.kind == "f" else 2] * count)
    dtype = page.dtype.newbyteorder(ifd.byte_order)
    return replace(layout, shape=page.shape, dtype=dtype, bit_depth=bit_depth, is_planar=False)


class PixelWriter:
    """Takes the stored samples of one page in bands. Several can write to one file at a time."""

    def __init__(self, writer: IfdWriter, ifd: Ifd, layout: SegmentLayout) -> None:
        self._writer, self._ifd, self._layout = writer, ifd, layout
        self._offsets, self._sizes = [0] * math.prod(layout.grid), [0] * math.prod(layout.grid)
        self._pending: list[ImageArray] = []
        self._top = 0
        (plane_count, _, grid_width), height = layout.grid, layout.segment_shape[0]
        # Compressed segments are encoded in parallel, several rows of them at a time.
        batch_size = _BATCH_BYTES // (height * layout.row_bytes * plane_count * grid_width)
        self._batch_height = height * (1 if layout.compression == NONE else max(batch_size, 1))

    def add(self, band: ImageArray) -> None:
        """Write (rows, width, channels) `band`. The last one also sets the storage tags."""
        self._pending.append(band)
        row_count = sum(map(len, self._pending))
        is_last = self._top + row_count == self._layout.shape[0]
        if row_count < self._batch_height and not is_last:
            return
        batches = list(rechunk_bands(self._pending, self._batch_height))
        self._pending = [] if is_last or row_count % self._batch_height == 0 else [batches.pop()]
        for batch in batches:
            for index, data in encode_segments(self._layout, self._top, batch):
                self._offsets[index], self._sizes[index] = self._writer.append_data(data), len(data)
            self._top += len(batch)
        if is_last:
            self._set_tags()

    def _set_tags(self) -> None:
        ifd, layout = self._ifd, self._layout
        ifd.remove_tags(*_ENCODING_TAGS, *(tag for pair in EXTENT_TAGS for tag in pair))
        offsets_tag, sizes_tag = EXTENT_TAGS[layout.is_tiled]
        ifd.set_tag(offsets_tag, self._writer.offset_type, self._offsets)
        ifd.set_tag(sizes_tag, self._writer.offset_type, self._sizes)
        ifd.set_tag(Tag.IMAGE_LENGTH, LONG, [layout.shape[0]])
        ifd.set_tag(Tag.IMAGE_WIDTH, LONG, [layout.shape[1]])
        if not layout.is_tiled:
            ifd.remove_tags(Tag.TILE_WIDTH, Tag.TILE_LENGTH)
            ifd.set_tag(Tag.ROWS_PER_STRIP, LONG, [layout.segment_shape[0]])
        ifd.set_tag(Tag.COMPRESSION, SHORT, [layout.compression])
        if layout.predictor > 1:
            ifd.set_tag(Tag.PREDICTOR, SHORT, [layout.predictor])
