"""One BLAS thread during a noise estimate, since the rounding of a product depends on the count."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy  # noqa: F401  (loads the BLAS library that the controller must find)
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()
_lock = threading.Lock()
_limit = ExitStack()
_user_count = 0


@contextmanager
def use_one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the host program's setting returns with the last user."""
    global _user_count
    with _lock:
        if not _user_count:
            _limit.enter_context(_controller.limit(limits=1, user_api="blas"))
        _user_count += 1
    try:
        yield
    finally:
        with _lock:
            _user_count -= 1
            if not _user_count:
                _limit.close()
