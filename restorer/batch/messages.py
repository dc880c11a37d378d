"""The messages between the planner, the workers and the progress display."""

from typing import Any, Literal

from msgspec import Struct

from restorer.edits import ScanEdits
from restorer.errors import RestorerError
from restorer.results import PageResult
from restorer.settings import Settings

MaskPaths = tuple[tuple[int, str], ...]  # page indices, and the absolute paths of their masks


class SourceFile(Struct, frozen=True, kw_only=True, gc=False):
    name: str  # relative to the source directory, with forward slashes
    path: str
    size: int
    mtime_ns: int
    file_signature: str
    directory_signature: str


class JobInputs(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """What the options and rules give one scan. It is stored, so that a review can redo it."""

    settings: Settings
    save_masks: bool = False
    user_masks: MaskPaths = ()
    protect_masks: MaskPaths = ()
    infrared_path: str | None = None
    is_infrared: bool = False  # whether the source is another scan's infrared file


class Job(Struct, frozen=True, kw_only=True, gc=False):
    source: SourceFile
    target: str  # the result's name, relative to the output directory
    inputs: JobInputs
    edits: ScanEdits
    settings: Settings  # those of `inputs`, with `edits` applied
    fingerprint: str  # of the settings, models, masks and edits
    weights_digest: str
    model_names: str

    def get_output_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result, as they are reported."""
        flags = {"repair": self.settings.repair, "infrared_copy": self.inputs.is_infrared}
        return self.settings.get_output_settings() | {name: True for name in flags if flags[name]}


class WorkerConfig(Struct, frozen=True, kw_only=True):
    """What all jobs of a run share."""

    settings: Settings
    staging_directory: str
    verbose: bool = False


class StagedFile(Struct, frozen=True):
    """A complete file in the staging directory, to be renamed to `name` in the output directory."""

    name: str
    path: str
    sha256: str


class FileResult(Struct, kw_only=True):
    """The result of one file. Its field names are stored in journals, and printed by --json."""

    source: str
    status: Literal["cleaned", "current", "kept", "planned", "excluded", "skipped", "failed"]
    output: str | None = None
    error: str | None = None
    source_sha256: str | None = None
    output_sha256: str | None = None
    model: str | None = None
    settings: dict[str, Any] = {}
    pages: list[PageResult] = []
    masks: list[str | None] = []  # for each of `pages`, relative to the output directory
    time: str | None = None  # ISO 8601, in UTC
    version: str | None = None
    edits_digest: str = ""
    decision: str | None = None  # from the reviews table; None in the stored record


class WorkerStarted(Struct):
    engine: str
    warnings: list[str]
    device_count: int
    capacity: int  # the number of pending jobs that keeps the worker busy
    engine_core_count: int = 0  # the CPU cores that run the network; 0 for a GPU


class JobProgress(Struct):
    name: str
    pixel_count: int
    fraction: float  # of that scan


class JobFinished(Struct):
    file_result: FileResult
    staged_files: list[StagedFile] = []
    traceback_text: str = ""  # of an internal error

    @classmethod
    def from_error(cls, name: str, error: RestorerError) -> "JobFinished":
        file_result = FileResult(source=name, status="failed", error=str(error))
        return cls(file_result, traceback_text=getattr(error, "traceback_text", ""))


class WorkerLost(Struct):
    """A worker died while these jobs were pending."""

    names: list[str]
    cause: str


Event = WorkerStarted | JobProgress | JobFinished | WorkerLost | RestorerError
