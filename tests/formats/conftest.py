"""A fixture that writes results without a model, so that format tests are fast."""

import itertools
from pathlib import Path
from typing import NamedTuple

import pytest

from restorer.formats.base import WriteOptions
from restorer.formats.detection import SUFFIXES
from restorer.formats.io import open_scan, write_result


class Result(NamedTuple):
    path: Path
    notes: str


def invert_colors(page):
    """Stand in for restoration with a change that no stale copy of the pixels can resemble."""
    for band in page.iter_bands():
        band, count = band.copy(), page.color_channel_count
        band[..., :count] = (page.max_value or 1) - band[..., :count]
        yield band


@pytest.fixture
def write_inverted(tmp_path):
    """Return a function that writes `source` with inverted colors, unless `invert` is False."""
    indices = itertools.count()

    def write(source, invert=True, **options):
        def restore_page(page):
            return invert_colors(page) if invert and not page.is_passthrough else None

        options = WriteOptions(**{"history": "test", "source_sha256": "ab" * 32} | options)
        with open_scan(source) as scan:
            is_converted = options.format or source.suffix in (".dng", ".nef")
            suffix = SUFFIXES[options.format or "tiff"][0] if is_converted else source.suffix
            target = tmp_path / f"result{next(indices)}{suffix}"
            with target.open("wb") as file:
                return Result(target, "\n".join(write_result(scan, file, restore_page, options)))

    return write
