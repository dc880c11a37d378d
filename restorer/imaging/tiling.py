"""Splitting an image into overlapping tiles, and stitching their results."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from restorer.array_types import ImageArray

_FEATHER = 4  # adjacent tiles are blended over this many pixels on each side of their border
_RAMP = ((np.arange(2 * _FEATHER) + 0.5) / (2 * _FEATHER)).astype(np.float32)
_MIN_TILE_SIZE = 2 * _FEATHER
_MAX_BAND_SAMPLES = 18_000_000  # the limit for a row of tiles, down to _MIN_BAND_HEIGHT
_MIN_BAND_HEIGHT = 384
_ASPECTS = (1.0, 0.8, 1.25)  # tile heights to try, relative to a square tile
_AREA_TOLERANCE = 1.05
_CHUNK_SAMPLES = 200_000  # stitched rows are yielded in chunks that fit the CPU cache


@dataclass(frozen=True)
class TileInterval:
    """One tile along one axis: the window that the network reads, and its valid region."""

    start: int
    stop: int  # may exceed the image size, in which case the image is mirrored
    valid_start: int
    valid_stop: int

    @property
    def valid_slice(self) -> slice:
        """The valid region, relative to the window."""
        return slice(self.valid_start - self.start, self.valid_stop - self.start)

    def limit_halo(self, halo: int, alignment: int) -> "TileInterval":
        """Return the interval with no more context than `halo`, rounded up to `alignment`."""
        start = max((self.valid_start - halo) // alignment * alignment, self.start)
        stop = min(_round_up(self.valid_stop + halo, alignment), self.stop)
        return TileInterval(start, stop, self.valid_start, self.valid_stop)


@dataclass(frozen=True)
class TilePlan:
    rows: list[TileInterval]
    columns: list[TileInterval]


def _round_up(value: float, step: int) -> int:
    return int(-(-value // step)) * step


def compute_padded_tile_size(tile_size: int, halo: int, alignment: int) -> int:
    return _round_up(max(tile_size, _MIN_TILE_SIZE), alignment) + _round_up(2 * halo, alignment)


def _compute_intervals(
    size: int, tile_size: int, halo: int, alignment: int, may_shrink: bool
) -> list[TileInterval]:
    end, length = (
        _round_up(max(size, _MIN_TILE_SIZE), alignment),
        compute_padded_tile_size(tile_size, halo, alignment),
    )
    if end <= length:
        return [TileInterval(0, end, 0, size)]
    count = -(-(end - 2 * halo) // (length - 2 * halo))
    if may_shrink:
        length = compute_padded_tile_size(-(-(end - 2 * halo) // count), halo, alignment)
    starts = [*range(0, end - length, length - 2 * halo), end - length]
    borders = [-_FEATHER, *(start + length - halo for start in starts[:-1]), size - _FEATHER]
    return [
        TileInterval(start, start + length, max(before - _FEATHER, 0), after + _FEATHER)
        for start, (before, after) in zip(starts, pairwise(borders), strict=True)
    ]


def plan_tiles(
    shape: tuple[int, int, int], tile_size: int, halo: int, alignment: int, dynamic_shapes: bool
) -> TilePlan:
    """Return tiles of one size that cover an image of `shape` (height, width, channels).

    With `dynamic_shapes`, they have about the area of `tile_size` squared, and the least overlap.
    """
    height, width, channel_count = shape
    if not dynamic_shapes:
        return TilePlan(
            *(
                _compute_intervals(size, tile_size, halo, alignment, False)
                for size in (height, width)
            )
        )
    max_area = _AREA_TOLERANCE * compute_padded_tile_size(tile_size, halo, alignment) ** 2
    max_height = max(_MAX_BAND_SAMPLES // (width * channel_count), _MIN_BAND_HEIGHT)

    def plan_with_aspect(aspect: float) -> TilePlan:
        tile_height = min(int(aspect * tile_size**2 / min(width, tile_size)), max_height)
        rows = _compute_intervals(height, tile_height, halo, alignment, True)
        tile_width = max(int(max_area / rows[0].stop) - 2 * halo, _MIN_TILE_SIZE)
        return TilePlan(rows, _compute_intervals(width, tile_width, halo, alignment, True))

    def compute_total_area(plan: TilePlan) -> int:
        return len(plan.rows) * plan.rows[0].stop * len(plan.columns) * plan.columns[0].stop

    return min(map(plan_with_aspect, _ASPECTS), key=compute_total_area)


def _cross_fade(before: ImageArray, after: ImageArray, axis: int) -> None:
    """Blend two results for one overlap along `axis`, in place in `after`.

    Samples that are equal in both stay exact, infinities included. Masks are united.
    """
    if after.dtype == bool:
        after |= before
        return
    differs = before != after
    weights = _RAMP[::-1].reshape(-1, *[1] * (after.ndim - 1 - axis))
    values = after[differs].astype(np.result_type(after.dtype, np.float32))
    values += (before[differs] - values) * np.broadcast_to(weights, after.shape)[differs]
    after[differs] = values if after.dtype.kind == "f" else np.rint(values)


def stitch_tiles(
    plan: TilePlan, tile_rows: Iterator[list[ImageArray]]
) -> Iterator[tuple[int, ImageArray]]:
    """Stitch each row of valid regions (height, width, ...) of any dtype, modifying them.

    Yields the index of a first row, and a chunk of whole rows from there.
    """
    overlap, previous_overlap = 2 * _FEATHER, None
    for row, tiles in zip(plan.rows, tile_rows, strict=True):
        for left, right in pairwise(tiles):
            _cross_fade(left[:, -overlap:], right[:, :overlap], axis=1)
        pieces = [tile[:, :-overlap] for tile in tiles[:-1]] + [tiles[-1]]

        def join_rows(top: int, bottom: int, pieces: list[ImageArray] = pieces) -> ImageArray:
            return np.concatenate([each[top:bottom] for each in pieces], 1, dtype=pieces[0].dtype)

        # The last rows are held back, since the next band overlaps them.
        final_row_count = row.valid_stop - row.valid_start - overlap * (row is not plan.rows[-1])
        step = max(_CHUNK_SAMPLES // plan.columns[-1].valid_stop, overlap)
        for top in range(0, final_row_count, step):
            chunk = join_rows(top, min(top + step, final_row_count))
            if previous_overlap is not None and top == 0:
                _cross_fade(previous_overlap, chunk[:overlap], axis=0)
            yield row.valid_start + top, chunk
        previous_overlap = join_rows(final_row_count, final_row_count + overlap)
        # Release this band before the next is submitted.
        tiles.clear()
        pieces.clear()
