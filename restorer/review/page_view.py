"""Renders one page of a scan for display: thumbnail, tiles, crops and its list of repairs."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.formats.masks import read_mask
from restorer.review.display import DisplayCurve, DisplayMode
from restorer.review.page_reader import PageReader
from restorer.review.pyramid import Pyramid
from restorer.review.repairs import Repair, find_repairs
from restorer.review.scan_record import ScanRecord

Layer = Literal["before", "after", "removed"]
_MAX_VIEW_COUNT = 4
_MAX_INACTIVE_BYTES = 150_000_000  # held by the views other than the one last used


class PageView:
    """Thread-safe. Each part is computed once, on first use."""

    def __init__(self, record: ScanRecord, position: int) -> None:
        self._record, self.layout = record, record.get_page_layouts()[position]
        self._page_result = record.get_page_result(self.layout.page_index)
        self._futures: dict[Hashable, Future[Any]] = {}
        self._pyramids: list[Pyramid] = []

    @property
    def byte_count(self) -> int:
        return sum(pyramid.byte_count for pyramid in self._pyramids)

    def _compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Concurrent callers share one computation. A failed one is tried again by the next."""
        created: Future[T] = Future()
        future: Future[T] = self._futures.setdefault(key, created)
        if future is created:
            try:
                future.set_result(compute())
            except Exception as error:
                del self._futures[key]
                future.set_exception(error)
        return future.result()

    def get_pyramid(self, layer: Literal["before", "after"]) -> Pyramid:
        return self._compute_once(layer, partial(self._create_pyramid, layer))

    def _create_pyramid(self, layer: str) -> Pyramid:
        source, output = self._record.source_file, self._record.output_file
        version = source if layer == "before" else output
        if version is None:
            raise ScanError(f"the {'source' if layer == 'before' else 'result'} is not available")
        reference = self.get_pyramid("before").reader if layer == "after" and source else None
        pyramid = Pyramid(PageReader(version.path, self.layout.position, reference))
        self._pyramids.append(pyramid)
        return pyramid

    @property
    def reference(self) -> PageReader:
        """The reader that sets the geometry and the tone curve: the source's, if available."""
        return self.get_pyramid("before" if self._record.source_file else "after").reader

    def get_curve(self, mode: DisplayMode) -> DisplayCurve:
        reader = self.reference
        fit = partial(DisplayCurve.fit, reader.thumbnail, mode, reader.is_high_depth)
        return self._compute_once(("curve", mode), fit)

    def render_thumbnail(self, mode: DisplayMode) -> ImageArray:
        """A uint8 (height, width, 1 or 3) thumbnail in stored orientation."""
        return self.get_curve(mode).render(self.reference.thumbnail)

    def render_layer(
        self,
        layer: Layer,
        mode: DisplayMode,
        read: Callable[[Literal["before", "after"]], ImageArray],
        level: int = 0,
    ) -> ImageArray:
        """Render as uint8 the uint16 (height, width, channels) pixels that `read` returns."""
        curve = self.get_curve(mode)
        if layer != "removed":
            return curve.render(read(layer))
        reader, result = self.reference, self._page_result
        residual_rms = reader.convert_noise_level(result.removed) if result else 0
        # Averaging shrinks grain, so a reduced level is amplified more.
        return curve.render_residual(read("before"), read("after"), residual_rms / 2 ** (level / 2))

    def find_repairs(self, window: tuple[int, int, int, int] | None = None) -> list[Repair]:
        return self._compute_once(("repairs", window), partial(self._find_repairs, window))

    def _find_repairs(self, window: tuple[int, int, int, int] | None) -> list[Repair]:
        layout, result = self.layout, self._page_result
        path = self._record.get_mask_path(layout.page_index)
        if not (path and result and result.repaired):
            return []
        mask = read_mask(path, layout.height, layout.width)
        before, after = self.get_pyramid("before").reader, self.get_pyramid("after").reader
        return find_repairs(
            lambda top, bottom: mask.read(top, bottom)[..., 0], before, after, window
        )


class PageViewCache:
    """The most recently used views, within a memory bound."""

    def __init__(self) -> None:
        self._views: OrderedDict[tuple[str, int], PageView] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, record: ScanRecord, position: int) -> PageView:
        """Raises IndexError if the scan has no page at `position`."""
        key, created = (record.version, position), PageView(record, position)
        with self._lock:
            view = self._views.setdefault(key, created)
            self._views.move_to_end(key)
            while len(self._views) > _MAX_VIEW_COUNT or (
                sum(each.byte_count for each in self._views.values() if each is not view)
                > _MAX_INACTIVE_BYTES
            ):
                self._views.popitem(last=False)
        return view
