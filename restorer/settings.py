"""The settings of a run, validated once."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from restorer.errors import UsageError

EngineName = Literal["auto", "tensorrt", "cuda", "cpu"]
OutputFormat = Literal["tiff", "png", "jpeg", "jp2", "webp"]
RepairPolarity = Literal["auto", "light", "dark"]
Compression = Literal["none", "deflate", "lzw", "zstd", "packbits"]
# These configure an engine. One engine serves a whole run, so its jobs share them.
ENGINE_SETTING_NAMES = frozenset({"engine", "exact", "tile", "batch_size", "jobs"})


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: str = "standard"
    strength: Annotated[float, Meta(ge=0, le=2)] = 1.0
    repair: bool = False
    repair_model: str = "repair"
    repair_sensitivity: Annotated[float, Meta(ge=0, le=1)] = 0.5
    repair_polarity: RepairPolarity = "auto"
    repair_max_size: Annotated[int, Meta(ge=1)] | None = None  # a defect's width, in pixels
    masks: bool = False  # whether some scans have user masks
    exact: bool = False  # on a CPU, compute in 32-bit floats
    format: OutputFormat | None = None
    compression: Compression | None = None
    quality: Annotated[int, Meta(ge=1, le=100)] | None = None  # of lossy formats
    max_side: Annotated[int, Meta(ge=1)] | None = None  # in pixels

    # These affect speed, and not the output.
    engine: EngineName = "auto"
    tile: Annotated[int, Meta(ge=1)] | None = None
    batch_size: Annotated[int, Meta(ge=1, le=1024)] | None = None
    jobs: Annotated[int, Meta(ge=1, le=1024)] | None = None

    @classmethod
    def from_options(cls, **options: Any) -> "Settings":
        try:
            settings = msgspec.convert(options, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"invalid setting: {error}".replace("$.", "")) from error
        if settings.compression and settings.format not in (None, "tiff"):
            raise UsageError(
                f"compression {settings.compression} requires format tiff, got {settings.format}"
            )
        if settings.quality and settings.format in ("tiff", "png"):
            raise UsageError(
                f"quality {settings.quality} requires format jpeg, jp2 or webp, "
                f"got {settings.format}"
            )
        return settings

    def get_output_settings(self) -> dict[str, Any]:
        """Return the settings that affect the output, apart from the models."""
        names = ["strength", "format", "compression", "quality", "max_side"]
        if self.repair:
            names += ["repair_sensitivity", "repair_max_size"]
            names += ["repair_polarity"] * (self.repair_polarity != "auto")
        names += ["exact"] * self.exact
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
