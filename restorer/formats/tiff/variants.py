"""TIFF-based files whose IFDs do not simply list their pages: scanners' raw files, and stacks."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace

from restorer.errors import ScanError
from restorer.formats.detection import RAW_UNSUPPORTED_MESSAGE
from restorer.formats.exif import select_descriptive_tags
from restorer.formats.ifd import LONG8, SHORT, Ifd, Tag

_GRAY, _RGB, _COLOR_FILTER_ARRAY, _LINEAR_RAW = 1, 2, 32803, 34892
_CANON_SLICES, _METAMORPH_PLANES = 50752, 33629
_LINEARIZATION_TABLE, _BLACK_LEVEL = 50712, 50714
_OPCODE_LISTS = (51008, 51009, 51022)
_PLAIN_COMPRESSIONS = ((), (1,), (5,), (7,), (8,), (32773,))
# Tags that only a raw developer reads, from DNG and TIFF/EP.
_RAW_TAGS = {*range(50706, 51200), *range(52525, 52545), 37398, 37399, 33421, 33422}


def has_pixels(ifd: Ifd) -> bool:
    return Tag.STRIP_OFFSETS in ifd.fields or Tag.TILE_OFFSETS in ifd.fields


def _get_value(ifd: Ifd, tag: int, default: int = 0) -> int:
    value = (*ifd.get_values(tag), default)[0]
    return value if isinstance(value, int) else default


def _is_plain_raw(ifd: Ifd) -> bool:
    """Whether the samples are a finished image, as a film scanner writes them."""
    photometric = _get_value(ifd, Tag.PHOTOMETRIC)
    is_rgb = photometric == _RGB and _get_value(ifd, Tag.SAMPLES_PER_PIXEL) >= 3
    table, black_levels = ifd.get_values(_LINEARIZATION_TABLE), ifd.get_values(_BLACK_LEVEL)
    is_rational = _BLACK_LEVEL in ifd.fields and len(black_levels) > ifd.fields[_BLACK_LEVEL].count
    needs_development = (
        table != tuple(range(len(table)))
        or any(black_levels[:: 1 + is_rational])
        or any(any(ifd.get_bytes(tag) or b"") for tag in _OPCODE_LISTS)
    )
    is_readable = ifd.get_values(Tag.COMPRESSION) in _PLAIN_COMPRESSIONS
    is_full_size = not _get_value(ifd, Tag.NEW_SUBFILE_TYPE) & 1
    return (
        (is_rgb or photometric == _LINEAR_RAW)
        and is_readable
        and is_full_size
        and (not needs_development)
    )


def convert_scanner_raw(ifds: list[Ifd], has_raw_suffix: bool) -> list[Ifd]:
    """Return the pages of a scanner's DNG or NEF as ordinary TIFF pages, the image first.

    Other TIFF files are returned unchanged, and camera raw raises ScanError.
    """
    members = [member for ifd in ifds for member in ifd.iter_tree()]
    photometrics = {_get_value(member, Tag.PHOTOMETRIC) for member in members}
    if _COLOR_FILTER_ARRAY in photometrics or any(_CANON_SLICES in m.fields for m in members):
        raise ScanError(RAW_UNSUPPORTED_MESSAGE)
    is_dng = any(Tag.DNG_VERSION in member.fields for member in members)
    if not (has_raw_suffix or is_dng or _LINEAR_RAW in photometrics):
        return ifds
    pages = [member for member in members if has_pixels(member)]
    areas = [_get_value(p, Tag.IMAGE_WIDTH) * _get_value(p, Tag.IMAGE_LENGTH) for p in pages]
    if not pages or not _is_plain_raw(main := pages[areas.index(max(areas))]):
        raise ScanError(RAW_UNSUPPORTED_MESSAGE)
    if main is not ifds[0]:  # the first IFD holds the file's metadata, and a thumbnail
        first, tags = ifds[0], select_descriptive_tags(ifds[0])
        blocks = (Tag.XMP, Tag.IPTC, Tag.PHOTOSHOP, Tag.ICC)
        tags.fields |= {tag: first.fields[tag] for tag in blocks if tag in first.fields}
        main.fields, main.children = tags.fields | main.fields, tags.children | main.children
        first.children = {}
        first.remove_tags(*tags.fields)
    for page in pages:
        page.children.pop(Tag.SUB_IFDS, None)
        sample_count = _get_value(page, Tag.SAMPLES_PER_PIXEL, 1)
        if 0 < (white_level := _get_value(page, Tag.WHITE_LEVEL)) < 65535:
            page.set_tag(Tag.MAX_SAMPLE_VALUE, SHORT, [white_level] * min(sample_count, 4))
        page.remove_tags(*_RAW_TAGS)
        if _get_value(page, Tag.PHOTOMETRIC) == _LINEAR_RAW:
            page.set_tag(Tag.PHOTOMETRIC, SHORT, [_RGB if sample_count >= 3 else _GRAY])
        if sample_count in (2, 4):  # a scanner records infrared, never alpha
            page.set_tag(Tag.EXTRA_SAMPLES, SHORT, [0])
    return [main, *(page for page in pages if page is not main)]


def _count_declared_frames(ifd: Ifd) -> int:
    description = (ifd.get_bytes(Tag.IMAGE_DESCRIPTION) or b"").rstrip(b"\0")
    if description.startswith(b"ImageJ="):
        match = re.search(rb"^images=(\d{1,12})", description, re.MULTILINE)
        return int(match[1]) if match else 1
    if description.startswith(b'{"shape":') and b'"truncated": true' in description:  # tifffile's
        tags = (Tag.IMAGE_WIDTH, Tag.IMAGE_LENGTH, Tag.SAMPLES_PER_PIXEL)
        with suppress(ValueError, TypeError, ZeroDivisionError):
            shape = map(int, json.loads(description)["shape"])
            return math.prod(shape) // math.prod(_get_value(ifd, tag, 1) for tag in tags)
    return 1


def expand_stack(ifds: list[Ifd], file_size: int) -> list[Ifd]:
    """Give each frame an IFD, where only the first has one and the others follow its pixels."""
    if len(ifds) != 1 or Tag.STRIP_OFFSETS not in (first := ifds[0]).fields:
        return ifds
    if _METAMORPH_PLANES in first.fields and first.fields[_METAMORPH_PLANES].count > 1:
        raise ScanError("MetaMorph stacks are not supported: export the planes as TIFF pages first")
    frame_count = _count_declared_frames(first)
    offsets = first.get_values(Tag.STRIP_OFFSETS)
    frame_size = sum(first.get_values(Tag.STRIP_BYTE_COUNTS))
    if frame_count < 2 or _get_value(first, Tag.COMPRESSION, 1) != 1 or not offsets:
        return ifds  # an editor has saved one frame with the stack's description
    if not frame_size or (end := offsets[0] + frame_count * frame_size) > file_size:
        if offsets[0] + 2 * frame_size > file_size:
            return ifds
        raise ScanError(f"truncated stack: {frame_count} frames end after the file's last byte")
    storage_tags = first.fields.keys() - select_descriptive_tags(first).fields.keys()
    storage_tags -= {Tag.XMP, Tag.IPTC, Tag.PHOTOSHOP}
    storage_tags |= {Tag.X_RESOLUTION, Tag.Y_RESOLUTION, Tag.RESOLUTION_UNIT, Tag.ORIENTATION}
    fields = {tag: value for tag, value in first.fields.items() if tag in storage_tags}
    frames = [first]
    for shift in range(frame_size, end - offsets[0], frame_size):
        frames.append(replace(first, fields=dict(fields), children={}))
        frames[-1].set_tag(Tag.STRIP_OFFSETS, LONG8, [offset + shift for offset in offsets])
    return frames
