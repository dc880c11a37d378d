"""Exception types, exit codes, and the translation of library exceptions into them."""

import errno
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum


class ExitCode(IntEnum):
    SUCCESS = 0
    FILE_FAILED = 1
    USAGE_ERROR = 2
    ENGINE_ERROR = 3
    OUTPUT_LOCKED = 4
    DISK_FULL = 5
    NO_IMPROVEMENT = 6  # fine-tuning did not beat the base model
    INTERNAL_ERROR = 7
    INTERRUPTED = 130


class RestorerError(Exception):
    """A failure whose message gives the cause and, where there is one, the remedy."""

    exit_code = ExitCode.USAGE_ERROR


class UsageError(RestorerError, ValueError):
    """An option, a directory or a recipe is invalid. No work was done."""


class ModelError(RestorerError):
    """A model file is missing, unrecognized, too new, or has the wrong role."""


class ScanError(RestorerError):
    """One scan cannot be read or written. Other scans are not affected."""

    exit_code = ExitCode.FILE_FAILED


class EngineError(RestorerError):
    """An inference engine cannot start, or its output differs from the reference."""

    exit_code = ExitCode.ENGINE_ERROR


class OutputLockedError(RestorerError):
    """Another process holds the lock of the output directory."""

    exit_code = ExitCode.OUTPUT_LOCKED


class DiskFullError(RestorerError):
    exit_code = ExitCode.DISK_FULL

    def __init__(
        self, message: str = "the disk is full: free some space, and run the same command again"
    ):
        super().__init__(message)


class InternalError(RestorerError):
    """A bug in restorer. The traceback is stored as text, so that it survives pickling."""

    exit_code = ExitCode.INTERNAL_ERROR
    traceback_text = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> "InternalError":
        internal_error = cls(
            f"internal error in restorer, not a fault of the input: {type(error).__name__}: "
            f"{format_error(error)} (--verbose shows the traceback)"
        )
        internal_error.traceback_text = "".join(traceback.format_exception(error))
        return internal_error


def format_error(error: BaseException) -> str:
    """Return a one-line description of `error`, whichever library raised it."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__


@contextmanager
def convert_to_scan_error() -> Iterator[None]:
    """Translate the exceptions of one file's work.

    I/O and memory errors become ScanError or DiskFullError. Any other is an InternalError.
    """
    try:
        yield
    except (RestorerError, sqlite3.Error):  # a journal error does not belong to one scan
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError from error
        raise ScanError(format_error(error)) from error
    except MemoryError as error:
        raise ScanError("not enough memory to process this file") from error
    except Exception as error:
        raise InternalError.from_exception(error) from error


@contextmanager
def translate_decoder_errors(subject: str) -> Iterator[None]:
    """Report any exception from a decoder as a corrupt `subject`, such as "PNG pixel data".

    Decoders raise every exception type on damaged input, so wrap nothing but a decoder.
    """
    try:
        yield
    except (RestorerError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # Pillow's own OSErrors have no errno
            raise
        raise ScanError(f"cannot decode {subject}: {format_error(error)}") from error
