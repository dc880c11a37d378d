"""Deciding whether a file is the scan that a result was made from."""

import os
from pathlib import Path

from restorer.batch.journal import ResultRow
from restorer.batch.messages import SourceFile
from restorer.errors import ScanError
from restorer.utils.filesystem import compute_sha256, is_same_file

_CROP_SIZE, _THUMBNAIL_SIZE = 1024, 24
_MIN_CORRELATION = 0.9


def get_directory_signature(path: str) -> str:
    """Return a value that distinguishes two directories that were mounted or moved to one path."""
    stat = os.stat(path)
    volume_id = os.statvfs(path).f_fsid if hasattr(os, "statvfs") else 0  # stable across mounts
    return f"{volume_id or stat.st_dev}:{stat.st_ino}:{getattr(stat, 'st_birthtime', 0)}"


def describe_source(
    name: str, path: str, stat: os.stat_result, directory_signature: str
) -> SourceFile:
    return SourceFile(
        name=name,
        path=path,
        size=stat.st_size,
        mtime_ns=stat.st_mtime_ns,
        # Unlike size and mtime, a copy or an editor cannot preserve these.
        file_signature=f"{stat.st_ino}:{stat.st_ctime_ns}",
        directory_signature=directory_signature,
    )


def has_recorded_metadata(source: SourceFile, result: ResultRow) -> bool:
    """Return whether `source` is known to be unchanged without reading it."""
    if (source.size, source.mtime_ns) != (result.size, result.mtime_ns):
        return False
    has_same_path = source.path == result.source_path
    if result.file_signature is None:
        return has_same_path
    has_inode = not source.file_signature.startswith("0:")
    return source.file_signature == result.file_signature and (has_same_path or has_inode)


def has_recorded_content(source: SourceFile, result: ResultRow) -> bool:
    """Compare `source` with that of `result`. It is read only if its metadata differ."""
    return has_recorded_metadata(source, result) or (
        source.size == result.size
        and compute_sha256(Path(source.path)) == result.file_result.source_sha256
    )


def has_recorded_location(source: SourceFile, result: ResultRow) -> bool:
    """Return whether `result` has the current path, mtime and signatures of `source`."""
    return (
        source.path == result.source_path
        and source.mtime_ns == result.mtime_ns
        and source.file_signature == result.file_signature
        and source.directory_signature == result.directory_signature
    )


def has_recorded_path(source: SourceFile, result: ResultRow, unchanged_fraction: float) -> bool:
    """Return whether `source` has the recorded path, in the same archive.

    `unchanged_fraction` is the fraction of the run's known sources that have their recorded
    content. It identifies an archive whose directories were restored or remounted.
    """
    if source.path != result.source_path and not is_same_file(source.path, result.source_path):
        return False
    has_same_directory = result.directory_signature in (None, source.directory_signature)
    return has_same_directory or unchanged_fraction > 0.5


def show_same_image(first_path: Path, second_path: Path) -> bool:
    """Return whether two files are readable, have one size, and have correlated centers."""
    import cv2
    import numpy as np

    from restorer.formats.io import open_scan

    sizes, thumbnails = set(), []
    for path in (first_path, second_path):
        try:
            with open_scan(path) as scan:
                page = scan.main_page
                top, left = (max(size - _CROP_SIZE, 0) // 2 for size in (page.height, page.width))
                crop = page.crop(top, left, _CROP_SIZE, _CROP_SIZE)
        except ScanError:
            return False
        sizes.add((page.height, page.width))
        gray = np.nan_to_num(crop[..., : page.color_channel_count].mean(-1))
        thumbnail = cv2.resize(gray, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA).ravel()
        thumbnails.append(thumbnail - thumbnail.mean())
    first, second = thumbnails
    threshold = _MIN_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second)
    return len(sizes) == 1 and bool(first @ second > threshold)
