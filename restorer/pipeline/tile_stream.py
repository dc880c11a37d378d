"""Running a tile processor over a page: bands of rows in, stitched rows out, in bounded memory."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import islice

import numpy as np

from restorer.array_types import FloatArray, ImageArray
from restorer.formats.base import Page
from restorer.imaging.tiling import TilePlan, stitch_tiles
from restorer.pipeline.runtime import Runtime
from restorer.pipeline.tile_processors import TileProcessor, TileResult
from restorer.pipeline.tiles import RowBand, Tile


def stream_tiles(
    page: Page,
    protect_mask: Page | None,
    plan: TilePlan,
    processor: TileProcessor,
    runtime: Runtime,
    block_statistics: list[FloatArray],
) -> Iterator[tuple[ImageArray, ImageArray]]:
    """Yield chunks of source rows with their results, and extend `block_statistics`."""
    upcoming = zip(plan.rows, _read_bands(page, plan, protect_mask), strict=True)
    in_flight: deque[tuple[RowBand, list[Future[TileResult]]]] = deque()

    def submit_bands(count: int) -> None:
        for row, band in islice(upcoming, count):
            tiles = (Tile(band, row, column) for column in plan.columns)
            futures = [runtime.pool.submit(processor.process_tile, tile) for tile in tiles]
            in_flight.append((band, futures))

    def collect_pixels(futures: list[Future[TileResult]]) -> list[ImageArray]:
        results = [future.result() for future in futures]
        futures.clear()
        block_statistics.extend(each for result in results for each in result.block_statistics)
        return [result.pixels for result in results]

    def iter_tile_rows() -> Iterator[list[ImageArray]]:
        submit_bands(max(-(-runtime.thread_count // len(plan.columns)), 1))
        while in_flight:
            submit_bands(1)
            yield collect_pixels(in_flight[0][1])
            in_flight.popleft()

    try:
        for top, pixels in stitch_tiles(plan, iter_tile_rows()):
            band = in_flight[0][0]
            yield band.pixels[top - band.top :][: len(pixels)], pixels
    finally:
        for _, futures in in_flight:
            for future in futures:
                future.cancel()


def _read_bands(page: Page, plan: TilePlan, protect_mask: Page | None) -> Iterator[RowBand]:
    """Read each row of `page` once, since reading may mean decompressing."""
    band = None
    for row in plan.rows:
        top, bottom = row.start, min(row.stop, page.height)
        if band is None:
            pixels = page.read(top, bottom)
            pixels = pixels if pixels.flags.owndata else pixels.copy()
        else:
            first_unread = band.top + len(band.pixels)
            new_rows = [page.read(first_unread, bottom)] if first_unread < bottom else []
            pixels = np.concatenate([band.pixels[top - band.top :], *new_rows], dtype=pixels.dtype)
            del new_rows
        band = RowBand(top, pixels, protect_mask.read(top, bottom) if protect_mask else None)
        yield band
