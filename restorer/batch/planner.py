"""Finding the scans of a run, and giving each its target and inputs."""

import os
import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import msgspec

from restorer.batch.job_factory import JobFactory, make_model_paths_absolute, remove_speed_options
from restorer.batch.job_selection import JobSelector
from restorer.batch.journal import Journal
from restorer.batch.mask_files import MaskDirectory, get_mask_name
from restorer.batch.messages import FileResult, Job, JobInputs, WorkerConfig
from restorer.batch.output_guard import OutputGuard
from restorer.batch.output_layout import check_not_swapped, import_nested_journals, locate_output
from restorer.batch.rules import Config
from restorer.batch.sidecars import Sidecar, get_sidecar_target
from restorer.batch.source_identity import describe_source, get_directory_signature
from restorer.discovery import (
    STAGING_DIRECTORY,
    FileEntry,
    ImageFinder,
    get_group_key,
    normalize_name,
)
from restorer.errors import UsageError, format_error
from restorer.formats.detection import get_converted_name, get_format_by_suffix
from restorer.settings import Settings
from restorer.utils.filesystem import get_file_id, is_same_file

_MAX_REPORTED_NAMES = 20
_LOSSLESS_FORMATS = ("tiff", "png", "bmp", "pnm")


@dataclass(frozen=True, kw_only=True)
class Request:
    source: Path
    output_directory: Path
    settings: Settings
    config: Config = field(default_factory=Config)  # for its rules
    overwrite: bool = False
    refresh: bool = False  # redo results that older built-in weights made
    save_masks: bool = False
    masks: Path | None = None
    protect: Path | None = None
    verbose: bool = False


def _get_passthrough_settings(settings: Settings) -> Settings:
    """Return settings that leave the pixels of an infrared file unchanged."""
    is_lossless = settings.format in ("tiff", "png")
    return Settings(
        model=settings.model,  # so that no second model is loaded
        strength=0.0,
        exact=settings.exact,
        format=settings.format if is_lossless else None,
        compression=settings.compression,
    )


