"""Checks that a header's dimensions are plausible for the file size, before any allocation."""

from math import prod

from restorer.errors import ScanError

MAX_DEFLATE_RATIO = 1032  # a match of 258 bytes in 2 bits
_UNCHECKED_SAMPLE_COUNT = 2**26


def check_compression_ratio(
    subject: str, decoded_size: int, encoded_size: int, max_ratio: int
) -> None:
    """Raise ScanError if `encoded_size` bytes cannot decode to `decoded_size` bytes."""
    if decoded_size > encoded_size * max_ratio:
        raise ScanError(
            f"truncated or corrupt {subject}: the header declares {decoded_size:,} bytes of "
            f"pixels, more than {encoded_size:,} bytes of data can encode"
        )


def check_unbounded_codec(
    subject: str, shape: tuple[int, ...], encoded_size: int, max_ratio: int = 10_000
) -> None:
    """The same check for a codec that can encode a constant image of any size in a few bytes.

    Small images always pass, so that blank pages do. No scan approaches `max_ratio`.
    """
    if prod(shape) > _UNCHECKED_SAMPLE_COUNT:
        check_compression_ratio(subject, prod(shape), encoded_size, max_ratio)
