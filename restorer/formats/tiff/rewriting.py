"""Writing the pages of a TIFF file again: restored, rebuilt from a restored page, or copied."""

import math
from collections.abc import Callable
from typing import BinaryIO

from restorer.array_types import ImageArray
from restorer.formats import exif, photoshop
from restorer.formats.base import Page
from restorer.formats.downscaling import Downscaler, fit_size
from restorer.formats.ifd import BYTE, Ifd, IfdWriter, Tag
from restorer.formats.pixel_conversion import convert_pixels
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition, WriteContext, derive_page, has_same_aspect
from restorer.formats.thumbnails import rebuild_thumbnail
from restorer.formats.tiff.page import StoredPage
from restorer.formats.tiff.roles import MAX_THUMBNAIL_SIZE
from restorer.formats.tiff.segments import NONE
from restorer.formats.tiff.writing import SAMPLE_RANGE_TAGS

BandSink = Callable[[ImageArray], None]


def needs_bigtiff(pixel_byte_count: float, ifds: list[Ifd]) -> bool:
    members = (member for ifd in ifds for member in ifd.iter_tree())
    tag_byte_count = sum(len(field.data) for member in members for field in member.fields.values())
    return pixel_byte_count + tag_byte_count > 4.25e9


def estimate_byte_count(page: Page, size: tuple[int, int], is_compressed: bool) -> float:
    """An upper bound: compression can expand noise."""
    return math.prod(size) * page.channel_count * page.dtype.itemsize * (1 + is_compressed / 2)


def _get_reduction_size(stored: StoredPage, rendition: Rendition) -> tuple[int, int]:
    """A pyramid shrinks with its image. A single thumbnail keeps its size where it can."""
    (height, width, _), page = stored.page.shape, rendition.page
    is_thumbnail = stored.parent is not None and len(stored.parent.reductions) == 1
    is_thumbnail &= max(height, width) <= min(MAX_THUMBNAIL_SIZE, max(page.height, page.width) / 2)
    if not is_thumbnail:
        height, width = (max(round(size * rendition.scale), 1) for size in (height, width))
    if has_same_aspect(page, height, width):
        return height, width
    return fit_size(page.height, page.width, height, width)


def _describe_reduction(stored: StoredPage, source: Page) -> Page:
    """A reduction keeps its depth and channels, except those that `source` cannot supply."""
    own = stored.page
    extra_count = own.channel_count - own.color_channel_count
    if own.has_alpha != source.has_alpha or own.channel_count > source.channel_count:
        extra_count = 0
    extra_count = min(extra_count, source.channel_count - source.color_channel_count)
    return derive_page(
        source,
        dtype=own.dtype,
        max_value=own.max_value,
        color_channel_count=own.color_channel_count,
        channel_count=own.color_channel_count + extra_count,
        has_alpha=own.has_alpha and extra_count > 0,
    )


