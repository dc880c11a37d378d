"""Processing one scan into staged files. Local and cluster workers share this code."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import msgspec

from restorer.api import Restorer
from restorer.batch.mask_files import get_mask_name
from restorer.batch.messages import (
    FileResult,
    Job,
    JobFinished,
    JobProgress,
    StagedFile,
    WorkerConfig,
    WorkerStarted,
)
from restorer.errors import InternalError, ModelError, ScanError, convert_to_scan_error
from restorer.formats.base import Scan
from restorer.formats.io import open_scan
from restorer.settings import ENGINE_SETTING_NAMES, Settings
from restorer.utils.filesystem import compute_sha256, flush_to_disk
from restorer.version import __version__

_BYTES_PER_THREAD = 150_000_000
_STREAMED_SAMPLE_COUNT = 24_000_000  # about what is in memory for a page of any size
_PROGRESS_STEP_PIXELS = 2_000_000


class _MemoryBudget:
    """Admits scans in order while their memory fits, and any scan when it is alone."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes = self._available_bytes = total_bytes
        self._queue_lock, self._release_condition = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve(self, scan: Scan) -> Iterator[None]:
        height, width, channel_count = scan.main_page.shape
        sample_count = min(height * width * channel_count, _STREAMED_SAMPLE_COUNT)
        byte_count = min(scan.decoded_byte_count + 6 * sample_count, self._total_bytes)
        with self._queue_lock, self._release_condition:
            self._release_condition.wait_for(lambda: self._available_bytes >= byte_count)
            self._available_bytes -= byte_count
        try:
            yield
        finally:
            with self._release_condition:
                self._available_bytes += byte_count
                self._release_condition.notify()


class _ProgressReporter:
    """Reports a scan's progress in large steps, so that small scans send no messages."""

    def __init__(self, name: str, scan: Scan, emit_event: Callable[[JobProgress], None]) -> None:
        self._name, self._emit_event = name, emit_event
        self._pixel_count = self._reported_count = 0
        self._total_count = sum(page.height * page.width for page in scan.pages)

    def add_pixels(self, count: int) -> None:
        self._pixel_count += count
        if self._pixel_count - self._reported_count > _PROGRESS_STEP_PIXELS:
            self._reported_count = self._pixel_count
            fraction = self._pixel_count / self._total_count
            self._emit_event(JobProgress(self._name, self._pixel_count, fraction))


class Worker:
    def __init__(self, config: WorkerConfig, device: int) -> None:
        self._config = config
        self._restorer = Restorer(device=device, **msgspec.structs.asdict(config.settings))
        self._get_restorer = lru_cache(256)(self._create_restorer)
        pipeline = self._restorer.pipeline
        self._memory_budget = _MemoryBudget(_BYTES_PER_THREAD * max(pipeline.thread_count, 2))
        # More scans than tile threads, so that some can wait for the disk.
        self.thread_count = pipeline.thread_count + 2
        self.started_event = WorkerStarted(
            pipeline.engine.description,
            pipeline.fallback_warnings,
            pipeline.engine.device_count,
            3 * self.thread_count,
            pipeline.cpu_count if pipeline.engine.name == "cpu" else 0,
        )

    def _create_restorer(self, settings: Settings, weights_digest: str) -> Restorer:
        options = msgspec.structs.asdict(settings)
        restorer = self._restorer.with_settings(
            **{name: options[name] for name in options.keys() - ENGINE_SETTING_NAMES}
        )
        if not " ".join(model.digest for model in restorer.models).startswith(weights_digest):
            raise ModelError(
                f"a worker has other weights for {settings.model} than this run: install one "
                "release on all machines, and do not replace a model file during a run"
            )
        return restorer

    def clean(self, job: Job, emit_event: Callable[[JobProgress], None]) -> JobFinished:
        staged_paths: dict[str, Path] = {}
        try:
            with convert_to_scan_error():
                return self._process_job(job, staged_paths, emit_event)
        except BaseException as error:
            for path in staged_paths.values():
                path.unlink(missing_ok=True)
            if isinstance(error, ScanError | InternalError):
                return JobFinished.from_error(job.source.name, error)
            raise

    def _process_job(
        self, job: Job, staged_paths: dict[str, Path], emit_event: Callable[[JobProgress], None]
    ) -> JobFinished:
        restorer = self._get_restorer(job.settings, job.weights_digest)
        source, inputs, source_path = job.source, job.inputs, Path(job.source.path)
        user_masks = {page_index: Path(path) for page_index, path in inputs.user_masks}
        mask_names: dict[int, str] = {}
        with (
            open_scan(source_path) as scan,
            self._memory_budget.reserve(scan),
            ExitStack() as stack,
        ):

            def open_staged_file(name: str) -> BinaryIO:
                staged_paths[name] = Path(self._config.staging_directory, secrets.token_hex(12))
                return stack.enter_context(staged_paths[name].open("xb"))

            def open_mask(page_index: int) -> BinaryIO:
                # A user mask is never replaced by a copy of it.
                is_public = inputs.save_masks and page_index not in user_masks
                mask_names[page_index] = get_mask_name(source.name, page_index, is_public)
                return open_staged_file(mask_names[page_index])

            source_sha256 = compute_sha256(source_path)
            pages = restorer.restore_scan(
                scan,
                open_staged_file(job.target),
                job.settings.format,
                user_masks=user_masks,
                protect_masks={index: Path(path) for index, path in inputs.protect_masks},
                infrared_path=Path(inputs.infrared_path) if inputs.infrared_path else None,
                shapes=job.edits.shapes,
                source_sha256=source_sha256,
                open_mask=open_mask,
                on_pixels=_ProgressReporter(source.name, scan, emit_event).add_pixels,
            )
        stat = source_path.stat()
        if (stat.st_size, stat.st_mtime_ns) != (source.size, source.mtime_ns):
            raise ScanError(
                f"source changed during processing (size {source.size} -> {stat.st_size}): "
                "run again when nothing is writing to it"
            )
        if inputs.is_infrared:  # its texture is the record of defects, and not noise
            for page in pages:
                page.noise = None
        staged_files = []
        for name, path in staged_paths.items():
            flush_to_disk(path)
            staged_files.append(StagedFile(name, str(path), compute_sha256(path)))
        file_result = FileResult(
            source=source.name,
            status="cleaned",
            output=job.target,
            source_sha256=source_sha256,
            output_sha256=staged_files[0].sha256,
            model=job.model_names,
            settings=job.get_output_settings(),
            pages=pages,
            masks=[mask_names.get(page.page) for page in pages],
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            version=__version__,
            edits_digest=job.edits.compute_digest(),
        )
        return JobFinished(file_result, staged_files)
