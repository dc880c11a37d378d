"""What a detector proposes for a tile, and the sparse form in which it awaits the decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.imaging.defect_selection import Components


class TileInput(NamedTuple):
    """One tile's window. All arrays share its height and width."""

    pixels: ImageArray  # the color channels, with no-data filled in
    denoised: ImageArray | None  # likewise; only with infrared
    infrared: ImageArray | None  # (height, width), as stored


@dataclass
class Proposal:
    """The repair that a detector would make at each pixel of a tile.

    It depends on the scan alone. Decisions and masks only choose among its pixels, which is why a
    saved mask reproduces a repair, and an edit of it changes nothing elsewhere.
    """

    residuals: list[FloatArray]  # (height, width) for each plane of the color space
    grain_weight: FloatArray  # (height, width): 1 where the result lacks the scan's grain
    is_filled: BoolArray  # where the residuals hold a repair
    is_confident: BoolArray  # the subset that may serve as context for filling a user's stroke
    candidates: IndexArray  # the flat indices of the subset that the decision rule considers
    evidence: FloatArray  # (len(Evidence), len(candidates))


class Detector(Protocol):
    halo: int
    lookahead: int  # rows beyond a component that `select_components` must have seen

    def propose_repairs(self, tile: TileInput) -> Proposal:
        """Called from any thread."""

    def add_evidence(self, rows: IndexArray, columns: IndexArray, evidence: FloatArray) -> None:
        """Receives every candidate once, before `select_components` needs it."""

    def select_components(self, components: Components, evidence: FloatArray) -> BoolArray:
        """Return whether each component is a defect."""


class SparsePixels(NamedTuple):
    """Replacements for some pixels of a page."""

    rows: IndexArray
    columns: IndexArray
    values: ImageArray  # (colors, count), in the page's dtype
    evidence: FloatArray  # (any, count)

    @classmethod
    def concatenate(cls, parts: Sequence["SparsePixels"]) -> "SparsePixels":
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def select(self, mask: BoolArray) -> "SparsePixels":
        indices = np.flatnonzero(mask)
        return SparsePixels(*(array.take(indices, axis=-1) for array in self))

    def select_rows(self, top: int, bottom: int) -> "SparsePixels":
        return self.select((self.rows >= top) & (self.rows < bottom))
