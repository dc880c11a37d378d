"""Per-scan edits made in a review: setting overrides, and vector shapes that become masks.

Coordinates are in the page's stored pixel order, before any orientation tag is applied.
"""

import hashlib
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from restorer.array_types import BoolArray
from restorer.settings import Settings

MAX_BRUSH_RADIUS = 500
Coordinate = Annotated[int, Meta(ge=0, le=1_000_000)]
Points = Annotated[tuple[tuple[Coordinate, Coordinate], ...], Meta(min_length=1)]  # (x, y)


class _Shape(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    page: Annotated[int, Meta(ge=0)] = 0


class RejectedRepair(_Shape, frozen=True, kw_only=True, tag="rejected_repair"):
    """An area that is denoised but never repaired, as closed contours under the even-odd rule."""

    contours: Annotated[tuple[Points, ...], Meta(min_length=1)]

    def get_row_range(self) -> tuple[int, int]:
        rows = [y for contour in self.contours for _, y in contour]
        return min(rows), max(rows) + 1

    def rasterize(self, mask: BoolArray, top: int) -> None:
        import cv2
        import numpy as np

        contours = [np.array(contour, np.int32) for contour in self.contours]
        cv2.fillPoly(mask.view(np.uint8), contours, (1,), offset=(0, -top))


class BrushStroke(_Shape, frozen=True, kw_only=True, tag="brush_stroke"):
    """An area to repair in addition to what is detected: all pixels within `radius` of a path."""

    points: Points
    radius: Annotated[float, Meta(ge=0.5, le=MAX_BRUSH_RADIUS)]

    def get_row_range(self) -> tuple[int, int]:
        rows = [y for _, y in self.points]
        return min(rows) - int(self.radius), max(rows) + int(self.radius) + 1

    def rasterize(self, mask: BoolArray, top: int) -> None:
        # Exact distances: OpenCV's thick lines shift by a pixel where a band clips them.
        import numpy as np

        extent, (height, width) = int(self.radius), mask.shape
        for (x0, y0), (x1, y1) in pairwise((self.points[0], *self.points)):
            first_row = max(min(y0, y1) - extent - top, 0)
            stop_row = min(max(y0, y1) + extent + 1 - top, height)
            first_column = max(min(x0, x1) - extent, 0)
            stop_column = min(max(x0, x1) + extent + 1, width)
            if first_row >= stop_row or first_column >= stop_column:
                continue
            y = np.arange(first_row, stop_row)[:, None] + top - y0
            x = np.arange(first_column, stop_column) - x0
            dx, dy = x1 - x0, y1 - y0
            fraction = ((x * dx + y * dy) / max(dx * dx + dy * dy, 1)).clip(0, 1)
            distance = np.hypot(x - fraction * dx, y - fraction * dy)
            mask[first_row:stop_row, first_column:stop_column] |= distance <= self.radius


class ProtectedRegion(_Shape, frozen=True, kw_only=True, tag="protected_region"):
    """A rectangle whose pixels are neither denoised nor repaired."""

    x: Coordinate
    y: Coordinate
    width: Annotated[int, Meta(ge=1, le=1_000_000)]
    height: Annotated[int, Meta(ge=1, le=1_000_000)]

    def get_row_range(self) -> tuple[int, int]:
        return self.y, self.y + self.height

    def rasterize(self, mask: BoolArray, top: int) -> None:
        rows = slice(max(self.y - top, 0), self.y + self.height - top)
        mask[rows, self.x : self.x + self.width] = True


Shape = RejectedRepair | BrushStroke | ProtectedRegion


class ScanEdits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The edits of one scan. A setting of None inherits the value of the run and its rules."""

    strength: Annotated[float, Meta(ge=0, le=2)] | None = None
    repair: bool | None = None
    shapes: tuple[Shape, ...] = ()

    def apply_to(self, settings: Settings) -> Settings:
        overrides = {"strength": self.strength, "repair": self.repair}
        return msgspec.structs.replace(
            settings, **{name: value for name, value in overrides.items() if value is not None}
        )

    def compute_digest(self) -> str:
        """A hash that identifies these edits, or "" if there are none."""
        if self == NO_EDITS:
            return ""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:32]


NO_EDITS = ScanEdits()


def rasterize_shapes(
    shapes: Iterable[Shape], shape_type: type[Shape], page_index: int, height: int, width: int
) -> Callable[[int, int], BoolArray] | None:
    """Return a reader for the union of one page's shapes of `shape_type`, or None without any.

    The reader maps (top, bottom) to a bool array of shape (bottom - top, width). A pixel's value
    does not depend on the row range that it is read in.
    """
    import numpy as np  # not at module level: the planner loads edits without needing numpy

    selected = [
        (shape, *shape.get_row_range())
        for shape in shapes
        if isinstance(shape, shape_type) and shape.page == page_index
    ]

    def read_rows(top: int, bottom: int) -> BoolArray:
        bottom = min(bottom, height)
        mask = np.zeros((bottom - top, width), bool)
        for shape, first_row, stop_row in selected:
            if first_row < bottom and stop_row > top:
                shape.rasterize(mask, top)
        return mask

    return read_rows if selected else None
