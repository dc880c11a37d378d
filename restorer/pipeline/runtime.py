"""What all pipelines of one `Restorer` share: the engine, its loaded networks and tile threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2

from restorer.engines import selection
from restorer.engines.base import DynamicBatcher
from restorer.engines.cpu import CpuEngine
from restorer.models.serialization import Model
from restorer.settings import Settings
from restorer.utils.system import get_cpu_count

_PIXELS_PER_TILE = 1_050_000  # about the largest image that the CPU engine does not split


class Runtime:
    """Selects the first engine that runs `models`. Other models are loaded on first use."""

    def __init__(self, settings: Settings, models: Sequence[Model], device: int) -> None:
        cv2.setNumThreads(0)  # tiles already run in parallel
        self._settings, self._lock = settings, threading.Lock()
        self.cpu_count = settings.jobs or get_cpu_count()
        self._cpu = CpuEngine(self.cpu_count, settings.exact)
        self.engine, batchers, self.fallback_warnings = selection.select_engine(
            models, settings, self._cpu, device
        )
        self._networks = dict(zip((model.digest for model in models), batchers, strict=True))
        self._single_stream_networks: dict[str, DynamicBatcher] = {}
        self._estimators: dict[str, DynamicBatcher] = {}
        # Enough to fill each batch and, given more CPUs than streams, to prepare the next.
        stream_count = self.engine.stream_count
        extra_count = min(max(self.cpu_count - stream_count, 0), 2 * stream_count)
        self.thread_count = batchers[0].batch_size * stream_count + extra_count
        self.pool = ThreadPoolExecutor(self.thread_count, "tile")

    def load_network(self, model: Model) -> DynamicBatcher:
        with self._lock:
            if model.digest not in self._networks:
                (batcher,) = selection.create_batchers(self.engine, [model], self._settings)
                self._networks[model.digest] = batcher
            return self._networks[model.digest]

    def select_network(self, model: Model, pixel_count: int) -> DynamicBatcher:
        """Return the network for an image of `pixel_count` pixels that is about to be processed.

        If it has too few tiles for the CPU's streams, and is alone, all cores share each tile.
        """
        network = self.load_network(model)
        max_pixel_count = (self.engine.stream_count - 1) * _PIXELS_PER_TILE
        if self.engine is not self._cpu or pixel_count > max_pixel_count or not network.is_idle:
            return network
        with self._lock:
            if not (single_stream := self._single_stream_networks.get(model.digest)):
                engine = self._cpu.create_single_stream_engine()
                (single_stream,) = selection.create_batchers(engine, [model], self._settings)
                self._single_stream_networks[model.digest] = single_stream
        return single_stream if single_stream.is_idle else network

    def load_noise_estimator(self, model: Model) -> DynamicBatcher | None:
        with self._lock:
            if model.card.noise_estimator_options and model.digest not in self._estimators:
                self._estimators[model.digest] = self._cpu.create_noise_estimator(model)
            return self._estimators.get(model.digest)
