"""One page of a TIFF file: what its samples mean, and the tags that say how they are stored."""

import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from tifffile import PHOTOMETRIC, TiffPage

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats.base import Page
from restorer.formats.exif import get_orientation
from restorer.formats.ifd import SHORT, Ifd, IfdWriter, Tag
from restorer.formats.palette import Palette
from restorer.formats.pixel_conversion import convert_pixels, premultiply_alpha, unpremultiply_alpha
from restorer.formats.rendition import Rendition, derive_page, get_depth
from restorer.formats.tiff.sample_range import SampleRange
from restorer.formats.tiff.segments import (
    JPEG,
    NONE,
    PREDICTOR_COMPRESSIONS,
    SegmentLayout,
    SegmentReader,
)
from restorer.formats.tiff.writing import (
    EXTENT_TAGS,
    PixelWriter,
    select_output_layout,
    set_pixel_format,
)

_OLD_JPEG = 6
_FAX_COMPRESSIONS = (2, 3, 4)
_GRAY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK)
_UNSUPPORTED_PHOTOMETRICS = {
    5: "CMYK",
    8: "Lab",
    9: "Lab",
    10: "Lab",
    32844: "LogL",
    32845: "LogLuv",
}
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2


def _decode_with_libtiff(path: Path, ifd: Ifd, is_bigtiff: bool) -> ImageArray:
    """Decode a whole page to (height, width, channels), in stored order. YCbCr becomes RGB."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    # In this private copy the page becomes the first, so that SubIFDs are reachable too.
    code, offset = ("Q", 8) if is_bigtiff else ("I", 4)
    struct.pack_into(ifd.byte_order + code, data, offset, ifd.offset)
    with translate_decoder_errors("TIFF pixel data"):
        pixels = np.atleast_3d(imagecodecs.tiff_decode(data))
    if pixels.dtype == bool:
        return pixels.astype(np.uint8)
    # libtiff's RGB interface applies the flips of the orientation, but not its transposition.
    orientation = get_orientation(ifd)
    y_step = -1 if orientation in (3, 4, 7, 8) else 1
    return pixels[::y_step, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _check_layout_tags(parsed: TiffPage) -> None:
    """tifffile returns whatever type a damaged tag has."""
    names = "imagewidth imagelength imagedepth samplesperpixel rowsperstrip tilewidth tilelength"
    names += " compression predictor photometric planarconfig fillorder subfiletype"
    values = [(name, getattr(parsed, name)) for name in names.split()]
    for name in ("dataoffsets", "databytecounts", "extrasamples"):
        values += [(name, value) for value in np.ravel(getattr(parsed, name))[:1].tolist()]
    for name, value in values:
        if not isinstance(value, int) or value < 0:
            raise ScanError(f"corrupt TIFF: {name} is {value!r:.40}, expected an unsigned integer")


class StoredPage:
    def __init__(
        self,
        path: Path,
        ifd: Ifd,
        parsed: TiffPage,
        on_read: Callable[["StoredPage"], None],
    ) -> None:
        self.ifd, self._parsed, self._path, self._on_read = ifd, parsed, path, on_read
        self._decoded: ImageArray | None = None
        _check_layout_tags(parsed)
        height, width, channel_count = parsed.imagelength, parsed.imagewidth, parsed.samplesperpixel
        if parsed.dtype is None or not isinstance(parsed.bitspersample, int):
            raise ScanError(f"samples of {parsed.bitspersample} bits are not supported")
        dtype = np.dtype(np.uint8 if parsed.dtype == bool else parsed.dtype)
        strip = (min(parsed.rowsperstrip or height, height), width)
        self.layout = SegmentLayout(
            shape=(height, width, channel_count),
            dtype=dtype.newbyteorder(ifd.byte_order),
            bit_depth=parsed.bitspersample,
            compression=int(parsed.compression),
            predictor=int(parsed.predictor) if parsed.compression in PREDICTOR_COMPRESSIONS else 1,
            is_planar=parsed.planarconfig == 2 and channel_count > 1,
            is_tiled=parsed.is_tiled,
            segment_shape=(parsed.tilelength, parsed.tilewidth) if parsed.is_tiled else strip,
        )
        self._segments = SegmentReader(parsed, self.layout)
        self.is_reduced, self.is_mask = bool(parsed.is_reduced), bool(parsed.is_mask)
        self.parent: StoredPage | None = None  # the page that this one is a reduction of
        self.reductions: list[StoredPage] = []
        self.decoded_byte_count = 0
        # These come from `ifd`, in which a scanner's raw file is described as ordinary TIFF.
        # Without the tag, other programs read black as zero.
        self._photometric = (*ifd.get_values(Tag.PHOTOMETRIC), PHOTOMETRIC.MINISBLACK)[0]
        self._extra_type = (*ifd.get_values(Tag.EXTRA_SAMPLES), 0)[0]
        # libtiff reads the old forms that tifffile refuses or misreads.
        self._needs_libtiff = parsed.compression in (_OLD_JPEG, *_FAX_COMPRESSIONS) or (
            parsed.photometric == PHOTOMETRIC.YCBCR
            and (parsed.compression != JPEG or self.layout.is_planar)
        )
        self._palette: Palette | None = None
        self.page = self._create_page(dtype)
        self.page.orientation = get_orientation(ifd)
        self._is_premultiplied = self.page.has_alpha and self._extra_type == _PREMULTIPLIED_ALPHA
        self._segments.check_extents()
        self._sample_range = SampleRange(ifd, self.page)

    def _create_page(self, dtype: np.dtype[np.generic]) -> Page:
        parsed, layout = self._parsed, self.layout
        height, width, channel_count = layout.shape
        photometric = self._photometric
        is_color = photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and channel_count >= 3
        self._is_inverted = photometric == PHOTOMETRIC.MINISWHITE and dtype.kind == "u"
        if photometric == PHOTOMETRIC.PALETTE and channel_count == 1:
            values = self.ifd.get_values(Tag.COLOR_MAP)
            if not values or len(values) % 3 or dtype.kind != "u":
                raise ScanError(f"corrupt TIFF: ColorMap has {len(values)} values for {dtype}")
            table = np.array(values).astype(np.uint16).reshape(3, -1).T
            if table.max() < 256:  # old programs wrote 8-bit values
                table = table.astype(np.uint8)
            elif not (table % 257).any() or not (table % 256).any():
                table = (table >> 8).astype(np.uint8)
            self._palette = Palette(table, (height, width), self._read_stored)
            return self._palette.page
        if not (is_color or photometric in _GRAY_PHOTOMETRICS):
            name = _UNSUPPORTED_PHOTOMETRICS.get(photometric, f"photometric type {photometric}")
            raise ScanError(f"{name} images are not supported: convert them to gray or RGB first")
        if dtype.kind == "c" or (layout.is_packed and dtype.kind != "u") or parsed.imagedepth > 1:
            raise ScanError(
                f"samples of {layout.bit_depth} bits ({dtype}) in this layout are not supported"
            )
        if dtype.kind in "iu" and layout.bit_depth > 32:
            raise ScanError("integer samples of more than 32 bits are not supported")
        rows = (
            0
            if layout.compression == NONE
            else height
            if self._needs_libtiff
            else layout.segment_shape[0]
        )
        self.decoded_byte_count = rows * width * channel_count * dtype.itemsize
        return Page(
            height=height,
            width=width,
            channel_count=channel_count,
            color_channel_count=3 if is_color else 1,
            dtype=dtype,
            max_value=None
            if dtype.kind == "f"
            else 2 ** (layout.bit_depth - (dtype.kind == "i")) - 1,
            read=self._read,
            has_alpha=self._extra_type in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
            and channel_count > (3 if is_color else 1),
            is_passthrough=layout.bit_depth == 1,
            no_data=self._read_no_data(),
        )

    @property
    def has_palette(self) -> bool:
        return self._palette is not None

    @property
    def can_hold_infrared(self) -> bool:
        is_gray = self._photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        return is_gray and self.layout.bit_depth >= 8

    def _read_no_data(self) -> float | None:
        with suppress(ValueError):
            value = float((self.ifd.get_bytes(Tag.GDAL_NODATA) or b"").rstrip(b"\0"))
            return 2**self.layout.bit_depth - 1 - value if self._is_inverted else value
        return None

    def clear_cache(self) -> None:
        self._decoded = None
        self._segments.clear_cache()

    def _read_stored(self, top: int, bottom: int) -> ImageArray:
        self._on_read(self)
        if not self._needs_libtiff:
            return self._segments.read(top, bottom)
        if (pixels := self._decoded) is None:
            pixels = _decode_with_libtiff(self._path, self.ifd, self._parsed.parent.is_bigtiff)
            height, width, channel_count = expected = self.layout.shape
            if pixels.shape[:2] != (height, width) or pixels.shape[2] < channel_count:
                raise ScanError(f"corrupt TIFF: page has shape {pixels.shape}, expected {expected}")
            pixels = self._decoded = pixels[..., :channel_count]
        return pixels[top:bottom]

    def _read(self, top: int, bottom: int) -> ImageArray:
        rows = self._read_stored(top, bottom)
        self._sample_range.observe(rows)
        # Premultiplication applies to the stored values, also where 0 is white.
        rows = unpremultiply_alpha(rows, self.page) if self._is_premultiplied else rows
        return self._invert_rows(rows)

    def _invert_rows(self, rows: ImageArray) -> ImageArray:
        if self._is_inverted and self.page.max_value:
            rows = rows.copy()
            rows[..., 0] = self.page.max_value - rows[..., 0]
        return rows

    def read_file_range(self, offset: int, length: int) -> bytes:
        return self._segments.read_bytes(offset, length)

    def _create_pixel_writer(
        self, writer: IfdWriter, size: tuple[int, int], compression: str | None
    ) -> PixelWriter:
        """Return a writer of samples as this page stores them, except that YCbCr becomes RGB."""
        if self._photometric == PHOTOMETRIC.YCBCR:
            is_gray = self.page.color_channel_count == 1
            self.ifd.set_tag(Tag.PHOTOMETRIC, SHORT, [1 if is_gray else 2])
        layout = replace(self.layout, shape=(*size, self.layout.shape[2]))
        return PixelWriter(writer, self.ifd, select_output_layout(layout, compression))

    def open_writer(
        self, writer: IfdWriter, page: Page, compression: str | None
    ) -> Callable[[ImageArray], None]:
        """Return a function that writes bands of `page` in place of this page's pixels."""
        names = ("channel_count", "color_channel_count", "dtype", "max_value")
        if self._palette or any(getattr(page, name) != getattr(self.page, name) for name in names):
            is_unsigned = page.dtype.kind == "u"
            target = (
                derive_page(page, **get_depth(8 * page.dtype.itemsize)) if is_unsigned else page
            )
            layout = select_output_layout(
                set_pixel_format(self.ifd, target, self.layout), compression
            )
            converted_writer = PixelWriter(writer, self.ifd, layout)
            return lambda band: converted_writer.add(convert_pixels(band, page, target))
        pixel_writer = self._create_pixel_writer(writer, page.shape[:2], compression)
        is_own_image, top = self.parent is None and page.shape == self.page.shape, 0

        def write_band(band: ImageArray) -> None:
            nonlocal top
            band = self._invert_rows(band)
            if self._is_premultiplied:
                band = premultiply_alpha(band, page)
                if is_own_image and page.max_value:
                    band = self._keep_invalid_pixels(band, top)
            top += len(band)
            pixel_writer.add(band if self.parent else self._sample_range.clip(band))

        return write_band

    def _keep_invalid_pixels(self, band: ImageArray, top: int) -> ImageArray:
        """A color above its alpha has no straight equivalent, so that pixel stays as stored."""
        stored, count = self._read_stored(top, top + len(band)), self.page.color_channel_count
        is_invalid = (stored[..., :count] > stored[..., count : count + 1]).any(-1, keepdims=True)
        return np.where(is_invalid, stored, band)

    def write_rendition(
        self, writer: IfdWriter, rendition: Rendition, compression: str | None
    ) -> None:
        bands = rendition.iter_bands()
        write_band: Callable[[ImageArray], None]
        if self._palette and not rendition.is_resized:
            bands = self._palette.map_to_indices(bands)
            write_band = self._create_pixel_writer(writer, self.page.shape[:2], compression).add
        else:
            write_band = self.open_writer(writer, rendition.page, compression)
        for band in bands:
            write_band(band)

    def write_unmodified(self, writer: IfdWriter, compression: str | None) -> None:
        # Passthrough pages are copied undecoded, except old-style JPEG with its inner offsets.
        if self.page.is_passthrough and self.layout.compression != _OLD_JPEG:
            for offsets_tag, sizes_tag in EXTENT_TAGS:
                if offsets := self.ifd.get_values(offsets_tag):
                    sizes = self.ifd.get_values(sizes_tag) or self._parsed.databytecounts
                    parts = map(self.read_file_range, map(int, offsets), map(int, sizes))
                    new_offsets = list(map(writer.append_data, parts))
                    self.ifd.set_tag(offsets_tag, writer.offset_type, new_offsets)
            return
        pixel_writer = self._create_pixel_writer(writer, self.page.shape[:2], compression)
        stored_page = replace(self.page, read=self._read_stored)
        for band in stored_page.iter_bands():
            pixel_writer.add(band)
        self.clear_cache()
