"""The Python API: `Restorer` cleans arrays and files."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from restorer.array_types import ImageArray
from restorer.discovery import find_infrared_file, is_infrared_file
from restorer.edits import BrushStroke, ProtectedRegion, RejectedRepair, Shape, rasterize_shapes
from restorer.errors import UsageError
from restorer.formats.base import Bands, MaskReference, Page, Scan, WriteOptions
from restorer.formats.detection import check_output_suffix, get_format_by_suffix
from restorer.formats.io import open_scan, write_result
from restorer.formats.masks import PageMasks, create_mask_writer, load_page_masks
from restorer.models.serialization import load_models
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.pipeline.pipeline import Pipeline
from restorer.pipeline.runtime import Runtime
from restorer.results import NoiseStatistics, PageResult
from restorer.settings import ENGINE_SETTING_NAMES, Settings
from restorer.utils.filesystem import check_output_path, compute_sha256, write_atomically

PathLike = str | os.PathLike[str]
_MAX_VARIANT_COUNT = 32  # each holds a copy of its models' weights


def _wrap_array(array: ImageArray) -> Page:
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise UsageError(f"array shape must be (height, width[, 1 to 4]), got {array.shape}")
    if array.dtype.kind not in "uif" or (array.dtype.kind != "f" and array.itemsize > 4):
        raise UsageError(
            f"array dtype must be float, or integer of up to 32 bits, got {array.dtype}"
        )
    return Page.from_array(
        np.atleast_3d(array), None if array.dtype.kind == "f" else np.iinfo(array.dtype).max
    )


def _wrap_plane(
    name: str, plane: ImageArray | None, page: Page, dtype: type | None = None
) -> Page | None:
    if plane is None:
        return None
    plane = np.asarray(plane, dtype)
    if plane.shape != (page.height, page.width):
        raise UsageError(f"{name} must have the shape {page.height, page.width}, got {plane.shape}")
    return Page.from_array(plane[..., None], 1) if dtype else _wrap_array(plane)


def _parse_settings(options: dict[str, Any]) -> Settings:
    def convert_value(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.item() if isinstance(value, np.generic) else value

    return Settings.from_options(**{name: convert_value(each) for name, each in options.items()})


class Restorer:
    """Loads a model once, and cleans any number of images. Thread-safe.

    The keywords are the options of `restorer clean`; docs/api.md lists them.
    """

    def __init__(self, model: PathLike = "standard", *, device: int = 0, **settings: Any) -> None:
        self._device = device
        self._variants: dict[Settings, Restorer] = {}
        self._configure(_parse_settings({"model": model, **settings}), None)

    def _configure(self, settings: Settings, runtime: Runtime | None) -> None:
        denoiser, repairer = load_models(settings)
        self.settings = settings
        self.models = [each for each in (denoiser, repairer) if each]
        runtime = runtime or Runtime(settings, self.models, self._device)
        self.pipeline = Pipeline(settings, denoiser, repairer, runtime)
        output_settings = settings.get_output_settings()
        values = ", ".join(f"{name} {value}" for name, value in output_settings.items())
        names = " and ".join(each.display_name for each in self.models)
        self._history_entry = f"restored copy, not a master; model {names}; {values}"

    def with_settings(self, **overrides: Any) -> "Restorer":
        """Return a Restorer with some settings replaced, which shares this one's engine.

        A change of `engine`, `exact`, `tile`, `batch_size` or `jobs` starts another engine.
        """
        settings = _parse_settings(msgspec.structs.asdict(self.settings) | overrides)
        if settings == self.settings:
            return self
        if (variant := self._variants.get(settings)) is None:
            variant = copy.copy(self)
            is_shared = all(
                getattr(settings, name) == getattr(self.settings, name)
                for name in ENGINE_SETTING_NAMES
            )
            variant._configure(settings, self.pipeline.runtime if is_shared else None)
            if len(self._variants) >= _MAX_VARIANT_COUNT:
                self._variants.clear()
            self._variants[settings] = variant
        return variant

    @property
    def engine(self) -> str:
        """A description of the inference engine."""
        return self.pipeline.engine.description

    def clean_array(
        self,
        array: ImageArray,
        *,
        mask: ImageArray | None = None,
        protect: ImageArray | None = None,
        infrared: ImageArray | None = None,
    ) -> ImageArray:
        """Return a cleaned copy of `array` (height, width[, 1 to 4]), in its shape and dtype.

        The others are (height, width). The nonzero pixels of `mask` are repaired, and those of
        `protect` stay as they are. `infrared` is the scanner's record of defects.
        """
        array = np.asarray(array)
        page = _wrap_array(array)
        masks = PageMasks(
            user=_wrap_plane("mask", mask, page, bool),
            protect=_wrap_plane("protect", protect, page, bool),
            infrared=_wrap_plane("infrared", infrared, page),
        )
        page_result = PageResult(height=page.height, width=page.width)
        bands = self.select_pipeline(masks).restore_page(page, page_result, masks)
        return page.assemble_bands(bands).reshape(array.shape) if bands else array.copy()

    def select_pipeline(self, masks: PageMasks) -> Pipeline:
        """Return the pipeline, with the repairer loaded if `masks` request a repair."""
        needs_repairer = masks.requests_repair and len(self.models) == 1
        return (self.with_settings(masks=True) if needs_repairer else self).pipeline

    def inspect(self, image: ImageArray | PathLike) -> NoiseStatistics:
        """Return the noise statistics of an array or a file."""
        with ExitStack() as stack:
            if isinstance(image, np.ndarray):
                page = _wrap_array(image)
            else:
                page = stack.enter_context(open_scan(Path(image))).main_page
            noise_estimate = (
                NoiseEstimate.create_empty(page)
                if page.is_passthrough
                else self.pipeline.estimate_noise(page)
            )
            return noise_estimate.compute_statistics(page.max_value or 1)

    def clean_file(
        self,
        source: PathLike,
        target: PathLike,
        *,
        overwrite: bool = False,
        mask: PathLike | None = None,
        protect: PathLike | None = None,
    ) -> list[PageResult]:
        """Write a cleaned copy of `source` atomically, and return the result of each page.

        It has the format of `source`, unless the suffix of `target` names another. `mask` and
        `protect` are image files for the first page: white is repaired, or stays as it is.
        """
        source, target = Path(source), Path(target)
        user_masks, protect_masks = ({0: Path(path)} if path else {} for path in (mask, protect))
        check_output_path(
            target, overwrite, [source, *user_masks.values(), *protect_masks.values()]
        )
        check_output_suffix(target)
        has_new_suffix = target.suffix.lower() != source.suffix.lower()
        to_format = self.settings.format or (
            get_format_by_suffix(target.suffix) if has_new_suffix else None
        )
        restorer = self.with_settings(masks=True) if mask else self
        if is_infrared_file(source):
            restorer, user_masks = self.with_settings(strength=0, repair=False), {}
        with (
            open_scan(source) as scan,
            write_atomically(target) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            return restorer.restore_scan(
                scan,
                file,
                to_format,
                user_masks,
                protect_masks=protect_masks,
                infrared_path=find_infrared_file(source) if len(restorer.models) > 1 else None,
                source_sha256=compute_sha256(source),
            )

    def load_masks(
        self,
        scan: Scan,
        page: Page,
        stack: ExitStack,
        *,
        user_masks: Mapping[int, Path] = {},
        protect_masks: Mapping[int, Path] = {},
        infrared_path: Path | None = None,
        shapes: Sequence[Shape] = (),
    ) -> PageMasks:
        """Return the masks of `page`, from files by page index. `stack` closes what stays open."""
        index = scan.get_page_index(page)
        added, excluded, protected = (
            rasterize_shapes(shapes, shape_type, index, page.height, page.width)
            for shape_type in (BrushStroke, RejectedRepair, ProtectedRegion)
        )
        infrared_scan = None
        if infrared_path and (self.settings.repair or added or index in user_masks):
            infrared_scan = stack.enter_context(open_scan(infrared_path))
        return load_page_masks(
            scan,
            page,
            user_path=user_masks.get(index),
            protect_path=protect_masks.get(index),
            infrared_scan=infrared_scan,
            added=added,
            excluded=excluded,
            protected=protected,
        )

    def restore_scan(
        self,
        scan: Scan,
        file: BinaryIO,
        to_format: str | None,
        user_masks: Mapping[int, Path] = {},
        open_mask: Callable[[int], BinaryIO] | None = None,
        on_pixels: Callable[[int], None] = lambda count: None,
        *,
        protect_masks: Mapping[int, Path] = {},
        infrared_path: Path | None = None,
        shapes: Sequence[Shape] = (),
        source_sha256: str = "",
    ) -> list[PageResult]:
        """Write the restored `scan` to `file`. Masks are keyed by page index."""
        page_results: list[PageResult] = []

        def restore_page(page: Page) -> Bands | None:
            if page.is_passthrough:
                return None
            index = scan.get_page_index(page)
            page_results.append(PageResult(page=index, height=page.height, width=page.width))
            masks = self.load_masks(
                scan,
                page,
                stack,
                user_masks=user_masks,
                protect_masks=protect_masks,
                infrared_path=infrared_path,
                shapes=shapes,
            )
            writer = None
            if open_mask and (masks.requests_repair or self.settings.repair):
                writer = create_mask_writer(open_mask(index), page)
            on_mask = (lambda band: writer.add(band * np.uint8(255))) if writer else None
            pipeline = self.select_pipeline(masks)
            bands = pipeline.restore_page(page, page_results[-1], masks, on_mask=on_mask)
            return bands and _report_progress(bands, on_pixels, writer.finish if writer else None)

        mask_files = [("repair", path) for path in user_masks.values()]
        mask_files += [("protect", path) for path in protect_masks.values()]
        if infrared_path and (self.settings.repair or user_masks or shapes):
            mask_files.append(("infrared", infrared_path))
        options = WriteOptions(
            format=to_format,
            compression=self.settings.compression,
            quality=self.settings.quality,
            max_side=self.settings.max_side,
            history=self._history_entry,
            source_sha256=source_sha256,
            model_digests=tuple(model.digest for model in self.models),
            masks=tuple(
                MaskReference(role, path.name, compute_sha256(path)) for role, path in mask_files
            ),
        )
        with ExitStack() as stack:
            notes = write_result(scan, file, restore_page, options)
        if page_results:
            page_results[0].notes = notes
        return page_results


def _report_progress(
    bands: Bands, on_pixels: Callable[[int], None], on_finish: Callable[[], None] | None
) -> Iterator[ImageArray]:
    for band in bands:
        yield band
        on_pixels(band.shape[0] * band.shape[1])
    if on_finish:
        on_finish()
