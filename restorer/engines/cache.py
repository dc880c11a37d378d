"""An on-disk cache of converted networks, so that only the first run converts them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from restorer.utils.filesystem import write_atomically
from restorer.utils.system import get_cache_directory
from restorer.version import __version__

_CHECKSUM_SIZE = 32


def load_or_build[Loaded](
    key: object, build: Callable[[], bytes], load: Callable[[bytes], Loaded]
) -> Loaded:
    """Return `load` of the entry for `key`. A missing or corrupt entry is made by `build`."""
    name = hashlib.sha256(repr((__version__, key)).encode()).hexdigest()
    path = get_cache_directory("engines") / name
    with suppress(Exception):
        entry = path.read_bytes()
        checksum, data = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
        if hashlib.sha256(data).digest() == checksum:
            return load(data)
    data = build()
    # An unwritable cache directory only costs time.
    with suppress(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
    return load(data)
