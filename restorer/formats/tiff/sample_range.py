"""The range of sample values that a TIFF page declares, which results must stay within."""

import numpy as np

from restorer.array_types import ImageArray
from restorer.formats.base import Page
from restorer.formats.ifd import Ifd, Tag


class SampleRange:
    """Limits from MinSampleValue, MaxSampleValue, SMinSampleValue and SMaxSampleValue.

    The tags are sometimes wrong, so the limits widen to include every source sample that is read.
    """

    def __init__(self, ifd: Ifd, page: Page) -> None:
        count = page.color_channel_count
        self._lower, self._upper = np.full(count, -np.inf), np.full(count, np.inf)
        for limits, tags in [
            (self._lower, (Tag.MIN_SAMPLE_VALUE, Tag.S_MIN_SAMPLE_VALUE)),
            (self._upper, (Tag.MAX_SAMPLE_VALUE, Tag.S_MAX_SAMPLE_VALUE)),
        ]:
            for tag in tags:
                if values := ifd.get_values(tag):
                    limits[:] = np.resize(values, count)
        self._is_restrictive = bool(np.isfinite([self._lower, self._upper]).any())
        if page.dtype.kind != "f":
            type_range = np.iinfo(page.dtype)
            max_value = page.max_value or type_range.max
            self._lower = np.fmax(self._lower, type_range.min).clip(max=max_value)
            self._upper = np.fmin(self._upper, max_value).clip(min=type_range.min)
            self._is_restrictive = bool(
                (self._lower > type_range.min).any() or (self._upper < max_value).any()
            )

    def observe(self, rows: ImageArray) -> None:
        """Widen the limits to include `rows`: stored samples of shape (rows, width, channels)."""
        if self._is_restrictive and rows.size:
            colors = rows[..., : len(self._lower)]
            self._lower = np.fmin(self._lower, np.fmin.reduce(np.fmin.reduce(colors)))
            self._upper = np.fmax(self._upper, np.fmax.reduce(np.fmax.reduce(colors)))

    def clip(self, rows: ImageArray) -> ImageArray:
        if self._is_restrictive:
            rows = rows.copy()
            for channel, limits in enumerate(np.c_[self._lower, self._upper].astype(rows.dtype)):
                rows[..., channel].clip(*limits, out=rows[..., channel])
        return rows
