"""The pipeline's memory does not grow with a page's height."""

import tracemalloc
from dataclasses import replace

import numpy as np
from helpers import add_noise, load_test_image, quantize_image

from restorer import Restorer
from restorer.formats.base import Page
from restorer.results import PageResult

PERIOD = quantize_image(add_noise(load_test_image()))[..., None]


def measure_peak_bytes(restorer, height):
    """Return the peak of array memory while a page of `height` rows streams from a generator."""

    def read_rows(top, bottom):
        return PERIOD.take(range(top, bottom), axis=0, mode="wrap")

    page = replace(Page.from_array(PERIOD, 65535), height=height, read=read_rows)
    tracemalloc.start()
    try:
        bands = restorer.pipeline.restore_page(page, PageResult(height=height, width=page.width))
        assert sum(map(len, bands)) == height
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_peak_memory_is_independent_of_page_height():
    restorer = Restorer("fast", jobs=1)
    heights = 5_000, 17_000
    short_peak, tall_peak = (measure_peak_bytes(restorer, height) for height in heights)
    added_pixel_bytes = np.ptp(heights) * PERIOD[0].nbytes
    assert tall_peak - short_peak < added_pixel_bytes / 2
    assert tall_peak < 80e6
