"""Which TIFF pages are images of their own, reductions of another page, or infrared data."""

import re

import numpy as np

from restorer.array_types import FloatArray
from restorer.formats.base import Page
from restorer.formats.ifd import Tag
from restorer.formats.rendition import has_same_aspect
from restorer.formats.tiff.page import StoredPage

MAX_THUMBNAIL_SIZE = 320
_SCANNER_PROGRAM = re.compile(rb"SilverFast|VueScan|Nikon Scan", re.IGNORECASE)
_INFRARED_LABEL = re.compile(rb"^(?:IR|infra-?red)(?: channel)?\W*$", re.IGNORECASE)
_SAMPLED_PIXEL_COUNT = 1_000_000


def _sample_center(page: Page) -> FloatArray:
    """Return (rows, columns) float32 gray samples, without the film holder at the edges."""
    top, left, height = page.height // 8, page.width // 8, page.height - page.height // 8 * 2
    row_count = max(min(_SAMPLED_PIXEL_COUNT // page.width // 8, height // 8), 1)
    starts = np.unique(np.linspace(top, top + height - row_count, 8).astype(int)).tolist()
    bands = [page.read(start, start + row_count)[:, left : page.width - left] for start in starts]
    return np.concatenate(bands)[..., : page.color_channel_count].mean(-1, dtype=np.float32)


def _looks_like_infrared(visible: Page, candidate: Page, has_scanner_layout: bool) -> bool:
    """Dye film is clear in infrared, apart from dust. Silver film shows its image there."""
    samples, luminance = _sample_center(candidate), _sample_center(visible)
    darkest, low, median, high = np.percentile(samples, (3, 15, 50, 97))
    # Heavy dust dims many pixels. Ink, unlike it, is opaque on more than a few percent of a page.
    is_clear = darkest > 0.4 * median and low > 0.7 * median and high < 1.25 * median
    if has_scanner_layout:
        has_variation = samples.std() > 0 and luminance.std() > 0
        shows_image = has_variation and np.corrcoef(samples.flat, luminance.flat)[0, 1] > 0.9
        return bool(is_clear or (shows_image and candidate.dtype.itemsize > 1))
    # The back of a print is as plain, so the dark marks must be on the visible page too.
    is_dust = (samples < 0.6 * median)[:, 8:-8]
    if not is_clear or is_dust.sum() < 20:
        return False
    surroundings = np.maximum(luminance[:, :-16], luminance[:, 16:])
    return bool((luminance[:, 8:-8] < 0.8 * surroundings)[is_dust].mean() > 0.7)


def _is_infrared(visible: StoredPage, candidate: StoredPage, others: list[StoredPage]) -> bool:
    """`others` are the pages between the two, which a scanner uses for a preview."""
    page, tags = candidate.page, (Tag.PAGE_NAME, Tag.IMAGE_DESCRIPTION)
    is_color = visible.page.color_channel_count == 3
    if any(_INFRARED_LABEL.match(candidate.ifd.get_bytes(tag) or b"") for tag in tags):
        return True
    if candidate.is_mask or (candidate.is_reduced and is_color):
        return True
    ifds = (visible.ifd, candidate.ifd)
    names = [ifd.get_bytes(tag) or b"" for ifd in ifds for tag in (Tag.SOFTWARE, Tag.XMP)]
    is_from_scanner = any(map(_SCANNER_PROGRAM.search, names))
    if page.dtype != visible.page.dtype or not (is_color or is_from_scanner or others):
        return False
    if is_from_scanner and others and page.dtype.itemsize > 1:
        return True
    has_scanner_layout = bool(others) or (is_from_scanner and page.dtype.itemsize > 1 and is_color)
    return _looks_like_infrared(visible.page, page, has_scanner_layout)


def _find_infrared(pages: list[StoredPage], index: int) -> StoredPage | None:
    """An infrared page is a gray page of the same size, after the image or after its preview."""
    visible, previews = pages[index], list[StoredPage]()
    for position in range(index + 1, min(index + 4, len(pages))):
        candidate = pages[position]
        if candidate.page.shape == (visible.page.height, visible.page.width, 1):
            # In a document, each page has a thumbnail, and gray pages follow each other.
            following = pages[position + 1 : position + 2]
            is_document = any(
                each.page.channel_count == 1 or each.is_reduced for each in following
            ) and not (candidate.is_mask or candidate.is_reduced)
            is_eligible = candidate.can_hold_infrared and not is_document
            return candidate if is_eligible and _is_infrared(visible, candidate, previews) else None
        if not has_same_aspect(visible.page, candidate.page.height, candidate.page.width):
            return None
        previews.append(candidate)
    return None


def _find_parent(reduced: StoredPage, candidates: list[StoredPage]) -> StoredPage | None:
    """A slide's label is flagged as reduced too, but has another aspect and is no thumbnail."""
    height, width, _ = reduced.page.shape
    matches = (each for each in candidates if has_same_aspect(each.page, height, width))
    is_thumbnail = max(height, width) <= MAX_THUMBNAIL_SIZE and not reduced.layout.is_tiled
    return candidates[0] if is_thumbnail and candidates else next(matches, None)


def assign_roles(pages: list[StoredPage]) -> None:
    """Set `is_passthrough`, `infrared`, `parent` and `reductions` on `pages`, in file order."""
    # The largest page is never a reduction, whatever its NewSubfileType.
    max(pages, key=lambda each: each.page.height * each.page.width).is_reduced = False
    infrared_pages = set()
    for index, stored in enumerate(pages):
        page = stored.page
        page.is_passthrough |= stored.is_mask or stored.is_reduced
        if not page.is_passthrough and (infrared := _find_infrared(pages, index)):
            page.infrared, infrared.is_reduced = infrared.page, False
            infrared.page.is_passthrough = True
            infrared_pages.add(infrared)
    images = [not (each.is_reduced or each.is_mask) for each in pages]
    # Reductions follow their image, unless the file begins with one.
    order = range(len(pages)) if images[0] else range(len(pages) - 1, -1, -1)
    nearest: list[StoredPage] = []
    for index in order:
        if images[index]:
            is_skipped = pages[index] in infrared_pages and pages[index - 1].page.channel_count > 1
            nearest = nearest if is_skipped else [pages[index], *nearest[:1]]
        elif pages[index].is_reduced and not pages[index].is_mask:
            first_image = [pages[images.index(True)]] if any(images) else []
            if parent := _find_parent(pages[index], nearest or first_image):
                pages[index].parent = parent
                parent.reductions.append(pages[index])
