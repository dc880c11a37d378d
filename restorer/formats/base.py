"""The interface of every format: pages that decode rows on demand, and metadata."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple

import numpy as np

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.formats.ifd import Ifd
from restorer.formats.xmp import XmpPacket

if TYPE_CHECKING:
    from restorer.formats.rendition import Rendition, WriteContext

MAX_PIXEL_COUNT = 4_000_000_000
MAX_DIMENSION = 1_000_000
MAX_CHANNEL_COUNT = 64
_BAND_PIXEL_COUNT = 1_000_000
Bands = Iterable[ImageArray]


@dataclass(kw_only=True, eq=False)
class Page:
    """One image of a file, in stored orientation. Black is 0, and a palette is expanded."""

    height: int
    width: int
    channel_count: int
    color_channel_count: int  # the first 1 or 3 channels; any others pass through
    dtype: np.dtype[Any]
    max_value: int | None  # the value of white, or None for floats
    read: Callable[[int, int], ImageArray]  # (top, bottom) -> (rows, width, channel_count)
    has_alpha: bool = False  # whether the channel after the color channels is straight alpha
    is_passthrough: bool = False  # bilevel pages, thumbnails and masks are not cleaned
    decoded_byte_count: int = 0  # bytes that must be decoded at once
    no_data: float | None = None  # the declared value of missing samples, as `read` returns it
    color_key: tuple[int, ...] | None = None  # the transparent color, for a page without alpha
    orientation: int = 1  # the EXIF orientation, 1 to 8, which `read` does not apply
    infrared: "Page | None" = None  # the scanner's infrared record: one channel, never modified
    infrared_channel: int | None = None  # its index, if it is a channel of this page

    def __post_init__(self) -> None:
        size = f"{self.width} x {self.height} pixels of {self.channel_count} samples"
        if min(self.height, self.width, self.channel_count) < 1:
            raise ScanError(f"empty image: the header declares {size}")
        is_too_long = max(self.height, self.width) > MAX_DIMENSION
        if (
            is_too_long
            or self.height * self.width > MAX_PIXEL_COUNT
            or self.channel_count > MAX_CHANNEL_COUNT
        ):
            raise ScanError(
                f"image too large: the header declares {size}; the limit is {MAX_PIXEL_COUNT:,} "
                f"pixels, {MAX_DIMENSION:,} per side and {MAX_CHANNEL_COUNT} samples"
            )

    @classmethod
    def from_decoder(
        cls,
        shape: tuple[int, ...],
        max_value: int,
        decode: Callable[[], ImageArray],
        has_alpha: bool = True,
    ) -> "Page":
        """Create a page whose pixels `decode` returns whole, from the first read on."""
        height, width, channel_count = shape
        dtype = np.min_scalar_type(max_value)

        def read_rows(top: int, bottom: int) -> ImageArray:
            pixels = decode()
            if pixels.size != height * width * channel_count:
                raise ScanError(f"corrupt image: header declares shape {shape}, got {pixels.shape}")
            return pixels.reshape(shape)[top:bottom]

        return cls(
            height=height,
            width=width,
            channel_count=channel_count,
            color_channel_count=3 if channel_count > 2 else 1,
            dtype=dtype,
            max_value=max_value,
            read=read_rows,
            has_alpha=has_alpha and channel_count in (2, 4),
            is_passthrough=max_value == 1,
            decoded_byte_count=height * width * channel_count * dtype.itemsize,
        )

    @classmethod
    def from_array(cls, pixels: ImageArray, max_value: int | None) -> "Page":
        """Wrap `pixels` of shape (height, width, channels). The array is never modified."""
        page = cls.from_decoder(pixels.shape, 255, lambda: pixels)
        return replace(page, dtype=pixels.dtype, max_value=max_value, decoded_byte_count=0)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channel_count

    def iter_bands(self) -> Iterator[ImageArray]:
        row_count = max(_BAND_PIXEL_COUNT // self.width, 1)
        for top in range(0, self.height, row_count):
            yield self.read(top, min(top + row_count, self.height))

    def crop(self, top: int, left: int, height: int, width: int) -> ImageArray:
        """Return a copy of the rectangle's intersection with the page."""
        rows = self.read(max(top, 0), min(top + height, self.height))
        return rows[:, max(left, 0) : left + width].copy()

    def assemble_bands(self, bands: Bands) -> ImageArray:
        """Return `bands` as one array, in place of the page's decoded pixels if it has any."""
        pixels = self.read(0, self.height) if self.decoded_byte_count else None
        if pixels is None or not pixels.flags.writeable:
            pixels = np.empty(self.shape, self.dtype)
        for top, band in enumerate_bands(bands):
            pixels[top : top + len(band)] = band
        return pixels


