"""Model files: safetensors, with the card in the header. Loading one executes no code from it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import safetensors
import safetensors.numpy

from restorer.array_types import FloatArray
from restorer.errors import ModelError, format_error
from restorer.models.card import FORMAT_VERSION, ModelCard, Role
from restorer.models.migration import migrate_tensor_name
from restorer.settings import Settings
from restorer.utils.escaping import escape_control_characters
from restorer.utils.filesystem import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# The directory is inside the package in a wheel, and beside it in a checkout.
WEIGHTS_DIRECTORY = _PACKAGE_DIRECTORY / "weights"
if not WEIGHTS_DIRECTORY.is_dir():
    WEIGHTS_DIRECTORY = _PACKAGE_DIRECTORY.parent / "weights"
_HEADER_KEY = "restorer"

# One of the networks in a model file, and the prefix of its tensor names.
Component = Literal["network", "noise_estimator"]


class _VersionHeader(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class Model:
    """A loaded model file. `card` and `tensors` are in the current format, whatever the file's."""

    name: str
    card: ModelCard
    tensors: dict[str, FloatArray]  # float16
    digest: str  # the SHA-256 of the file as stored, by which journals identify the model
    is_builtin: bool

    @property
    def display_name(self) -> str:
        """The name and a digest prefix, which identify the model in a result's history."""
        return f"{escape_control_characters(self.name)} ({self.digest[:12]})"

    def require_role(self, *roles: Role) -> "Model":
        if self.card.role not in roles:
            expected = " or ".join(roles)
            raise ModelError(f"model {self.name} has the role {self.card.role}, not {expected}")
        return self


def list_builtin_models() -> list[str]:
    return sorted(path.stem for path in WEIGHTS_DIRECTORY.glob("*.safetensors"))


def _read_card(path: Path) -> ModelCard:
    with safetensors.safe_open(path, "numpy") as file:
        header = (file.metadata() or {}).get(_HEADER_KEY)
    if header is None:
        raise ModelError(f"{path} was not made by restorer: its header has no model card")
    version = msgspec.json.decode(header, type=_VersionHeader).format_version
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{path} is in model format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}: upgrade restorer"
        )
    return msgspec.json.decode(header, type=ModelCard)


def load_model(name: str | Path) -> Model:
    """Load a built-in model by its name, or any other by its path."""
    is_builtin = isinstance(name, str) and name in list_builtin_models()
    path = WEIGHTS_DIRECTORY / f"{name}.safetensors" if is_builtin else Path(name)
    if not path.is_file():
        choices = ", ".join(list_builtin_models())
        raise ModelError(f"model {name} is neither a file nor a built-in model ({choices})")
    try:
        card, data = _read_card(path), path.read_bytes()
        tensors = safetensors.numpy.load(data)
    except (OSError, KeyError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise ModelError(f"{path} is not a restorer model: {format_error(error)}") from error
    if card.format_version == 1:
        tensors = {migrate_tensor_name(key): tensor for key, tensor in tensors.items()}
        card = msgspec.structs.replace(card, format_version=2)
    digest = hashlib.sha256(data).hexdigest()
    return Model(path.stem if is_builtin else path.name, card, tensors, digest, is_builtin)


def load_models(settings: Settings) -> tuple[Model, Model | None]:
    """The denoiser that `settings` name, and the repairer if they need one."""
    denoiser = load_model(settings.model).require_role("denoiser", "autoencoder")
    if not (settings.repair or settings.masks):
        return denoiser, None
    if denoiser.card.role != "denoiser":
        raise ModelError(
            f"--repair and --masks need a model with a noise estimator, and {denoiser.name} "
            "is an autoencoder"
        )
    return denoiser, load_model(settings.repair_model).require_role("repairer")


def save_model(path: Path, card: ModelCard, tensors: dict[str, FloatArray]) -> None:
    header = {_HEADER_KEY: msgspec.json.encode(card).decode()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, header))
