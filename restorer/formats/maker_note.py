"""Moving a MakerNote, whose private IFD may hold offsets from the start of the TIFF header."""

import struct
from collections.abc import Iterator

_TYPE_SIZES = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4], 1))
_IFD_TYPE = 13
_SIGNATURE_SIZES = (0, 2, 6, 8, 10, 12, 14, 18, 20)  # what makers put before the IFD
_MAX_ENTRY_COUNT = 512


def _read_entries(note: bytes, start: int, order: str) -> list[tuple[int, ...]]:
    """Return the (tag, type, count, value) entries at `start`, or none if no IFD is there."""
    count = int.from_bytes(note[start : start + 2], "little" if order == "<" else "big")
    table = note[start + 2 : start + 2 + 12 * count]
    if not 0 < count <= _MAX_ENTRY_COUNT or len(table) < 12 * count:
        return []
    entries = list(struct.iter_unpack(order + "HHII", table))
    return entries if sum(entry[1] in _TYPE_SIZES for entry in entries) > 0.8 * count else []


def _find_offsets(note: bytes, start: int, order: str) -> Iterator[tuple[int, int, int]]:
    """Yield the position, value and field type of each offset in the IFD at `start`."""
    for index, (_, field_type, count, value) in enumerate(_read_entries(note, start, order)):
        if _TYPE_SIZES.get(field_type, 0) * count > 4 or field_type == _IFD_TYPE:
            yield start + 10 + 12 * index, value, field_type


def relocate_maker_note(note: bytes, old_offset: int, new_offset: int) -> bytes:
    """Return `note` as it must read at `new_offset`. One with relative offsets is unchanged."""
    layouts = [(start, order) for start in _SIGNATURE_SIZES for order in "<>"]
    start, order = max(layouts, key=lambda layout: len(_read_entries(note, *layout)))
    table_end = start + 2 + 12 * len(_read_entries(note, start, order))
    offsets = list(_find_offsets(note, start, order))
    min_offset = min((value for _, value, _ in offsets if value), default=0)
    if not old_offset + table_end <= min_offset < old_offset + len(note):
        return note
    for _, value, field_type in list(offsets):
        if field_type == _IFD_TYPE and value >= old_offset:
            offsets += _find_offsets(note, value - old_offset, order)
    if note[-8:] == (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "I", old_offset):
        offsets.append((len(note) - 4, old_offset, 0))  # Canon's footer
    result = bytearray(note)
    for position, value, _ in offsets:
        if 0 <= value - old_offset < len(note):
            struct.pack_into(order + "I", result, position, value - old_offset + new_offset)
    return bytes(result)
