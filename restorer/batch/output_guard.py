"""The check that precedes every write to an output directory."""

import os
from functools import cache
from pathlib import Path

from restorer.batch.journal import OutputState
from restorer.errors import ScanError
from restorer.utils.filesystem import FileId, get_file_id


class OutputGuard:
    """`output_root` has the journal. It, `source` and `output_directory` are resolved paths."""

    def __init__(
        self,
        output_root: Path,
        overwrite: bool = False,
        source: Path | None = None,
        output_directory: Path | None = None,
    ) -> None:
        self.output_root, self.overwrite = output_root, overwrite
        self._source, self._output_directory = source, output_directory or output_root
        self.source_ids: set[FileId] = set()  # of scans and masks
        self._is_inside_source = cache(self._resolves_into_source)

    def _resolves_into_source(self, directory: str) -> bool:
        path, source, output = Path(directory).resolve(), self._source, self._output_directory
        if source is None or (output.is_relative_to(source) and path.is_relative_to(output)):
            return False
        return path.is_relative_to(source)

    def check_writable(self, name: str, state: OutputState) -> None:
        """Raise ScanError if writing `name` in the output directory would lose data."""
        path = os.path.join(self.output_root, name)
        is_source = (
            state.kind != "missing"
            and os.path.exists(path)
            and get_file_id(path) in self.source_ids
        )
        if is_source or self._is_inside_source(os.path.dirname(path)):
            raise ScanError(f"{name} would be written over or among the sources")
        if state.kind in ("untracked", "modified") and not self.overwrite:
            cause = (
                "was not written by restorer" if state.kind == "untracked" else "has been retouched"
            )
            raise ScanError(
                f"{name} in the output directory {cause}: pass --overwrite to replace it"
            )
