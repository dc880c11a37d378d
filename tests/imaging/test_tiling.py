import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from restorer.imaging.tiling import plan_tiles, stitch_tiles

sizes = st.integers(1, 400)
geometry = st.sampled_from([(48, 8), (40, 8), (16, 4), (12, 1)])


@settings(max_examples=200)
@given(sizes, sizes, st.integers(1, 300), geometry, st.booleans())
def test_stitching_the_tiles_reproduces_the_image(
    height, width, tile_size, geometry, dynamic_shapes
):
    image = np.random.default_rng(0).random((height, width, 2), np.float32)
    plan = plan_tiles((height, width, 1), tile_size, *geometry, dynamic_shapes)
    bands = (
        [
            image[row.valid_start : row.valid_stop, column.valid_start : column.valid_stop].copy()
            for column in plan.columns
        ]
        for row in plan.rows
    )
    tops, chunks = zip(*stitch_tiles(plan, bands), strict=True)
    assert np.array_equal(np.concatenate(chunks), image)
    assert list(tops) == [0, *np.cumsum([len(chunk) for chunk in chunks[:-1]])]


@given(st.integers(1, 30000), st.integers(1, 30000), st.integers(64, 2000), geometry, st.booleans())
def test_tiles_are_aligned_equal_and_valid_only_within_the_halo(
    height, width, tile_size, geometry, dynamic_shapes
):
    halo, alignment = geometry
    plan = plan_tiles((height, width, 1), tile_size, halo, alignment, dynamic_shapes)
    for intervals, size in ((plan.rows, height), (plan.columns, width)):
        assert len({interval.stop - interval.start for interval in intervals}) == 1
        for interval in intervals:
            assert interval.start % alignment == interval.stop % alignment == 0
            assert interval.start == 0 or interval.valid_start - interval.start >= halo - 4
            assert interval.stop >= size or interval.stop - interval.valid_stop >= halo - 4


def test_adjacent_tiles_are_cross_faded():
    plan = plan_tiles((8, 200, 1), 64, 40, 8, dynamic_shapes=False)
    tiles = [
        np.full((8, column.valid_stop - column.valid_start), index, np.float32)
        for index, column in enumerate(plan.columns)
    ]
    ((_, result),) = stitch_tiles(plan, iter([tiles]))
    steps = np.diff(result[0])
    assert steps.min() == 0 and 0 < steps.max() <= 1 / 8


def test_narrow_image_gets_wide_tiles():
    plan = plan_tiles((200, 100_000, 1), 1280, 48, 8, dynamic_shapes=True)
    assert sum(interval.stop - interval.start for interval in plan.columns) < 102_000
