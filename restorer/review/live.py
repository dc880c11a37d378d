"""Processes a window of a page with edits that are not applied yet, through the one pipeline."""

import threading
import weakref
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np

from restorer.api import Restorer
from restorer.array_types import ImageArray
from restorer.batch.reapply import load_job_inputs
from restorer.edits import BrushStroke, ProtectedRegion, RejectedRepair, rasterize_shapes
from restorer.errors import ScanError, UsageError, convert_to_scan_error
from restorer.formats.io import open_scan
from restorer.formats.masks import read_mask
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.review.page_reader import list_viewable_pages
from restorer.review.page_view import PageView
from restorer.review.pyramid import downsample, get_tile_window
from restorer.review.scan_record import ScanRecord

MAX_LIVE_PIXEL_COUNT = 16_000_000
_MAX_CONCURRENT_WINDOW_COUNT = 2  # each takes one core, and memory for its rows
Window = tuple[int, int, int, int]  # top, left, height, width
Box = tuple[int, int, int, int]  # top, left, bottom, right


def _create_stack(owner: object) -> ExitStack:
    """A stack that closes once no request refers to `owner` any more."""
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack


class _SourcePage:
    """An open source page, with what stays valid from one edit to the next."""

    def __init__(self, record: ScanRecord, position: int) -> None:
        if not record.source_file:
            raise ScanError("the edits cannot be previewed without the source")
        self.key = (record.version, position)
        self.inputs = load_job_inputs(record.result)
        self.scan = _create_stack(self).enter_context(open_scan(record.source_file.path))
        self.page = list_viewable_pages(self.scan)[position]
        self.estimates: dict[tuple[ProtectedRegion, ...], NoiseEstimate] = {}
        # A result without edits has a mask that is exactly what detection finds.
        path = record.get_mask_path(self.scan.get_page_index(self.page))
        self.detected_mask = None
        if path and not record.result.file_result.edits_digest:
            self.detected_mask = read_mask(path, self.page.height, self.page.width)


class _EditedPage:
    """A source page with the pipeline, masks and noise estimate of one set of edits."""

    def __init__(self, source: _SourcePage, record: ScanRecord, restorer: Restorer) -> None:
        self.source, self.edits, inputs = source, record.edits, source.inputs
        masks = restorer.load_masks(
            source.scan,
            source.page,
            _create_stack(self),
            user_masks={index: Path(path) for index, path in inputs.user_masks},
            protect_masks={index: Path(path) for index, path in inputs.protect_masks},
            infrared_path=Path(inputs.infrared_path) if inputs.infrared_path else None,
            shapes=self.edits.shapes,
        )
        if restorer.settings.repair and not masks.user:
            masks = replace(masks, user=source.detected_mask)
        for page in filter(None, (source.page, masks.infrared)):
            page.read(0, 1)  # a format that is decoded whole must not be decoded by two threads
        self._masks, self._pipeline = masks, restorer.select_pipeline(masks)
        # Of all edits, only protected regions affect the noise estimate.
        regions = tuple(each for each in self.edits.shapes if isinstance(each, ProtectedRegion))
        if regions not in source.estimates:
            source.estimates = {regions: self._pipeline.estimate_noise(source.page, masks.protect)}
        self._estimate = source.estimates[regions]

    def restore_window(self, window: Window) -> ImageArray:
        """Return the color channels of `window` in the source's dtype. Thread-safe."""
        page = self.source.page
        pixels, _ = self._pipeline.restore_window(page, window, self._estimate, self._masks)
        return pixels[..., : page.color_channel_count]


def _has_only_local_edits(record: ScanRecord) -> bool:
    """Whether the saved result is right everywhere but under strokes and rejected repairs."""
    edits, file_result = record.edits, record.result.file_result
    return (
        (edits.strength, edits.repair) == (None, None)
        and not any(isinstance(shape, ProtectedRegion) for shape in edits.shapes)
        and not file_result.edits_digest
        and record.output_sha256 == file_result.output_sha256
        and not file_result.settings.keys() & {"format", "max_side", "quality"}
    )


def _find_edited_box(record: ScanRecord, view: PageView, tile: Window) -> Box:
    """The bounding box of the shapes within `tile`, relative to it. It is empty without any."""
    (top, left, height, width), layout = tile, view.layout
    mask = np.zeros((height, width), bool)
    for shape_type in (BrushStroke, RejectedRepair):
        if read_rows := rasterize_shapes(
            record.edits.shapes, shape_type, layout.page_index or 0, layout.height, left + width
        ):
            mask |= read_rows(top, top + height)[:, left:]
    x, y, box_width, box_height = cv2.boundingRect(mask.view(np.uint8))
    return y, x, y + box_height, x + box_width


class LiveRenderer:
    """Keeps one engine loaded, and the last page open. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window_slots = threading.Semaphore(_MAX_CONCURRENT_WINDOW_COUNT)
        self._restorer: Restorer | None = None
        self._edited_page: _EditedPage | None = None

    def render_tile(
        self, record: ScanRecord, view: PageView, level: int, row: int, column: int, box: Box | None
    ) -> ImageArray:
        """Return a tile as the edited result will have it, as uint16 (height, width, 1 or 3).

        Outside `box`, the visible part relative to the tile, it may show the saved result.
        """
        layout, factor = view.layout, 2**level
        tile = get_tile_window(layout.height, layout.width, level, row, column)
        top, left, height, width = tile
        saved = view.get_pyramid("after" if record.output_file else "before")
        pixels = saved.get_tile(level, row, column).copy()
        if _has_only_local_edits(record):
            box = _find_edited_box(record, view, tile)
        first_y, first_x, stop_y, stop_x = box or (0, 0, height, width)
        y, x = (max(start, 0) // factor * factor for start in (first_y, first_x))
        stop_y = min(-(-stop_y // factor) * factor, height)
        stop_x = min(-(-stop_x // factor) * factor, width)
        if layout.page_index is None or stop_y <= y or stop_x <= x:
            return pixels
        if (stop_y - y) * (stop_x - x) > MAX_LIVE_PIXEL_COUNT:
            raise UsageError(f"a preview is limited to {MAX_LIVE_PIXEL_COUNT:,} pixels: zoom in")
        part = self._render_window(
            record, view, (top + y, left + x, stop_y - y, stop_x - x), factor
        )
        pixels[y // factor :, x // factor :][: part.shape[0], : part.shape[1]] = part
        return pixels

    def _render_window(
        self, record: ScanRecord, view: PageView, window: Window, factor: int
    ) -> ImageArray:
        with self._window_slots, convert_to_scan_error():
            pixels = self._get_edited_page(record, view.layout.position).restore_window(window)
        return downsample(view.reference.value_range.quantize(pixels), factor)

    def _get_edited_page(self, record: ScanRecord, position: int) -> _EditedPage:
        with self._lock:
            edited = self._edited_page
            if edited is None or edited.source.key != (record.version, position):
                edited = self._edited_page = None  # free the previous page first
            if edited is None or edited.edits != record.edits:
                source = edited.source if edited else _SourcePage(record, position)
                options = msgspec.structs.asdict(record.edits.apply_to(source.inputs.settings))
                self._restorer = self._restorer or Restorer(**options)
                restorer = self._restorer.with_settings(**options)
                edited = self._edited_page = _EditedPage(source, record, restorer)
            return edited
