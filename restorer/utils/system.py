"""The machine's resources: processors, the cache directory and shared threads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs


@cache
def get_cpu_count() -> int:
    """Return the core count of this process, within its container limit and affinity mask."""
    from loky import cpu_count

    return int(cpu_count())


def get_cache_directory(name: str) -> Path:
    """A private directory for files that can be rebuilt. It is absent if it cannot be created."""
    directory = platformdirs.user_cache_path("restorer", appauthor=False) / name
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


@cache
def get_codec_thread_pool() -> ThreadPoolExecutor:
    """Return the threads that encode and decode the segments of a file in parallel."""
    return ThreadPoolExecutor(min(get_cpu_count(), 8), "codec")
