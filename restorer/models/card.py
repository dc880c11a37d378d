"""The model card: the metadata in a model file's header."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

FORMAT_VERSION = 2

# The meaning of a network's inputs and outputs; see docs/architecture.md.
# "profiler" is the name of the noise estimator in recipes and model files.
Role = Literal["denoiser", "profiler", "repairer", "autoencoder"]


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    role: Role
    architecture: str
    options: dict[str, Any]  # the architecture's arguments, under their keys in the recipe
    halo: Annotated[int, Meta(ge=0, le=1024)] = 0  # pixels of context on each side of a tile
    alignment: Annotated[int, Meta(ge=1, le=256)] = 1  # tile origins and sizes are its multiples
    # The only (height, width) that a network with a dense layer accepts.
    input_size: tuple[int, int] | None = msgspec.field(default=None, name="size")
    # The `options` of the noise estimator that is stored in the same file.
    noise_estimator_options: dict[str, Any] | None = msgspec.field(default=None, name="profiler")
    # A lower bound for sigma, as a fraction of the dynamic range.
    min_noise_level: float = msgspec.field(default=0.0, name="least_level")
    recipe: dict[str, Any] = {}
    credits: str = ""
    license: str = msgspec.field(default="", name="licence")
    scores: dict[str, float] = {}

    @property
    def input_channel_count(self) -> int:
        return int(self.options.get("inputs", 1))
