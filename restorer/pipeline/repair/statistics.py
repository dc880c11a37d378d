"""Statistics of a repair mask that arrives in row bands."""

from collections import Counter

import numpy as np

from restorer.array_types import BoolArray, IndexArray
from restorer.imaging.filters import label_components
from restorer.results import PageResult

_FOCUS_CELL_SIZE = 128  # the cell with the most repaired pixels is the one to review first


class RepairStatistics:
    def __init__(self, width: int) -> None:
        self._row_count = self._component_count = 0
        self._cell_counts: Counter[tuple[int, int]] = Counter()
        self._last_labels: IndexArray = np.zeros(width, np.int64)  # of the last row; 0 is unmasked

    def add_band(self, mask: BoolArray) -> None:
        rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
        keys = (rows + self._row_count) // _FOCUS_CELL_SIZE << 32 | columns // _FOCUS_CELL_SIZE
        for key, count in zip(*np.unique(keys, return_counts=True), strict=True):
            self._cell_counts[divmod(int(key), 1 << 32)] += int(count)
        self._row_count += len(mask)
        if len(rows):
            self._count_components(mask)
        else:
            self._last_labels.fill(0)

    def _count_components(self, mask: BoolArray) -> None:
        """Count the band's 8-connected components, less those that merge with the rows above."""
        label_count, labels = label_components(mask)
        self._component_count += label_count - 1
        parents: dict[int, int] = {}  # union-find; the labels of the rows above are negated

        def find_root(label: int) -> int:
            while label in parents:
                parents[label] = parents.get(parents[label], parents[label])
                label = parents[label]
            return label

        above = np.pad(self._last_labels, 1)
        for offset in range(3):
            pairs = np.stack([-above[offset : offset + mask.shape[1]], labels[0]], 1)
            for upper, lower in np.unique(pairs[pairs.all(1)], axis=0).tolist():
                if (upper_root := find_root(upper)) != (lower_root := find_root(lower)):
                    parents[upper_root] = lower_root
                    self._component_count -= 1
        last_labels, inverse = np.unique(labels[-1], return_inverse=True)
        self._last_labels = np.array([find_root(label) for label in last_labels.tolist()])[inverse]

    def update_result(self, result: PageResult) -> None:
        result.defect_count = self._component_count
        if self._cell_counts:
            result.repaired = self._cell_counts.total() / (result.height * result.width)
            row, column = self._cell_counts.most_common(1)[0][0]
            result.focus = (
                min(int((row + 0.5) * _FOCUS_CELL_SIZE), result.height - 1),
                min(int((column + 0.5) * _FOCUS_CELL_SIZE), result.width - 1),
            )
