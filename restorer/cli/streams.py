"""Standard output and standard error that cannot interrupt a command."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

# The reader has exited: a closed pipe (EINVAL on Windows), or a terminal that hung up.
_DISCONNECTED_ERRNOS = (errno.EPIPE, errno.EINVAL, errno.EIO)


class _GuardedStream(io.TextIOWrapper):
    """Records the first write error in `error`, and discards all output from then on."""

    error: OSError | None = None

    def __init__(self, stream: TextIO) -> None:
        encoding = stream.encoding if stream.isatty() else "utf-8"
        super().__init__(stream.buffer, encoding, "backslashreplace", line_buffering=True)
        self._original = stream  # garbage collection of it would close the buffer

    @contextmanager
    def _catch_write_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self.fileno())

    def write(self, text: str) -> int:
        with self._catch_write_error():
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with self._catch_write_error():
            super().flush()

    def close(self) -> None:
        """The buffer belongs to the original stream."""


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Write UTF-8 to redirected streams, and let the block finish if they are closed or fail.

    Output that a reader still expected, as in a file on a full disk, raises OSError afterwards.
    """
    # Fill any closed standard descriptor, or an image file would get it and receive log output.
    while (null_descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null_descriptor, True)
    null_stream = os.fdopen(null_descriptor, "w")
    sys.stdout = output = _GuardedStream(sys.stdout or null_stream)
    sys.stderr = _GuardedStream(sys.stderr or null_stream)
    try:
        yield
    except SystemExit as request:
        output.flush()
        if request.code or not output.error or output.error.errno in _DISCONNECTED_ERRNOS:
            raise
        output.error.filename = "standard output"
        raise output.error from None
