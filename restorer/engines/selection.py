"""Engine selection: the requested engine, or the fastest one that starts."""

import ctypes
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from restorer.engines.base import DynamicBatcher, Engine
from restorer.engines.cpu import CpuEngine
from restorer.errors import EngineError, ModelError, format_error
from restorer.imaging import chroma_subsampling, infrared
from restorer.imaging.tiling import compute_padded_tile_size
from restorer.models.serialization import Model
from restorer.settings import Settings

ENGINE_PRIORITY = ("tensorrt", "cuda", "cpu")


class EngineSelection(NamedTuple):
    engine: Engine
    batchers: list[DynamicBatcher]
    fallback_warnings: list[str]  # why each faster engine did not start, if there is a GPU


def has_nvidia_driver() -> bool:
    """Query the driver directly, since importing torch would add seconds to every start."""
    try:
        return bool(
            ctypes.CDLL("nvcuda" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0
        )
    except OSError:
        return False


def get_unavailable_reason(name: str) -> str | None:
    """Return why engine `name` cannot start, with the remedy, or None if nothing is missing."""
    if name == "cpu":
        return None
    remedy = "reinstall as `restorer[tensorrt]`, with the GPU command in restorer's README"
    if not has_nvidia_driver():
        return "no NVIDIA GPU with a driver was found: install the driver, or use --engine cpu"
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use this GPU: update the driver, or {remedy}"
    if name == "tensorrt" and not (find_spec("torch_tensorrt") and find_spec("tensorrt")):
        return f"the tensorrt extra is not installed: {remedy}"
    return None


def _create_engine(name: str, cpu: CpuEngine, device_index: int) -> Engine:
    if reason := get_unavailable_reason(name):
        raise EngineError(reason)
    if name == "cpu":
        return cpu
    import torch

    device_name = f"cuda:{device_index % torch.cuda.device_count()}"  # workers may outnumber GPUs
    if name == "tensorrt":
        from restorer.engines.tensorrt import TensorRtEngine

        return TensorRtEngine(device_name)
    from restorer.engines.cuda import CudaEngine

    return CudaEngine(device_name)


def create_batchers(
    engine: Engine, models: Sequence[Model], settings: Settings
) -> list[DynamicBatcher]:
    def create_batcher(model: Model) -> DynamicBatcher:
        card = model.card
        halo = max(card.halo, infrared.HALO) if card.role == "repairer" else card.halo
        alignment = card.alignment * chroma_subsampling.FACTOR
        size = compute_padded_tile_size(settings.tile or engine.tile_size, halo, alignment)
        shape = (card.input_channel_count, *(card.input_size or (size, size)))
        batch_size = settings.batch_size or engine.batch_size
        return DynamicBatcher(engine.create_runners(model, shape), batch_size, engine.device)

    return list(map(create_batcher, models))


def select_engine(
    models: Sequence[Model], settings: Settings, cpu: CpuEngine, device: int
) -> EngineSelection:
    """Load `models` on the engine that `settings` name, or on the fastest one that works."""
    names: Sequence[str] = [settings.engine]
    if settings.engine == "auto":
        names = ENGINE_PRIORITY if has_nvidia_driver() else ["cpu"]
    failures: list[str] = []
    for name in names:
        try:
            engine = _create_engine(name, cpu, device)
            return EngineSelection(engine, create_batchers(engine, models, settings), failures)
        except ModelError:
            raise
        except (
            Exception
        ) as error:  # GPU libraries raise every exception type, even a bare Exception
            failures.append(f"the {name} engine cannot start: {format_error(error)}")
    raise EngineError("; ".join(failures))
