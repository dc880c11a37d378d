"""Photoshop's image resource blocks, which hold IPTC, a thumbnail and a resolution."""

import struct
from collections.abc import Iterator

from restorer.formats.jpeg_decoding import read_frame_shape, read_segments
from restorer.formats.rendition import Rendition
from restorer.formats.thumbnails import rebuild_thumbnail

_RESOLUTION, _IPTC, _BGR_THUMBNAIL, _THUMBNAIL = 1005, 1028, 1033, 1036
_LAYER_RESOURCES = (1024, 1026, 1069, 1072)  # these index the layers, which are left out
_THUMBNAIL_HEADER = struct.Struct(">6I2H")


def _iter_resources(blocks: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield (ID, header, data) for each resource. The header excludes the length field."""
    offset = 0
    while blocks[offset : offset + 4].isalnum() and offset + 12 <= len(blocks):
        resource_id, name_length = struct.unpack_from(">HB", blocks, offset + 4)
        start = offset + 12 + name_length // 2 * 2
        length = int.from_bytes(blocks[start - 4 : start])
        yield resource_id, blocks[offset : start - 4], blocks[start : start + length]
        offset = start + length + length % 2


def _pack_resource(header: bytes, data: bytes) -> bytes:
    return header + len(data).to_bytes(4) + data + bytes(len(data) % 2)


def extract_iptc(blocks: bytes | None) -> bytes | None:
    return next((data for key, _, data in _iter_resources(blocks or b"") if key == _IPTC), None)


def add_iptc(blocks: bytes | None, iptc: bytes | None) -> bytes | None:
    if not iptc or extract_iptc(blocks):
        return blocks
    return _pack_resource(struct.pack(">4sHH", b"8BIM", _IPTC, 0), iptc) + (blocks or b"")


def remove_iptc(blocks: bytes | None) -> bytes:
    resources = _iter_resources(blocks or b"")
    return b"".join(_pack_resource(header, data) for key, header, data in resources if key != _IPTC)


def has_thumbnail(blocks: bytes | None) -> bool:
    return any(key in (_BGR_THUMBNAIL, _THUMBNAIL) for key, _, _ in _iter_resources(blocks or b""))


def update_resources(blocks: bytes, rendition: Rendition) -> bytes:
    """Return `blocks` as they apply to `rendition`. A conversion leaves out the thumbnail."""
    resources = list(_iter_resources(blocks))
    if not (resources and (rendition.is_modified or rendition.context.is_converted)):
        return blocks
    parts = []
    for resource_id, header, data in resources:
        is_thumbnail = resource_id in (_BGR_THUMBNAIL, _THUMBNAIL)
        if resource_id in _LAYER_RESOURCES or (is_thumbnail and rendition.context.is_converted):
            continue
        if is_thumbnail:
            old, is_bgr = data[_THUMBNAIL_HEADER.size :], resource_id == _BGR_THUMBNAIL
            jpeg = rebuild_thumbnail(old, rendition, is_bgr=is_bgr)
            height, width, _ = read_frame_shape(read_segments(jpeg)[0])
            row_size = (3 * width + 3) // 4 * 4
            fields = (1, width, height, row_size, row_size * height, len(jpeg), 24, 1)
            data = _THUMBNAIL_HEADER.pack(*fields) + jpeg
        elif resource_id == _RESOLUTION and len(data) == 16:
            x_dpi, x_units, y_dpi, y_units = struct.unpack(">4I", data)  # in 16.16 fixed point
            x_dpi, y_dpi = round(x_dpi * rendition.scale), round(y_dpi * rendition.scale)
            data = struct.pack(">4I", x_dpi, x_units, y_dpi, y_units)
        parts.append(_pack_resource(header, data))
    return b"".join(parts)
