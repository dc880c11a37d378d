"""TIFF files: streamed in bands, with every page and every tag carried over."""

import io
import logging
from collections import deque
from pathlib import Path
from typing import BinaryIO

from tifffile import TiffFile, TiffPage

from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif, photoshop
from restorer.formats.base import ConvertedMetadata, Metadata, Page, Scan
from restorer.formats.detection import SCANNER_RAW_SUFFIXES
from restorer.formats.ifd import BYTE, LONG, UNDEFINED, Ifd, IfdWriter, Tag, read_ifds
from restorer.formats.rendition import Rendition, WriteContext
from restorer.formats.tiff.page import StoredPage
from restorer.formats.tiff.rewriting import TiffRewriter, estimate_byte_count, needs_bigtiff
from restorer.formats.tiff.roles import assign_roles
from restorer.formats.tiff.segments import JPEG, SegmentLayout
from restorer.formats.tiff.variants import convert_scanner_raw, expand_stack, has_pixels
from restorer.formats.tiff.writing import PixelWriter, select_output_layout, set_pixel_format

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # errors are raised instead


class TiffScan(Scan):
    format, display_name = "tiff", "TIFF"

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            ifds = convert_scanner_raw(read_ifds(file), path.suffix.lower() in SCANNER_RAW_SUFFIXES)
            self._ifds = expand_stack(ifds, file.seek(0, io.SEEK_END))
        self._recently_read: deque[StoredPage] = deque()
        # tifffile's guesses about microscope formats would change how pages are read.
        with translate_decoder_errors("TIFF header"):
            self._tiff = TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False)
        try:
            self._tiff.filehandle.set_lock(True)
            self._stored = [
                StoredPage(path, member, self._parse_page(member), self._evict_caches)
                for ifd in self._ifds
                for member in ifd.iter_tree()
                if has_pixels(member)
            ]
            if not self._stored:
                raise ScanError("corrupt TIFF: no IFD has strips or tiles")
            assign_roles(self._stored)
        except BaseException:
            self._tiff.close()
            raise
        self.pages = [stored.page for stored in self._stored]

    def _parse_page(self, ifd: Ifd) -> TiffPage:
        self._tiff.filehandle.seek(ifd.offset)
        with translate_decoder_errors(f"TIFF IFD at byte {ifd.offset}"):
            parsed = TiffPage(self._tiff, index=0)
        if ifd is not self._ifds[0] and ifd.offset == self._ifds[0].offset:  # a stack's frame
            parsed.dataoffsets = ifd.get_values(Tag.STRIP_OFFSETS)
        return parsed

    def _evict_caches(self, stored: StoredPage) -> None:
        """Called on each read. Two pages keep decoded data: an image and its infrared page."""
        if stored not in self._recently_read:
            self._recently_read.append(stored)
            if len(self._recently_read) > 2:
                self._recently_read.popleft().clear_cache()

    def close(self) -> None:
        self._tiff.close()
        for stored in self._stored:
            vars(stored).clear()
        super().close()

    @property
    def decoded_byte_count(self) -> int:
        return max(stored.decoded_byte_count for stored in self._stored)

    @property
    def _main_ifd(self) -> Ifd:
        return self._stored[self.pages.index(self.main_page)].ifd

    def get_pages_lost_in_conversion(self) -> list[Page]:
        main = self.main_page
        return [each.page for each in self._stored if each.page is not main and not each.is_reduced]

    def read_metadata(self) -> Metadata:
        main, first = self._main_ifd, self._ifds[0]
        tags = Ifd(main.byte_order, first.fields | main.fields, first.children | main.children)
        return Metadata(
            icc=main.get_bytes(Tag.ICC),
            dpi=exif.get_resolution(main),
            exif=exif.select_descriptive_tags(tags),
            xmp_packets=[tags.fields[Tag.XMP].data] if Tag.XMP in tags.fields else [],
            photoshop=photoshop.add_iptc(tags.get_bytes(Tag.PHOTOSHOP), tags.get_bytes(Tag.IPTC)),
        )

    def note_conversion_losses(self, context: WriteContext) -> None:
        if any(Tag.C2PA in ifd.fields for ifd in self._ifds):
            context.note_removed_c2pa()
        if Tag.PHOTOSHOP_LAYERS in self._main_ifd.fields:
            context.note_removed_layers()

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        # C2PA may have an IFD to itself.
        ifds = [ifd for ifd in self._ifds if set(ifd.fields) != {Tag.C2PA}]
        if len(ifds) < len(self._ifds):
            context.note_removed_c2pa()
        TiffRewriter(file, ifds, self._stored, context, self._tiff.is_bigtiff).write(self.main_page)

    @classmethod
    def write(cls, file: BinaryIO, rendition: Rendition, metadata: ConvertedMetadata) -> None:
        page, ifd = rendition.page, metadata.exif or Ifd()
        iptc = photoshop.extract_iptc(metadata.photoshop) or b""
        for tag, field_type, data in [
            (Tag.ICC, UNDEFINED, metadata.icc),
            (Tag.XMP, BYTE, metadata.xmp.serialize()),
            (Tag.PHOTOSHOP, BYTE, photoshop.remove_iptc(metadata.photoshop)),
            (Tag.IPTC, LONG, iptc + bytes(-len(iptc) % 4)),
        ]:
            if data:
                ifd.set_tag(tag, field_type, data)
        # As for a JPEG-compressed page, the default compression is Deflate.
        layout = SegmentLayout(page.shape, page.dtype, 0, JPEG, 1, False, False, page.shape[:2])
        layout = set_pixel_format(ifd, page, layout)
        layout = select_output_layout(layout, rendition.context.options.compression)
        byte_count = estimate_byte_count(page, page.shape[:2], is_compressed=True)
        writer = IfdWriter(file, [ifd], needs_bigtiff(byte_count, [ifd]))
        pixel_writer = PixelWriter(writer, ifd, layout)
        for band in rendition.iter_bands():
            pixel_writer.add(band)
        writer.finish()
