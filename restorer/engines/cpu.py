"""The CPU engine: OpenVINO, in int8 on x86 processors."""

import copy
import platform
import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Self

import msgspec
import numpy as np

from restorer.array_types import FloatArray
from restorer.engines.base import DynamicBatcher, Engine, Runner
from restorer.engines.cache import load_or_build
from restorer.engines.example_inputs import create_example_inputs, get_small_shape
from restorer.engines.openvino_graphs import build_noise_estimator, build_unet
from restorer.engines.openvino_runtime import openvino
from restorer.engines.quantization import quantize_graph
from restorer.models.serialization import Model

_MAX_STREAM_COUNT = 4  # each holds a tile's activations, so further cores share the streams' work


class CpuEngine(Engine):
    name = "cpu"
    tile_size = 896

    def __init__(self, cpu_count: int, exact: bool = False) -> None:
        self.cpu_count, self.stream_count = cpu_count, min(cpu_count, _MAX_STREAM_COUNT)
        self._core = openvino.Core()
        self._graphs: dict[str, openvino.Model] = {}
        self._compile_lock = threading.Lock()
        # Other processors emulate the int8 kernels, which is slower than fp32.
        self._use_int8 = not exact and platform.machine().lower() in ("x86_64", "amd64")
        # A rounding difference at a tile's edge propagates inward, further at higher noise.
        self.high_noise_extra_halo = 32 * self._use_int8
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        precision = "int8" if self._use_int8 else "fp32"
        self.description = f"cpu ({processor}, OpenVINO {precision}, cores: {cpu_count})"

    def create_single_stream_engine(self) -> Self:
        """Return an engine that runs one tile at a time on all cores, with identical outputs."""
        engine = copy.copy(self)
        engine.stream_count = 1
        return engine

    def create_runners(self, model: Model, shape: tuple[int, ...]) -> list[Runner]:
        """Validate `model` now, and compile it on the first call, since a run may make none."""
        graph = self._load_graph(model)

        @cache
        def compile_graph() -> list[Runner]:
            small_shape = get_small_shape(model.card, batch_size=1)
            return self._compile(graph, create_example_inputs(model.card, small_shape))

        def run_batch(stream: int, *inputs: Sequence[FloatArray]) -> Sequence[FloatArray]:
            with self._compile_lock:
                runner = compile_graph()[stream]
            return runner(*inputs)

        return [partial(run_batch, stream) for stream in range(self.stream_count)]

    def create_noise_estimator(self, model: Model) -> DynamicBatcher:
        """The model's noise estimator, which is small enough to stay on the CPU beside a GPU."""
        graph = build_noise_estimator(model)
        sizes = [each.partial_shape[2].get_length() for each in graph.inputs]
        runners = self._compile(graph, [np.ones((1, 5, size), np.float32) for size in sizes])
        return DynamicBatcher(runners, 1, self.device)

    def _load_graph(self, model: Model) -> openvino.Model:
        if model.digest not in self._graphs:
            graph = build_unet(model) if model.card.architecture == "unet" else self._export(model)
            if self._use_int8:
                quantize_graph(graph)
            self._graphs[model.digest] = graph
        return self._graphs[model.digest]

    def _export(self, model: Model) -> openvino.Model:
        def build() -> bytes:
            from restorer.engines.openvino_export import export_to_openvino

            return msgspec.msgpack.encode(export_to_openvino(model))

        def load(entry: bytes) -> openvino.Model:
            return self._core.read_model(*msgspec.msgpack.decode(entry))

        return load_or_build((openvino.get_version(), model.digest), build, load)

    def _compile(self, graph: openvino.Model, warmup_inputs: list[FloatArray]) -> list[Runner]:
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": self.cpu_count,
            "NUM_STREAMS": self.stream_count,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
            "SNIPPETS_MODE": "DISABLE",  # its fused kernels force a slow layout change
        }
        compiled = self._core.compile_model(graph, "CPU", options)
        requests = [compiled.create_infer_request() for _ in range(self.stream_count)]
        runners = list(map(_create_runner, requests))
        # OpenVINO's bindings deadlock if two threads make their first calls at the same time.
        runners[0](*warmup_inputs)
        return runners


def _create_runner(request: openvino.InferRequest) -> Runner:
    def run_batch(*inputs: Sequence[FloatArray]) -> Sequence[FloatArray]:
        batches = [arrays[0][None] if len(arrays) == 1 else np.stack(arrays) for arrays in inputs]
        return request.infer(batches, share_inputs=True).to_tuple()

    return run_batch
