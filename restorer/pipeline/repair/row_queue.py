"""A first-in, first-out buffer of image rows."""

from collections import deque

import numpy as np

from restorer.array_types import ImageArray


class RowQueue:
    """Holds consecutive row bands of any height, addressed by their row in the page."""

    def __init__(self, top: int) -> None:
        self.bottom = top
        self._bands: deque[tuple[int, ImageArray]] = deque()

    def append(self, band: ImageArray) -> None:
        self._bands.append((self.bottom, band))
        self.bottom += len(band)

    def read(self, top: int, bottom: int) -> ImageArray:
        """Return a copy of rows `top` to `bottom`."""
        parts = [band[max(top - y, 0) : bottom - y] for y, band in self._bands if y < bottom]
        return np.concatenate(parts)

    def discard_rows(self, bottom: int) -> None:
        """Release the bands that lie wholly above row `bottom`."""
        while self._bands and self._bands[0][0] + len(self._bands[0][1]) <= bottom:
            self._bands.popleft()