class TiffRewriter:
    def __init__(
        self,
        file: BinaryIO,
        ifds: list[Ifd],
        pages: list[StoredPage],
        context: WriteContext,
        is_bigtiff: bool,
    ) -> None:
        self._ifds, self._pages, self._context = ifds, pages, context
        self._compression = context.options.compression
        byte_count = sum(
            estimate_byte_count(
                each.page,
                context.get_output_size(each.page),
                each.layout.compression != NONE or bool(self._compression),
            )
            for each in pages
        )
        self._writer = IfdWriter(file, ifds, is_bigtiff or needs_bigtiff(byte_count, ifds))

    def write(self, main_page: Page) -> None:
        page_ifds = {stored.ifd for stored in self._pages}
        other_ifds = [ifd for ifd in self._ifds if ifd not in page_ifds]
        other_ifds += [
            child
            for ifd in page_ifds
            for child in ifd.children.get(Tag.SUB_IFDS, [])
            if child not in page_ifds
        ]
        other_ifds.sort(key=lambda ifd: ifd.offset)
        for stored in self._pages:
            if stored.parent is None:
                self._write_page(stored, other_ifds if stored.page is main_page else [])
                stored.clear_cache()
        self._writer.finish()

    def _write_page(self, stored: StoredPage, other_ifds: list[Ifd]) -> None:
        """`other_ifds` have no strips: they hold metadata, or a JPEG thumbnail of this page."""
        rendition = Rendition(stored.page, self._context)
        ifds = [stored.ifd, *(each.ifd for each in stored.reductions), *other_ifds]
        if rendition.is_modified:
            if rendition.is_resized and stored.is_mask:
                rendition.convert(dtype=stored.page.dtype, max_value=stored.page.max_value)
            elif rendition.is_resized and stored.has_palette:
                rendition.match_profile(stored.ifd.get_bytes(Tag.ICC))
            if any(map(_has_embedded_thumbnail, ifds)):
                rendition.keep_preview()
            self._attach_reductions(stored, rendition)
            stored.write_rendition(self._writer, rendition, self._compression)
        else:
            for each in (stored, *stored.reductions):
                each.write_unmodified(self._writer, self._compression)
        for ifd in other_ifds:
            self._write_jpeg_thumbnail(ifd, stored, rendition)
        for ifd in ifds:
            self._update_metadata(ifd, rendition)

    def _attach_reductions(self, stored: StoredPage, rendition: Rendition) -> None:
        """Each level is reduced from the next larger one while the page streams."""
        sources: list[tuple[Page, list[BandSink]]] = [(rendition.page, [])]
        for reduction in sorted(stored.reductions, key=lambda each: -each.page.width):
            height, width = _get_reduction_size(reduction, rendition)
            source, sinks = next(
                (page, sinks)
                for page, sinks in reversed(sources)
                if page.height >= height and page.width >= width
            )
            level, level_sinks = derive_page(source, height=height, width=width), list[BandSink]()
            sinks.append(_create_level_sink(Downscaler(source, height, width), level_sinks))
            level_sinks.append(self._open_reduction(reduction, level))
            sources.append((level, level_sinks))
        for sink in sources[0][1]:
            rendition.add_observer(sink)

    def _open_reduction(self, stored: StoredPage, level: Page) -> BandSink:
        target = _describe_reduction(stored, level)
        stored.ifd.remove_tags(*SAMPLE_RANGE_TAGS)
        write_band = stored.open_writer(self._writer, target, self._compression)
        return lambda band: write_band(convert_pixels(band, level, target))

    def _write_jpeg_thumbnail(self, ifd: Ifd, stored: StoredPage, rendition: Rendition) -> None:
        offsets, sizes = ifd.get_values(Tag.JPEG_OFFSET), ifd.get_values(Tag.JPEG_BYTE_COUNT)
        if offsets and sizes:
            data = stored.read_file_range(int(offsets[0]), int(sizes[0]))
            data = rebuild_thumbnail(data, rendition) if rendition.is_modified else data
            offset_type = self._writer.offset_type
            ifd.set_tag(Tag.JPEG_OFFSET, offset_type, [self._writer.append_data(data)])
            ifd.set_tag(Tag.JPEG_BYTE_COUNT, offset_type, [len(data)])

    def _update_metadata(self, ifd: Ifd, rendition: Rendition) -> None:
        if Tag.C2PA in ifd.fields:
            ifd.remove_tags(Tag.C2PA)
            self._context.note_removed_c2pa()
        if Tag.PHOTOSHOP_LAYERS in ifd.fields and rendition.is_modified:
            ifd.remove_tags(Tag.PHOTOSHOP_LAYERS)
            self._context.note_removed_layers()
        exif.resize_tags(ifd, rendition)
        if blocks := ifd.get_bytes(Tag.PHOTOSHOP):
            field_type = ifd.fields[Tag.PHOTOSHOP].type
            if (updated := photoshop.update_resources(blocks, rendition)) != blocks:
                ifd.set_tag(Tag.PHOTOSHOP, field_type if field_type == 7 else BYTE, updated)
        # XMP belongs in the first IFD. Another page gets it only if it has a packet of its own.
        if ifd is self._ifds[0] or Tag.XMP in ifd.fields:
            packets = [ifd.fields[Tag.XMP].data] if Tag.XMP in ifd.fields else []
            compression = (*ifd.get_values(Tag.COMPRESSION), NONE)[0]
            ifd.set_tag(Tag.XMP, BYTE, build_xmp(packets, rendition, compression).serialize())


def _create_level_sink(downscaler: Downscaler, sinks: list[BandSink]) -> BandSink:
    def add_band(band: ImageArray) -> None:
        if len(rows := downscaler.add(band)):
            for sink in sinks:
                sink(rows)

    return add_band


def _has_embedded_thumbnail(ifd: Ifd) -> bool:
    return (
        Tag.JPEG_OFFSET in ifd.fields
        or photoshop.has_thumbnail(ifd.get_bytes(Tag.PHOTOSHOP))
        or b"Thumbnails" in (ifd.get_bytes(Tag.XMP) or b"")
    )
