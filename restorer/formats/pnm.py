"""PBM, PGM and PPM files, at any depth. Their comments are their only metadata."""

import re
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats.base import Metadata, Page, Scan
from restorer.formats.limits import check_compression_ratio
from restorer.formats.rendition import Rendition, WriteContext
from restorer.formats.xmp import decode_text
from restorer.version import __version__

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_HEADER = re.compile(rb"P[14]%s\s|P[2356]%s\s" % (_NUMBER * 2, _NUMBER * 3))
_MAX_HEADER_SIZE = 1_000_000


class PnmScan(Scan):
    format, display_name = "pnm", "PNM"

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            match = _HEADER.match(file.read(_MAX_HEADER_SIZE))
        if not match:
            raise ScanError("corrupt PNM: invalid header")
        self._header, self._variant = match[0], int(match[0][1:2])
        width, height, max_value, *_ = [int(number) for number in match.groups() if number] + [1]
        if not 0 < max_value < 65536:
            raise ScanError(f"corrupt PNM: maxval is {max_value}, expected 1 to 65535")
        shape = (height, width, 3 if self._variant in (3, 6) else 1)
        self.pages = [Page.from_decoder(shape, max_value, lambda: self._samples)]
        byte_count = self.pages[0].decoded_byte_count // (8 if self._variant == 4 else 1)
        check_compression_ratio("PNM", byte_count, path.stat().st_size, max_ratio=1)

    @cached_property
    def _samples(self) -> ImageArray:
        page, start = self.pages[0], len(self._header)
        count = page.height * page.width * page.channel_count
        if self._variant > 4:
            samples = np.fromfile(self._path, page.dtype.newbyteorder(">"), offset=start)
            samples = (
                samples.byteswap(inplace=True).view(page.dtype)
                if not samples.dtype.isnative
                else samples
            )
        elif self._variant == 4:
            packed = np.fromfile(self._path, np.uint8, offset=start)
            row_size = -(-page.width // 8)
            rows = packed[: len(packed) // row_size * row_size].reshape(-1, row_size)
            samples = np.unpackbits(rows, axis=1)[:, : page.width].ravel()
        else:
            text = re.sub(rb"#[^\r\n]*", b"", self._path.read_bytes()[start:])
            text = re.sub(rb"(?<=\d)", b" ", text) if self._variant == 1 else text
            with translate_decoder_errors("PNM pixel data"):
                samples = np.fromstring(text, page.dtype, sep=" ")
        if len(samples) < count:
            raise ScanError(f"truncated PNM: {len(samples)} samples, expected {count}")
        if self._variant > 4 and re.match(
            rb"P[1-6]\s", samples[count : count + 3].astype(page.dtype.newbyteorder(">")).tobytes()
        ):
            raise ScanError("PNM files with several images are not supported")
        return samples[:count] ^ 1 if self._variant in (1, 4) else samples[:count]

    def read_metadata(self) -> Metadata:
        comments = re.findall(rb"# ?([^\r\n]*)", self._header)
        return Metadata(comments=list(map(decode_text, comments)))

    def rewrite(self, file: BinaryIO, context: WriteContext) -> None:
        rendition = Rendition(self.pages[0], context)
        page, options = rendition.page, context.options
        variant = self._variant + 3 * (self._variant < 4)  # text becomes binary
        variant += variant == 4 and rendition.is_resized  # and reduced bilevel becomes gray
        history = f"{options.history}; source SHA-256 {options.source_sha256}"
        history += "".join(f"; {mask.role} mask SHA-256 {mask.sha256}" for mask in options.masks)
        lines = [f"P{variant}".encode(), f"# restorer {__version__}: {history}".encode()]
        lines += [*re.findall(rb"#[^\r\n]*", self._header), b"%d %d" % (page.width, page.height)]
        lines += [str(page.max_value).encode()] * (variant != 4)
        file.write(b"\n".join(lines) + b"\n")
        for band in rendition.iter_bands():
            stored = np.packbits(band[..., 0] ^ 1, axis=1) if variant == 4 else band
            file.write(stored.astype(page.dtype.newbyteorder(">")).tobytes())
