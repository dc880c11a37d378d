"""Everything that determines a training run, apart from its data."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from restorer.errors import UsageError, format_error
from restorer.models.card import Role
from restorer.models.serialization import WEIGHTS_DIRECTORY

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Loss = Literal["cross-entropy", "squared", "absolute"]
SyntheticGroup = Literal["general", "graphics", "hard_negatives", "writing"]
DefectKind = Literal["dust", "wear", "abrasion", "cracks", "scratches", "scanned"]


class _Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class SceneOptions(_Options, frozen=True, kw_only=True):
    """The table `[scenes]`: which clean images are sampled, and how."""

    lossy_fraction: Annotated[float, Meta(ge=0, lt=1)] = 0.2  # of the photographs, with --lossy
    texture_fraction: Fraction = 0.0  # of the photographs, cropped to their finest texture
    synthetic_weights: dict[SyntheticGroup, Positive] = {}  # empty for the role's default
    max_synthetic_count: Count = 700  # images in each group
    oversampled_probability: Fraction = 0.3  # magnified or blurred, as film scans are
    rotated_probability: Fraction = 0.0


class NoiseOptions(_Options, frozen=True, kw_only=True):
    """The table `[grain]`: noise and storage. Sigma is on a scale where white is 255."""

    sigma_range: tuple[Positive, Positive] = (0.8, 65)
    typical_sigma_range: tuple[Positive, Positive] = (2.5, 32)  # for 45% of the scans
    noise_free_probability: Fraction = 0.14
    noise_free_detail_probability: Fraction = 0.45  # for graphics and textures
    white_probability: Fraction = 0.16
    sharpened_probability: Fraction = 0.2
    non_gaussian_probability: Fraction = 0.25
    streak_probability: Fraction = 0.14
    uneven_probability: Fraction = 0.25
    camera_processed_probability: Fraction = 0.15
    scanned_grain_probability: Fraction = 0.05  # with --grain
    border_probability: Fraction = 0.06
    negative_probability: Fraction = 0.35
    jpeg_probability: Fraction = 0.28
    eight_bit_probability: Fraction = 0.4
    clipped_probability: Fraction = 0.75


class DefectOptions(_Options, frozen=True, kw_only=True):
    """The table `[defects]`."""

    weights: dict[DefectKind, Positive] = field(
        default_factory=lambda: {
            "dust": 0.29,
            "wear": 0.1,
            "abrasion": 0.17,
            "cracks": 0.13,
            "scratches": 0.06,
            "scanned": 0.25,  # with --opacity
        }
    )
    probability: Fraction | None = None  # of an image having defects; None for the role's default
    next_layer_probability: Fraction = 0.4
    light_probability: Fraction = 0.58
    impulse_probability: Fraction = 0.04
    pattern_probability: Fraction = 0.18  # lettering and buttons, which a repairer must keep
    sharpened_probability: Fraction = 0.35  # of the whole scan, defects included
    user_mask_probability: Fraction = 0.1
    max_mask_count: Count = 16_000
    # The loss weight of a false repair, relative to a miss.
    photo_false_positive_weight: Positive = 2.0
    hard_negative_false_positive_weight: Positive = 6.0
    writing_false_positive_weight: Positive = 14.0


class Recipe(_Options, frozen=True, kw_only=True, omit_defaults=True):
    role: Role
    architecture: str
    options: dict[str, Any] = {}
    halo: Annotated[int, Meta(ge=0)] = 0
    alignment: Count = 8
    # The model whose noise estimator a denoiser carries.
    noise_estimator: str = field(name="profiler", default="profiler")
    start_from: str | None = None
    teacher: str | None = None

    # The run ends at `minutes` if that is given, else at `epochs`, else at `steps`.
    steps: Count = 1000
    epochs: Count | None = None
    minutes: Positive | None = None
    batch_size: Count = field(name="batch", default=8)
    crop_size: Count = field(name="crop", default=96)
    # How often each example is used, where synthesis is slower than the update.
    echo_count: Count = field(name="reuse", default=1)
    seed: Annotated[int, Meta(ge=0)] = 0
    synthetic_fraction: Fraction = field(name="drawn_share", default=0.1)
    # Of a denoiser's examples, those with an estimated noise profile instead of the true one.
    blind_fraction: Fraction = field(name="blind_share", default=0.0)
    scenes: SceneOptions = field(default_factory=SceneOptions)
    grain: NoiseOptions = field(default_factory=NoiseOptions)
    defects: DefectOptions = field(default_factory=DefectOptions)

    adam_rate: Positive = 0.001
    muon_rate: Fraction = 0.0  # 0 trains every weight with Adam
    weight_decay: Fraction = 0.0
    cooldown: Fraction = 0.0  # the last fraction of the run, in which the rates fall to zero
    warmup: Annotated[int, Meta(ge=0)] = 0
    final_weights: Literal["best", "last"] = "best"  # "best" has the lowest validation loss

    # For autoencoders only.
    noise: Annotated[float, Meta(ge=0, le=10)] = 0.0
    clip_noise: bool = True
    loss: Loss = "squared"
    max_norm: Positive | None = None
    validation_fraction: Annotated[float, Meta(gt=0, lt=1)] = field(name="held_out", default=0.2)

    credits: str = ""
    license: str = field(name="licence", default="")

    def with_overrides(self, **overrides: Any) -> "Recipe":
        """This recipe with those `overrides` that are not None, which use the file's keys."""
        given = {key: value for key, value in overrides.items() if value is not None}
        return _validate_recipe(msgspec.to_builtins(self) | given, "invalid option")

    def with_assignments(self, assignments: Iterable[str]) -> "Recipe":
        """This recipe with each `KEY=VALUE` or `TABLE.KEY=VALUE` applied."""
        fields = msgspec.to_builtins(self)
        for assignment in assignments:
            key, separator, value = assignment.partition("=")
            table_name, _, key = key.rpartition(".")
            table = fields.get(table_name) if table_name else fields
            if not separator or not isinstance(table, dict):
                raise UsageError(f"--set expects KEY=VALUE or TABLE.KEY=VALUE, got {assignment}")
            table[key] = value
        return _validate_recipe(fields, "--set", strict=False)

    def with_duration(
        self, minutes: float | None, epochs: int | None, steps: int | None
    ) -> "Recipe":
        """This recipe with another duration, if one is given."""
        given = [duration for duration in (minutes, epochs, steps) if duration is not None]
        if len(given) > 1:
            raise UsageError("--minutes, --epochs and --steps are mutually exclusive")
        base = msgspec.structs.replace(self, minutes=None, epochs=None) if given else self
        return base.with_overrides(minutes=minutes, epochs=epochs, steps=steps)


def _validate_recipe(fields: dict[str, Any], origin: str, strict: bool = True) -> Recipe:
    try:
        return msgspec.convert(fields, Recipe, strict=strict)
    except msgspec.ValidationError as error:
        raise UsageError(f"{origin}: {error}") from error


def read_recipe(name: str | Path) -> Recipe:
    """A built-in recipe by its name, or any other by its path."""
    builtin_paths = {path.stem: path for path in WEIGHTS_DIRECTORY.rglob("*.toml")}
    path = builtin_paths.get(str(name), Path(name))
    if not path.is_file():
        names = ", ".join(sorted(builtin_paths))
        raise UsageError(f"recipe {name} is neither a file nor one of {names}")
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {format_error(error)}") from error
    return _validate_recipe(fields, str(path))
