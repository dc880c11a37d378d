"""`restorer doctor`."""

import os
import sys

from restorer.cli.console import print_line
from restorer.errors import EngineError, RestorerError
from restorer.version import __version__


def doctor() -> None:
    """Say which engines work here, and what to install."""
    from importlib.metadata import version

    import numpy as np

    from restorer.api import Restorer
    from restorer.engines.selection import ENGINE_PRIORITY
    from restorer.models.serialization import list_builtin_models
    from restorer.utils.system import get_cache_directory, get_cpu_count

    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "openvino"))
    print_line(f"restorer {__version__}, Python {sys.version.split()[0]}, {libraries}")
    print_line(f"cores: {get_cpu_count()}")
    print_line(f"models: {', '.join(list_builtin_models())}")
    cache_directory = get_cache_directory("engines")
    is_writable = os.access(cache_directory, os.W_OK)
    suffix = "" if is_writable else " (not writable: TensorRT plans are rebuilt on every run)"
    print_line(f"cache: {cache_directory}{suffix}")
    available_engines, noise = [], np.random.default_rng(0).normal(0.5, 0.05, (64, 64))
    for name in ENGINE_PRIORITY:
        try:
            restorer = Restorer(engine=name)
            restorer.clean_array(noise)
            print_line(f"works: {restorer.engine}")
            available_engines.append(name)
        except RestorerError as error:
            print_line(str(error))
    if not available_engines:
        raise EngineError("no engine works: reinstall restorer")
    print_line(f"--engine auto takes {available_engines[0]}")
