import numpy as np
import pytest

from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.polygons import Bounds
from restorer.imaging.tiling import TileInterval
from restorer.pipeline.noise_estimation import Region
from restorer.pipeline.region_weights import iter_region_weights
from restorer.pipeline.tiles import Tile

SIZE = 900


def create_region(corners):
    profile = NoiseProfile.create_noise_free(0, 1)
    coverage = corners and np.array(corners, np.float32)
    return Region(Bounds(0, 0, SIZE, SIZE), None, [profile], profile, coverage=coverage)


@pytest.mark.parametrize(("skew", "max_mount_fraction"), [(0, 0.3), (3, 0.35), (50, 1)])
def test_weights_sum_to_one_and_mount_parts_avoid_the_print(skew, max_mount_fraction):
    corners = [(850, 850 - skew), (50 + skew, 850), (50, 50 + skew), (850 - skew, 50)]
    regions, interval = (
        [create_region(None), create_region(corners)],
        TileInterval(0, SIZE, 0, SIZE),
    )
    tile, total, mount_area = Tile(None, interval, interval), np.zeros((SIZE, SIZE)), 0
    for index, part, weights in iter_region_weights(regions, tile, [40, 40]):
        total[tile.locate_valid_region(part)] += weights
        mount_area += weights.size * (index == 0)
    np.testing.assert_allclose(total, 1, atol=1e-6)
    assert 0.2 < mount_area / SIZE**2 <= max_mount_fraction
