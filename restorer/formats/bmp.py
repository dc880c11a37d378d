"""BMP files, read and written by Pillow."""

import struct
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif
from restorer.formats.base import Metadata, Page, Scan
from restorer.formats.limits import check_compression_ratio, check_unbounded_codec
from restorer.formats.palette import Palette
from restorer.formats.rendition import Rendition, WriteContext

_V5_HEADER_SIZE = 124


def _to_image(pixels: ImageArray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


class BmpScan(Scan):
    format, display_name = "bmp", "BMP"

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._header = file.read(14 + _V5_HEADER_SIZE)
        # Unlike Image.open, the plugin class does not apply Pillow's limit of 179 megapixels.
        with translate_decoder_errors("BMP header"), BmpImageFile(path) as image:
            self._dpi, self._tile = image.info.get("dpi", (0, 0)), image.tile[0]
            shape = (image.height, image.width, len(image.getbands()))
        self._stored = Page.from_decoder(
            shape, 1 if image.mode == "1" else 255, lambda: self._samples
        )
        if self._tile.codec_name == "raw":
            bits = self._header[24 if self._header[14] == 12 else 28]
            byte_count = shape[0] * shape[1] * bits // 8
            check_compression_ratio("BMP", byte_count, path.stat().st_size, max_ratio=1)
        else:
            check_unbounded_codec("BMP", shape, path.stat().st_size)
        self._palette = None
        if image.mode == "P" and image.palette:
            entries, entry_size = bytes(image.palette.palette), len(image.palette.rawmode or "")
            if len(entries) % entry_size or len(entries) > 256 * entry_size:
                raise ScanError(f"corrupt BMP: palette size is {len(entries)} bytes")
            self._colors = np.frombuffer(entries, np.uint8).reshape(-1, entry_size)[:, 2::-1]
            self._palette = Palette(self._colors, shape[:2], self._stored.read)
        self.pages = [self._palette.page if self._palette else self._stored]

    @cached_property
    def _samples(self) -> ImageArray:
        with translate_decoder_errors("BMP pixel data"), BmpImageFile(self._path) as image:
            return np.atleast_3d(np.array(image)).astype(np.uint8, copy=False)

    def _read_icc_profile(self) -> bytes | None:
        if self._header[14] != _V5_HEADER_SIZE or self._header[70:74] != b"DEBM":
            return None
        offset, length = struct.unpack_from("<II", self._header, 126)
        return self._path.read_bytes()[14 + offset : 14 + offset + length]

    def read_metadata(self) -> Metadata:
        x_dpi, y_dpi = (exif.convert_to_dpi(dpi / 0.0254) for dpi in self._dpi)
        dpi = (x_dpi, y_dpi) if x_dpi and y_dpi else None
        return Metadata(icc=self._read_icc_profile(), dpi=dpi)

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        page, profile = rendition.page, self._read_icc_profile()
        if not rendition.is_modified:
            page.read(0, 1)  # a corrupt file is refused even if it is only copied
            file.write(self._path.read_bytes())
            return
        if self._palette and not rendition.is_resized:
            indices = self._palette.map_to_indices(rendition.iter_bands())
            image = _to_image(np.concatenate(list(indices)))
            image.putpalette(self._colors.tobytes())
        else:
            image = _to_image(rendition.assemble_pixels())
        dpi = [value * rendition.scale for value in self._dpi]
        if self._header[28] == 8 * page.channel_count >= 24 and (page.has_alpha or profile):
            self._write_with_source_header(file, image, dpi, profile or b"")
        else:
            image.save(file, "BMP", dpi=dpi)

    def _write_with_source_header(
        self, file: BinaryIO, image: Image.Image, dpi: list[float], profile: bytes
    ) -> None:
        """Pillow writes only the oldest header, which has no alpha and no profile."""
        with self._path.open("rb") as source:
            header = bytearray(source.read(self._tile.offset))
        raw_mode, _, row_step = cast(tuple[str, int, int], self._tile.args)
        row_size = (image.width * len(image.getbands()) + 3) // 4 * 4
        pixels = image.tobytes("raw", raw_mode, row_size, row_step)
        struct.pack_into("<I", header, 2, len(header) + len(pixels) + len(profile))
        struct.pack_into("<ii", header, 18, image.width, -row_step * image.height)
        struct.pack_into("<3I", header, 34, len(pixels), *(round(n / 0.0254) for n in dpi))
        if profile:
            struct.pack_into("<I", header, 126, len(header) + len(pixels) - 14)
        file.writelines([header, pixels, profile])
