"""The display of a run: a progress bar on a terminal, and plain lines elsewhere."""

import posixpath
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from restorer.batch.delivery_record import format_settings
from restorer.batch.messages import FileResult, Job, JobProgress, WorkerStarted
from restorer.batch.planner import Plan
from restorer.batch.scheduler import Listener
from restorer.cli.console import print_line, print_table, print_warning
from restorer.utils.escaping import encode_json

_SUMMARY_LABELS = {
    "cleaned": "cleaned",
    "planned": "to clean",
    "current": "already current",
    "kept": "retouched since, and kept",
    "accepted": "accepted in the review, and kept",
    "excluded": "excluded by a rule",
    "failed": "failed",
    "skipped": "skipped (hidden, or not images)",
}


def _make_names_relative(file_result: FileResult, prefix: str) -> FileResult:
    """Convert the journal's names to names within OUT, which is its subdirectory `prefix`."""
    return msgspec.structs.replace(
        file_result,
        source=file_result.source.removeprefix(prefix),
        output=file_result.output and file_result.output.removeprefix(prefix),
        masks=[name and posixpath.relpath(f"/{name}", f"/{prefix}") for name in file_result.masks],
    )


def _format_speed(megapixels_per_second: float) -> str:
    return f"{megapixels_per_second:{'.2g' if megapixels_per_second < 1 else '.1f'}} MP/s"


def _used_infrared(file_result: FileResult) -> bool:
    return any(page.repair_method == "infrared" for page in file_result.pages)


def _describe_settings(file_result: FileResult) -> str:
    edits = ", edits from the review" if file_result.edits_digest else ""
    return f"{format_settings(file_result.settings)}{edits}; model {file_result.model}"


class RunDisplay(Listener):
    def __init__(self, prefix: str, as_json: bool, is_dry_run: bool, is_watching: bool) -> None:
        self.counts = Counter[str]()
        self._prefix, self._as_json, self._is_dry_run = prefix, as_json, is_dry_run
        self._is_watching = is_watching
        self.print_info = print_warning if as_json else print_line  # keeps stdout pure JSON
        self._bar: Any = None
        self._printed_lines: set[str] = set()
        self._source_sizes: dict[str, int] = {}
        self._progress: dict[str, JobProgress] = {}
        self._pixel_count = self._defect_count = self._infrared_scan_count = 0
        self._start_time = time.monotonic()  # moved forward by idle time
        self._idle_start_time = self._start_time if is_watching else None

    def on_planned(self, jobs: list[Job]) -> None:
        if self._idle_start_time is not None:
            self._start_time += time.monotonic() - self._idle_start_time
            self._idle_start_time = None
        self._source_sizes = {job.source.name: job.source.size for job in jobs}
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                total=sum(self._source_sizes.values()),
                bar_format="{percentage:3.0f}%|{bar}| {desc}{remaining} left",
                smoothing=0,
                leave=False,
                dynamic_ncols=True,
            )

    def on_worker_started(self, event: WorkerStarted) -> None:
        for line in [f"engine: {event.engine}", *(f"note: {text}" for text in event.warnings)]:
            if line not in self._printed_lines:
                self._printed_lines.add(line)
                self._print(self.print_info, line)

    def on_progress(self, event: JobProgress) -> None:
        previous = self._progress.get(event.name) or JobProgress(event.name, 0, 0.0)
        self._progress[event.name] = event
        self._pixel_count += event.pixel_count - previous.pixel_count
        if self._bar is not None:
            speed = self._pixel_count / 1e6 / self._get_active_seconds()
            self._bar.set_description_str(f"{_format_speed(speed)}, ", refresh=False)
            size = self._source_sizes[event.name]
            self._bar.update(int((event.fraction - previous.fraction) * size))

    def on_file_done(self, file_result: FileResult) -> None:
        name, status = file_result.source, file_result.status
        is_accepted = status == "kept" and file_result.decision == "accepted"
        self.counts["accepted" if is_accepted else status] += 1
        if name in self._source_sizes:
            pixel_count = sum(page.height * page.width for page in file_result.pages)
            self.on_progress(JobProgress(name, pixel_count, 1))
            del self._progress[name]
        if self._prefix:
            file_result = _make_names_relative(file_result, self._prefix)
        if status in ("failed", "skipped"):
            self._print(print_warning, f"{status} {file_result.source}: {file_result.error}")
        if self._as_json:
            self._print(print, encode_json(msgspec.to_builtins(file_result)))
        elif line := self._format_line(file_result):
            self._print(print_line, line)
        if status == "cleaned":
            self._defect_count += sum(page.defect_count for page in file_result.pages)
            self._infrared_scan_count += _used_infrared(file_result)
            for page in file_result.pages:
                for note in filter(None, [*page.notes, page.repair_warning]):
                    self.on_note(f"{file_result.source}: {note}")

    def _format_line(self, file_result: FileResult) -> str | None:
        source, output = file_result.source, file_result.output
        match file_result.status:
            case "kept" if file_result.decision == "accepted":
                return f"kept {output}: it was accepted in the review; --overwrite redoes it"
            case "kept":
                return f"kept {output}: it has been retouched"
            case "planned":
                return f"would clean {source} -> {output}: {_describe_settings(file_result)}"
            case "current" if self._is_dry_run:
                return f"current {source} -> {output}: {_describe_settings(file_result)}"
            case "excluded" if self._is_dry_run:
                return f"{source} is {file_result.error}"
            case "cleaned" if self._is_watching or not sys.stdout.isatty():
                if file_result.settings.get("infrared_copy"):
                    return f"copied {source}: infrared data"
                noise = file_result.pages[0].noise if file_result.pages else None
                line = f"cleaned {source}" + (f": {noise.in_words()}" if noise else "")
                return line + ("; repaired with infrared" if _used_infrared(file_result) else "")
        return None

    def on_note(self, message: str) -> None:
        self._print(print_warning, f"note: {message}")

    def on_traceback(self, text: str) -> None:
        for line in text.splitlines():
            self._print(print_warning, line)

    def on_idle(self) -> None:
        self.close()
        self._source_sizes, self._progress = {}, {}
        self._idle_start_time = self._idle_start_time or time.monotonic()

    def _get_active_seconds(self) -> float:
        return max((self._idle_start_time or time.monotonic()) - self._start_time, 1e-3)

    def _print(self, printer: Callable[[str], None], line: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        printer(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def print_summary(self, plan: Plan) -> None:
        if not self._as_json:
            sidecar_count = len({each for group in plan.sidecars.values() for each in group})
            counts = self.counts + Counter(
                skipped=max(plan.finder.ignored_count - sidecar_count, 0)
            )
            rows = [(label, counts[key]) for key, label in _SUMMARY_LABELS.items() if counts[key]]
            print_table(("files", "count"), rows)
            if self._pixel_count:
                megapixels, seconds = self._pixel_count / 1e6, self._get_active_seconds()
                print_line(
                    f"{megapixels:.1f} MP in {seconds:.1f} s: {_format_speed(megapixels / seconds)}"
                )
        if self._defect_count or (plan.request.settings.repair and self.counts["cleaned"]):
            noun = "defect" if self._defect_count == 1 else "defects"
            count = self._infrared_scan_count
            suffix = f"; infrared was used in {count} of the scans" if count else ""
            self.print_info(f"{self._defect_count} {noun} repaired{suffix}")
        if count := plan.outdated_weights_count:
            self.print_info(f"{count} results were made with older weights: --refresh redoes them")
