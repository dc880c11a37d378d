"""Estimating the disk space that a run needs."""

import shutil
from contextlib import suppress
from pathlib import Path

from restorer.batch.messages import Job
from restorer.errors import ScanError
from restorer.formats.detection import get_format_by_suffix
from restorer.formats.io import open_scan

_JPEG_SIZE_RATIO = 0.6  # of the raw size, at quality 100


def estimate_output_size(job: Job) -> int:
    """Return a high estimate in bytes: the source's size, unless its encoding or size changes."""
    settings, format_name = job.settings, get_format_by_suffix(Path(job.source.name).suffix)
    is_reencoded = settings.format or settings.compression or settings.max_side
    if is_reencoded or format_name in ("jpeg", "jp2", "webp", None):
        with suppress(ScanError), open_scan(Path(job.source.path)) as scan:
            is_jpeg, byte_count = (settings.format or scan.format) == "jpeg", 0.0
            for page in scan.pages:
                long_side = max(page.height, page.width)
                scale = min((settings.max_side or long_side) / long_side, 1)
                sample_count = page.height * page.width * page.channel_count * scale**2
                byte_count += sample_count * (_JPEG_SIZE_RATIO if is_jpeg else page.dtype.itemsize)
            return round(byte_count)
    return job.source.size


def get_free_space(output_directory: Path) -> int:
    paths = (output_directory, *output_directory.parents)
    return shutil.disk_usage(next(path for path in paths if path.exists())).free
