"""Applies the pending edits of all scans in the background, and reports its progress."""

import threading
from pathlib import Path

import msgspec

from restorer.batch.messages import FileResult
from restorer.batch.reapply import apply_review_edits
from restorer.errors import InternalError, RestorerError
from restorer.utils.escaping import escape_control_characters


class ApplyStatus(msgspec.Struct):
    is_running: bool = False
    done_count: int = 0
    error: str | None = None  # the first one


class ApplyTask:
    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._lock = threading.Lock()
        self.status = ApplyStatus()

    def start(self) -> None:
        """Start applying, unless that is in progress. Stopping the process midway is safe."""
        with self._lock:
            if not self.status.is_running:
                self.status = ApplyStatus(is_running=True)
                threading.Thread(target=self._apply_edits, name="apply", daemon=True).start()

    def _record_result(self, result: FileResult) -> None:
        if result.status == "cleaned":
            self.status.done_count += 1
        elif self.status.error is None and result.status in ("failed", "kept"):
            cause = result.error or "its result was retouched, which only --overwrite replaces"
            self.status.error = escape_control_characters(
                f"The edits to {result.source} were not applied: {cause}"
            )

    def _apply_edits(self) -> None:
        try:
            apply_review_edits(self._output_directory, self._record_result)
        except Exception as error:
            cause = (
                error if isinstance(error, RestorerError) else InternalError.from_exception(error)
            )
            self.status.error = escape_control_characters(f"The edits were not applied: {cause}")
        finally:
            self.status.is_running = False