class Plan:
    """Call `discover_files`, then `select_jobs`. A watched directory repeats both."""

    def __init__(self, request: Request) -> None:
        self.request = request
        source, output_directory = request.source.resolve(), request.output_directory.resolve()
        if output_directory.exists() and not output_directory.is_dir():
            raise UsageError(
                f"the output {request.output_directory} is a file, and must be a directory"
            )
        self.finder = ImageFinder(request.source.absolute(), excluded=output_directory)
        if is_same_file(output_directory, source):
            raise UsageError(
                f"the output directory {request.output_directory} is the source directory, and "
                "sources are never written to"
            )
        check_not_swapped(source, output_directory)
        # Names and targets start with the prefix, as they do in a run over the whole archive.
        self.output_root, self.prefix = locate_output(output_directory, self.finder.root)
        self._create_guard = partial(
            OutputGuard, self.output_root, request.overwrite, source, output_directory
        )
        self._settings = make_model_paths_absolute(request.settings)
        self.factory = JobFactory()
        self.factory.load_models(self._settings)
        self.worker_config = WorkerConfig(
            settings=self._settings,
            staging_directory=str(self.output_root / STAGING_DIRECTORY),
            verbose=request.verbose,
        )
        self._get_rule_inputs = cache(self._create_rule_inputs)
        for index in range(len(request.config.rules)):  # report an unusable model before any work
            self.factory.load_models(self._get_rule_inputs((index,)).settings)
        self.jobs: list[Job] = []
        self.outdated_weights_count = 0

    def discover_files(self, group_keys: set[str] | None = None) -> None:
        """Find the candidates: all of them, or for a watched directory those of `group_keys`."""
        request = self.request
        self.finder = ImageFinder(self.finder.source, self.finder.excluded, group_keys)
        self.guard = self._create_guard()
        self._user_masks, self._protect_masks = map(MaskDirectory, (request.masks, request.protect))
        mask_paths = self._user_masks.list_paths() + self._protect_masks.list_paths()
        self.guard.source_ids.update(map(get_file_id, mask_paths))
        self._get_directory_signature = cache(get_directory_signature)
        self._candidates: list[Job] = []
        self._unprocessed: list[FileResult] = []
        self._matched_rule_indices: set[int] = set()
        self.sidecars: dict[str, list[Sidecar]] = {}  # by the name of their scan
        for entry in self.finder:
            try:
                self._add_candidate(entry)
            except OSError as error:  # a mask or directory was removed a moment ago
                self.finder.unreadable[entry.name] = format_error(error)
        if group_keys is None and not (
            self._candidates or self._unprocessed or self.finder.unreadable
        ):
            skipped_names = ", ".join(list(self.finder.skipped)[:_MAX_REPORTED_NAMES])
            raise UsageError(
                f"there are no images in {request.source}"
                + (f" (skipped: {skipped_names})" if skipped_names else "")
            )
        self._check_name_collisions()

    def _create_rule_inputs(self, rule_indices: tuple[int, ...]) -> JobInputs:
        settings = self.request.config.apply_rules(rule_indices, self._settings)
        settings = msgspec.structs.replace(remove_speed_options(settings), masks=False)
        return JobInputs(settings=settings, save_masks=self.request.save_masks)

    def _add_candidate(self, entry: FileEntry) -> None:
        config, name = self.request.config, self.prefix + entry.name
        path = self._get_source_path(entry.name)
        self.guard.source_ids.add(get_file_id(path, entry.stat))
        rule_indices = config.match_rules(entry.name)
        self._matched_rule_indices.update(rule_indices)
        if rule := config.find_excluding_rule(rule_indices):
            self._unprocessed.append(
                FileResult(source=name, status="excluded", error=f"excluded by {rule}")
            )
            return
        inputs = self._get_rule_inputs(rule_indices)
        if entry.is_infrared:
            inputs = JobInputs(
                settings=_get_passthrough_settings(inputs.settings), is_infrared=True
            )
        else:
            user_masks = self._user_masks.find_masks(entry.name)
            protect_masks = self._protect_masks.find_masks(entry.name)
            if user_masks or protect_masks or entry.infrared_name:
                inputs = msgspec.structs.replace(
                    inputs,
                    user_masks=user_masks,
                    protect_masks=protect_masks,
                    infrared_path=entry.infrared_name
                    and self._get_source_path(entry.infrared_name),
                )
        signature = self._get_directory_signature(os.path.dirname(path))
        target = get_converted_name(name, inputs.settings.format)
        if (
            inputs.settings.quality
            and get_format_by_suffix(Path(target).suffix) in _LOSSLESS_FORMATS
        ):
            settings = msgspec.structs.replace(inputs.settings, quality=None)
            inputs = msgspec.structs.replace(
                inputs, settings=settings
            )  # so that it outdates nothing
        source = describe_source(name, path, entry.stat, signature)
        self._candidates.append(self.factory.create_job(source, target, inputs))
        for sidecar_name in entry.sidecar_names:
            sidecar_target = get_sidecar_target(self.prefix + sidecar_name, name, target)
            sidecar = Sidecar(self._get_source_path(sidecar_name), sidecar_target)
            self.sidecars.setdefault(name, []).append(sidecar)

    def _get_source_path(self, name: str) -> str:
        return os.path.join(self.finder.root, name.replace("/", os.sep))

    def _check_name_collisions(self) -> None:
        """Raise UsageError. In a watched directory, fail the later scan of each pair instead."""
        first_names: dict[str, str] = {}
        collisions: dict[str, str] = {}
        for job in self._candidates:
            name, targets = job.source.name, [job.target]
            if job.inputs.save_masks:
                targets.append(get_mask_name(name, 0, is_public=True))
            for target in targets:
                if (other := first_names.setdefault(normalize_name(target), name)) != name:
                    collisions.setdefault(name, f"{other} and {name} would both become {target}")
        if collisions and self.finder.group_keys is None:
            examples = "; ".join(list(collisions.values())[:_MAX_REPORTED_NAMES])
            raise UsageError(
                f"output names collide ({len(collisions)}), so rename one of each pair: {examples}"
            )
        for name, error in collisions.items():
            self._unprocessed.append(FileResult(source=name, status="failed", error=error))
        self._candidates = [job for job in self._candidates if job.source.name not in collisions]

    def list_notes(self) -> list[str]:
        """Describe the directories, masks, rules and options that the run does not use."""
        config = self.request.config
        notes = [
            f"{name} is left out, because it is the output directory of another run"
            for name in self.finder.output_directories
        ]
        for masks in (self._user_masks, self._protect_masks):
            notes += [
                f"no scan has the name of the mask {path}" for path in masks.list_unused_paths()
            ]
        if self.request.source.is_dir() and not config.name_prefix:
            notes += [
                f"{config.path}: {rule} matches no scan"
                for index, rule in enumerate(config.rules)
                if index not in self._matched_rule_indices
            ]
        if self._settings.quality and not any(job.settings.quality for job in self._candidates):
            notes.append("--quality has no effect: no result is JPEG, WebP or JPEG 2000")
        return notes

    def covers(self, name: str) -> bool:
        """Return whether a source of this name would have been found, if it existed."""
        if not name.startswith(self.prefix):
            return False
        name, group_keys = name.removeprefix(self.prefix), self.finder.group_keys
        if not self.request.source.is_dir():
            return name == self.request.source.name
        return group_keys is None or get_group_key(name) in group_keys

    def select_jobs(
        self,
        journal: Journal,
        on_file_done: Callable[[FileResult], None],
        on_note: Callable[[str], None],
        recreated_names: Collection[str] = (),
    ) -> None:
        """Fill `jobs`, and report each file that needs no work or cannot be processed."""
        for name, cause in self.finder.unreadable.items():
            on_file_done(FileResult(source=self.prefix + name, status="failed", error=cause))
        for name, cause in self.finder.skipped.items():
            on_file_done(FileResult(source=self.prefix + name, status="skipped", error=cause))
        for file_result in self._unprocessed:
            on_file_done(file_result)
        import_nested_journals(journal, {posixpath.dirname(job.target) for job in self._candidates})
        selector = JobSelector(
            journal, self.guard, self.factory, self.request.refresh, on_file_done, on_note
        )
        selector.select_jobs(self._candidates, {self.prefix + name for name in recreated_names})
        self.jobs = selector.jobs
        self.outdated_weights_count += selector.outdated_weights_count
