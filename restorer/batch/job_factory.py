"""Building a job, and the fingerprint of everything that its result depends on."""

import json
import os
from functools import cache
from typing import NamedTuple

import msgspec

from restorer.batch.messages import Job, JobInputs, MaskPaths, SourceFile
from restorer.edits import NO_EDITS, BrushStroke, ScanEdits
from restorer.models.serialization import Model, list_builtin_models, load_models
from restorer.settings import Settings

_DEFAULT_SETTINGS = Settings()


class _Variant(NamedTuple):
    fingerprint: str
    weights_digest: str
    model_names: str


def make_model_paths_absolute(settings: Settings) -> Settings:
    """Workers and later runs have other working directories."""
    builtin_names = list_builtin_models()
    paths = {
        field: os.path.abspath(name)
        for field in ("model", "repair_model")
        if (name := getattr(settings, field)) not in builtin_names
    }
    return msgspec.structs.replace(settings, **paths)


def remove_speed_options(settings: Settings) -> Settings:
    """Reset the options that do not affect a result, so that they are not stored with it."""
    return msgspec.structs.replace(settings, engine="auto", tile=None, batch_size=None, jobs=None)


def encode_inputs(inputs: JobInputs) -> str:
    values = msgspec.to_builtins(inputs)
    values["settings"] = {
        name: value
        for name, value in values["settings"].items()
        if value != getattr(_DEFAULT_SETTINGS, name)
    }
    return json.dumps(values)  # unlike msgspec, json takes any file name


def decode_inputs(text: str) -> JobInputs:
    return msgspec.convert(json.loads(text), JobInputs)


def _describe_masks(masks: MaskPaths) -> list[tuple[int, int, int]]:
    stats = ((page_index, os.stat(path)) for page_index, path in masks)
    return [(page_index, stat.st_size, stat.st_mtime_ns) for page_index, stat in stats]


class JobFactory:
    """Loads each model once. Fingerprints are stored: a new part must be absent by default."""

    def __init__(self) -> None:
        self._get_variant = cache(self._create_variant)
        self._load_models = cache(load_models)
        self.encode_inputs = cache(encode_inputs)

    def load_models(self, settings: Settings) -> list[Model]:
        """Return the models that `settings` require. Raise ModelError if one is unusable."""
        model_settings = Settings(
            model=settings.model,
            repair=settings.repair or settings.masks,
            repair_model=settings.repair_model,
        )
        return [model for model in self._load_models(model_settings) if model]

    def _create_variant(self, settings: Settings, save_masks: bool) -> _Variant:
        all_models = self.load_models(settings)
        models = all_models if settings.repair else all_models[:1]
        # A built-in model is identified by its name, so that an upgrade outdates nothing.
        names = [model.name if model.is_builtin else model.digest for model in models]
        parts = [names, settings.get_output_settings(), save_masks and settings.repair]
        return _Variant(
            json.dumps(parts, sort_keys=True),
            " ".join(model.digest for model in models),
            " and ".join(model.display_name for model in all_models),
        )

    def create_job(
        self, source: SourceFile, target: str, inputs: JobInputs, edits: ScanEdits = NO_EDITS
    ) -> Job:
        settings, edits_digest = inputs.settings, ""
        if edits is not NO_EDITS:
            settings, edits_digest = edits.apply_to(settings), edits.compute_digest()
        if inputs.user_masks or any(isinstance(shape, BrushStroke) for shape in edits.shapes):
            settings = msgspec.structs.replace(settings, masks=True)
        fingerprint, weights_digest, model_names = self._get_variant(settings, inputs.save_masks)
        if inputs.user_masks:
            fingerprint += f" {_describe_masks(inputs.user_masks)}"
        if inputs.protect_masks:
            fingerprint += f" protect {_describe_masks(inputs.protect_masks)}"
        if inputs.infrared_path and (settings.repair or settings.masks):
            stat = os.stat(inputs.infrared_path)
            fingerprint += f" infrared {stat.st_size} {stat.st_mtime_ns}"
        if edits_digest:
            fingerprint += f" edits {edits_digest}"
        return Job(
            source=source,
            target=target,
            inputs=inputs,
            edits=edits,
            settings=settings,
            fingerprint=fingerprint,
            weights_digest=weights_digest,
            model_names=model_names,
        )