def enumerate_bands(bands: Bands) -> Iterator[tuple[int, ImageArray]]:
    """Yield each band with the index of its first row."""
    top = 0
    for band in bands:
        yield top, band
        top += len(band)


def rechunk_bands(bands: Bands, row_count: int) -> Iterator[ImageArray]:
    """Yield the same rows in bands of `row_count`. The last band may be shorter."""
    pending: list[ImageArray] = []
    for band in bands:
        while (missing_count := row_count - sum(map(len, pending))) <= len(band):
            yield (
                np.concatenate([*pending, band[:missing_count]])
                if pending
                else band[:missing_count]
            )
            pending, band = [], band[missing_count:]
        if len(band):
            pending.append(band)
    if pending:
        yield np.concatenate(pending)


@dataclass
class Metadata:
    """Format-independent metadata for conversion. A rewrite copies raw bytes instead."""

    icc: bytes | None = None
    dpi: tuple[float, float] | None = None
    exif: Ifd | None = None
    xmp_packets: list[bytes] = field(default_factory=list)
    photoshop: bytes | None = None  # Photoshop's resource blocks, which hold IPTC
    comments: list[str] = field(default_factory=list)
    text_properties: dict[str, str] = field(default_factory=dict)  # by XMP name, such as dc:title


@dataclass(kw_only=True)
class ConvertedMetadata:
    """Metadata that is true of a converted page, and valid in its format."""

    icc: bytes | None
    dpi: tuple[float, float] | None
    exif: Ifd | None
    xmp: XmpPacket
    photoshop: bytes | None
    comments: list[str]


class MaskReference(NamedTuple):
    role: str  # "repair", "protect" or "infrared"
    name: str  # the file name, without its directory
    sha256: str


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How a result is encoded, and what its XMP records about its origin."""

    format: str | None = None  # None keeps the source's
    compression: str | None = None  # for TIFF
    quality: int | None = None  # 1 to 100, for lossy JPEG, WebP and JPEG 2000
    max_side: int | None = None  # in pixels
    history: str = ""  # the models and settings, as text
    source_sha256: str = ""
    model_digests: tuple[str, ...] = ()
    masks: tuple[MaskReference, ...] = ()


# Returns a page's restored bands, or None if it is unchanged. It reads a row before yielding it.
RestoreFunction = Callable[[Page], Bands | None]


class Scan(ABC):
    """An open image file. Each format is a subclass."""

    format: ClassVar[str]
    display_name: ClassVar[str]
    # Limits on the pages that can be converted to this format.
    bit_depths: ClassVar[tuple[int, ...]] = (8, 16)
    channel_counts: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)
    max_dimension: ClassVar[int] = MAX_DIMENSION
    pages: list[Page]

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    def close(self) -> None:
        # Pages refer back to their scan, and the garbage collector would free them too late.
        vars(self).clear()

    @property
    def main_page(self) -> Page:
        restorable = [page for page in self.pages if not page.is_passthrough]
        return (
            restorable[0]
            if restorable
            else max(self.pages, key=lambda page: page.height * page.width)
        )

    def get_page_index(self, page: Page) -> int:
        """Return the zero-based index of `page` among the pages that are not passthrough."""
        return [each for each in self.pages if not each.is_passthrough].index(page)

    @property
    def decoded_byte_count(self) -> int:
        """The number of decoded bytes that must be in memory at once."""
        return self.main_page.decoded_byte_count

    def get_pages_lost_in_conversion(self) -> list[Page]:
        """Return the pages that a single-page format would lose."""
        return []

    @abstractmethod
    def read_metadata(self) -> Metadata: ...

    def note_conversion_losses(self, context: "WriteContext") -> None:  # noqa: B027
        """Add a note for each part of the file that the user must know a conversion leaves out."""

    @abstractmethod
    def rewrite(self, file: BinaryIO, context: "WriteContext") -> None:
        """Write this scan, restored, in its own format."""

    @classmethod
    def write(cls, file: BinaryIO, rendition: "Rendition", metadata: ConvertedMetadata) -> None:
        """Write a page converted from another format."""
        raise ScanError(
            f"conversion to {cls.display_name} is not supported: it cannot hold the metadata"
        )
