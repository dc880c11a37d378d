"""One page as it is written: restored, reduced to `max_side`, and in the output's pixel format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from restorer.array_types import ImageArray
from restorer.formats import icc
from restorer.formats.base import Bands, Page, RestoreFunction, WriteOptions
from restorer.formats.downscaling import Downscaler, downscale_bands, fit_size
from restorer.formats.pixel_conversion import convert_pixels, expand_color_key, preserve_color_key

_PREVIEW_SIZE = 512


@dataclass
class WriteContext:
    """What the pages of one result share."""

    options: WriteOptions
    restore_page: RestoreFunction
    format: str  # of the result
    is_converted: bool
    notes: list[str] = field(default_factory=list)  # for the user

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def note_removed_c2pa(self) -> None:
        self.add_note("the C2PA manifest signs the source's bytes, so it was left out")

    def note_removed_georeferencing(self) -> None:
        self.add_note("the georeferencing does not apply to the new size, so it was left out")

    def note_removed_layers(self) -> None:
        self.add_note("Photoshop's layers hold the uncleaned image, so they were left out")

    def get_output_size(self, page: Page) -> tuple[int, int]:
        max_side = self.options.max_side or max(page.height, page.width)
        return fit_size(page.height, page.width, max_side, max_side)


def derive_page(page: Page, **changes: Any) -> Page:
    """Describe pixels that are computed from `page`. They arrive as bands, and not by `read`."""
    return replace(page, decoded_byte_count=0, color_key=None, **changes)


def get_depth(bit_depth: int) -> dict[str, Any]:
    """Return the fields of a Page with 8, 16 or 32 bits."""
    return {"dtype": np.dtype(f"u{bit_depth // 8}"), "max_value": 2**bit_depth - 1}


class Rendition:
    """`page` describes the pixels that `iter_bands` yields. They can be iterated once."""

    def __init__(self, source: Page, context: WriteContext) -> None:
        self.source, self.page, self.context = source, source, context
        height, width = context.get_output_size(source)
        self.scale = max(height, width) / max(source.height, source.width)
        self.is_resized = self.scale < 1
        restored = context.restore_page(source)
        self.is_modified = restored is not None or self.is_resized
        self._bands: Bands = restored or source.iter_bands()
        self._observers: list[Callable[[ImageArray], object]] = []
        self._pixels: ImageArray | None = None
        self._preview_bands: list[ImageArray] = []
        if source.color_key is not None:
            self._apply_color_key(to_alpha=self.is_resized or context.is_converted)
        if self.is_resized:
            if (self.page.max_value or 255) < 255:  # filtering produces intermediate values
                self.convert(**get_depth(8))
            self._bands = downscale_bands(self._bands, self.page, height, width)
            self.page = derive_page(self.page, height=height, width=width)

    def _apply_color_key(self, to_alpha: bool) -> None:
        page = self.source
        self._bands = preserve_color_key(self._bands, page)
        if to_alpha and any((band == page.color_key).all(-1).any() for band in page.iter_bands()):
            self._bands = (expand_color_key(band, page) for band in self._bands)
            self.page = derive_page(page, channel_count=page.channel_count + 1, has_alpha=True)

    def convert(self, **changes: Any) -> None:
        """Change the depth or the channels, given as fields of Page."""
        source = self.page
        if any(getattr(source, name) != value for name, value in changes.items()):
            target = self.page = derive_page(source, **changes)
            self._bands = (convert_pixels(band, source, target) for band in self._bands)

    def expand_to_rgb(self) -> None:
        extra_count = self.page.channel_count - self.page.color_channel_count
        self.convert(color_channel_count=3, channel_count=3 + extra_count)

    def match_profile(self, profile: bytes | None) -> bytes | None:
        """Return `profile` in a form that fits the pixels, which may be expanded to RGB for it."""
        channel_count = icc.get_color_channel_count(profile or b"")
        if not profile or channel_count == self.page.color_channel_count:
            return profile
        if channel_count == 3:  # as for a palette of gray entries
            self.expand_to_rgb()
            return profile
        if channel_count == 1 and (expanded := icc.expand_gray_profile(profile)):
            return expanded
        self.context.add_note("the ICC profile does not apply to these pixels, and was left out")
        return None

    def add_observer(self, observer: Callable[[ImageArray], object]) -> None:
        """Call `observer` with each band, after the consumer of `iter_bands` has had it."""
        self._observers.append(observer)

    def iter_bands(self) -> Iterator[ImageArray]:
        if self._pixels is not None:
            yield from Page.from_array(self._pixels, self.page.max_value).iter_bands()
            return
        for band in self._bands:
            yield band
            for observer in self._observers:
                observer(band)

    def assemble_pixels(self) -> ImageArray:
        """Return all pixels as (height, width, channels)."""
        if self._pixels is None:
            self._pixels = self.page.assemble_bands(self.iter_bands())
        return self._pixels

    def keep_preview(self) -> None:
        """Keep a reduced copy while the bands stream, so that thumbnails need no whole page."""
        size = fit_size(self.page.height, self.page.width, _PREVIEW_SIZE, _PREVIEW_SIZE)
        downscaler = Downscaler(self.page, *size)
        self.add_observer(lambda band: self._preview_bands.append(downscaler.add(band)))

    def render_thumbnail(self, max_height: int, max_width: int) -> ImageArray:
        """Return the page as uint8 RGB within the limits, which it fills if their aspect is its."""
        previews = self._preview_bands
        pixels = np.concatenate(previews) if previews else self.assemble_pixels()
        page = derive_page(self.page, height=pixels.shape[0], width=pixels.shape[1])
        size = fit_size(page.height, page.width, max_height, max_width)
        if has_same_aspect(page, max_height, max_width):
            size = max_height, max_width
        target = derive_page(page, channel_count=3, color_channel_count=3, **get_depth(8))
        thumbnail = convert_pixels(Downscaler(page, *size).add(pixels), page, target)
        return np.ascontiguousarray(thumbnail)


def has_same_aspect(page: Page, height: int, width: int) -> bool:
    """Whether `height` x `width` is a reduction of `page`, give or take the rounding of sizes."""
    scale = max(height, width) / max(page.height, page.width)
    error = max(abs(page.height * scale - height), abs(page.width * scale - width))
    return height <= page.height and width <= page.width and error <= 2 + 0.01 * min(height, width)
