"""EXIF and resolution: reading them, updating them for a result, and moving them across formats."""

import io
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

from restorer.errors import ScanError
from restorer.formats.base import Page
from restorer.formats.ifd import (
    BYTE,
    LONG,
    RATIONAL,
    SHORT,
    UNDEFINED,
    Ifd,
    IfdWriter,
    Tag,
    read_ifds,
)
from restorer.formats.rendition import Rendition
from restorer.formats.thumbnails import rebuild_thumbnail

EXIF_PREFIX = b"Exif\0\0"
Resolution = tuple[float, float]  # x and y, in pixels per inch
# Tags that describe pixel storage, and do not apply to another format.
_STORAGE_TAGS = {
    *range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 317, *range(320, 343), 347,
    *range(512, 533), Tag.XMP, Tag.IPTC, Tag.PHOTOSHOP, Tag.ICC, Tag.PHOTOSHOP_LAYERS, Tag.C2PA,
    *range(400, 406), *range(433, 436), *range(32995, 33001),
}  # fmt: skip
_GEOTIFF_TRANSFORM_TAGS = (33550, 33922, 34264)
_RESOLUTION_TAGS = (Tag.X_RESOLUTION, Tag.Y_RESOLUTION, 41486, 41487)  # and the focal plane's
_PLACEHOLDER_RESOLUTIONS = (0, 1, 72, 96)
_MAX_BLOCK_SIZE = 65527  # what a JPEG segment holds after the prefix
_EXIF_VERSION, _COMPONENTS_CONFIGURATION, _COMPRESSED_BITS_PER_PIXEL = 36864, 37121, 37122
_FLASHPIX_VERSION, _COLOR_SPACE, _PIXEL_X_DIMENSION, _PIXEL_Y_DIMENSION = range(40960, 40964)
_YCBCR_POSITIONING = 531


def select_descriptive_tags(ifd: Ifd) -> Ifd:
    """Return the tags of `ifd` that apply in any format."""
    fields = {tag: value for tag, value in ifd.fields.items() if tag not in _STORAGE_TAGS}
    children = {tag: group for tag, group in ifd.children.items() if tag not in _STORAGE_TAGS}
    return Ifd(ifd.byte_order, fields, children)


def _read_block(block: bytes) -> list[Ifd]:
    return read_ifds(io.BytesIO(block.removeprefix(EXIF_PREFIX)), skip_invalid=True)


def parse_exif(block: bytes | None) -> Ifd | None:
    ifds = _read_block(block) if block else []
    return select_descriptive_tags(ifds[0]) if ifds else None


def encode_exif(ifd: Ifd) -> bytes:
    """A MakerNote keeps its offset if the block then fits in a JPEG segment."""
    for max_offset in (_MAX_BLOCK_SIZE, 0):
        block = io.BytesIO()
        IfdWriter(block, [ifd], is_bigtiff=False, max_maker_note_offset=max_offset).finish()
        if len(block.getvalue()) <= _MAX_BLOCK_SIZE:
            break
    return block.getvalue()


def get_orientation(ifd: Ifd | None) -> int:
    values = ifd.get_values(Tag.ORIENTATION) if ifd else ()
    return int(values[0]) if values and values[0] in range(1, 9) else 1


def read_orientation(block: bytes | None) -> int:
    with suppress(ScanError):
        return get_orientation(parse_exif(block))
    return 1


def get_resolution(ifd: Ifd | None) -> Resolution | None:
    if ifd is None:
        return None
    x_ratio, y_ratio = ifd.get_values(Tag.X_RESOLUTION), ifd.get_values(Tag.Y_RESOLUTION)
    units_per_inch = {(): 1, (2,): 1, (3,): 2.54}.get(ifd.get_values(Tag.RESOLUTION_UNIT))
    if units_per_inch is None or len(x_ratio) != 2 or len(y_ratio) != 2:
        return None
    if not all(0 < value < 2**32 for value in x_ratio + y_ratio):
        return None
    return x_ratio[0] / x_ratio[1] * units_per_inch, y_ratio[0] / y_ratio[1] * units_per_inch


def select_resolution(candidates: Iterable[Resolution | None]) -> Resolution | None:
    """Return the first plausible candidate that is not a writer's default, such as 72 dpi."""
    valid = [dpi for dpi in candidates if dpi and min(dpi) >= 0.01 and max(dpi) <= 10**7]
    return min(valid, key=lambda dpi: round(dpi[0]) in _PLACEHOLDER_RESOLUTIONS, default=None)


def _set_rational(ifd: Ifd, tag: int, value: float) -> None:
    max_denominator = max(min(int(2**31 / max(value, 1)), 10_000), 1)
    ifd.set_tag(
        tag, RATIONAL, Fraction(value).limit_denominator(max_denominator).as_integer_ratio()
    )


def set_resolution(ifd: Ifd, dpi: Resolution) -> None:
    _set_rational(ifd, Tag.X_RESOLUTION, dpi[0])
    _set_rational(ifd, Tag.Y_RESOLUTION, dpi[1])
    ifd.set_tag(Tag.RESOLUTION_UNIT, SHORT, [2])


def convert_to_dpi(pixels_per_meter: float) -> float:
    """Convert to pixels per inch, undoing the rounding of a stored whole number."""
    dpi = pixels_per_meter * 0.0254
    return round(dpi) if abs(dpi - round(dpi)) < 0.02 else dpi


def _replace_integers(ifd: Ifd, tag: int, *values: int) -> None:
    """Replace the values of an existing tag, in its own field type."""
    if tag in ifd.fields and (field_type := ifd.fields[tag].type) in (SHORT, LONG):
        ifd.set_tag(tag, field_type if max(values) < 2**16 else LONG, values)


def resize_tags(ifd: Ifd, rendition: Rendition) -> None:
    """Update the dimensions and resolutions in `ifd` and its EXIF IFD, if the page is resized."""
    if not rendition.is_resized:
        return
    for member in (ifd, *ifd.children.get(Tag.EXIF, [])):
        _replace_integers(member, _PIXEL_X_DIMENSION, rendition.page.width)
        _replace_integers(member, _PIXEL_Y_DIMENSION, rendition.page.height)
        for tag in _RESOLUTION_TAGS:
            ratio = member.get_values(tag)
            if len(ratio) == 2 and ratio[1] and member.fields[tag].type == RATIONAL:
                _set_rational(member, tag, ratio[0] / ratio[1] * rendition.scale)
    description = ifd.get_bytes(Tag.IMAGE_DESCRIPTION) or b""
    if description.startswith(b'{"shape":') or b"<OME " in description[:1000]:
        ifd.remove_tags(Tag.IMAGE_DESCRIPTION)  # readers take the dimensions from it
        if b"<OME " in description:
            rendition.context.add_note("OME-XML does not apply to the new size, and was left out")
    if any(tag in ifd.fields for tag in _GEOTIFF_TRANSFORM_TAGS):
        ifd.remove_tags(*_GEOTIFF_TRANSFORM_TAGS)
        rendition.context.note_removed_georeferencing()


def update_exif_block(block: bytes, rendition: Rendition) -> bytes:
    """Return `block` with the thumbnail, dimensions and resolution of `rendition`.

    Values are overwritten in place, so that every offset, known or not, stays valid.
    """
    ifds = []
    with suppress(ScanError):
        ifds = _read_block(block) if rendition.is_modified else []
    if not ifds:
        return block
    data = bytearray(block.removeprefix(EXIF_PREFIX))
    prefix = block[: len(block) - len(data)]
    old_fields = {member: dict(member.fields) for ifd in ifds for member in ifd.iter_tree()}
    resize_tags(ifds[0], rendition)
    if rendition.is_resized:
        _replace_integers(ifds[0], Tag.IMAGE_WIDTH, rendition.page.width)
        _replace_integers(ifds[0], Tag.IMAGE_LENGTH, rendition.page.height)
    if len(ifds) > 1 and not _replace_thumbnail(data, ifds[1], rendition):
        data[ifds[0].next_pointer_offset : ifds[0].next_pointer_offset + 4] = bytes(4)
    for ifd, fields in old_fields.items():
        for tag, old in fields.items():
            new = ifd.fields.get(tag, old)
            if new != old and (new.type, new.count) == (old.type, old.count):
                offset = ifd.value_offsets[tag]
                data[offset : offset + len(new.data)] = new.data
    return prefix + data


def _get_extents(ifd: Ifd, offset_tag: int, size_tag: int, limit: int) -> list[slice]:
    pairs = zip(ifd.get_values(offset_tag), ifd.get_values(size_tag), strict=False)
    return [slice(int(a), int(min(a + b, limit))) for a, b in pairs if 8 <= a < limit and b > 0]


def _replace_thumbnail(data: bytearray, ifd: Ifd, rendition: Rendition) -> bool:
    """Overwrite the thumbnail that `ifd` describes. If it can only be erased, return False."""
    strips = _get_extents(ifd, Tag.STRIP_OFFSETS, Tag.STRIP_BYTE_COUNTS, len(data))
    jpegs = _get_extents(ifd, Tag.JPEG_OFFSET, Tag.JPEG_BYTE_COUNT, len(data))[:1]
    old = b"".join(data[extent] for extent in jpegs or strips[:1000])
    for extent in strips + jpegs:
        data[extent] = bytes(extent.stop - extent.start)
    if jpegs:
        start, is_last = jpegs[0].start, not any(data[jpegs[0].stop :])
        capacity = max(len(old), _MAX_BLOCK_SIZE - start) if is_last else len(old)
        new = rebuild_thumbnail(old, rendition, capacity)
        new = new[:2] + new[4 + int.from_bytes(new[4:6]) :]  # EXIF allows no JFIF segment here
        if len(new) > capacity:
            return False
        data[start : len(data) if is_last else start + len(new)] = new
        _replace_integers(ifd, Tag.JPEG_BYTE_COUNT, len(new))
        return True
    size = [int(n) for tag in (Tag.IMAGE_LENGTH, Tag.IMAGE_WIDTH) for n in ifd.get_values(tag)]
    is_rgb = ifd.get_values(Tag.PHOTOMETRIC) == (2,) and len(size) == 2 and min(size) > 0
    if not (is_rgb and size[0] * size[1] * 3 == len(old)):
        return not strips
    pixels = rendition.render_thumbnail(*size)
    if list(pixels.shape[:2]) != size:
        return False
    stream = io.BytesIO(pixels.tobytes())
    for extent in strips:
        data[extent] = stream.read(extent.stop - extent.start)
    return True


def conform_to_format(ifd: Ifd, format_name: str, page: Page) -> None:
    """Add the tags that EXIF requires in `format_name`, and remove those that it forbids there."""

    def set_default(target: Ifd, tag: int, field_type: int, values: bytes | list[int]) -> None:
        if tag not in target.fields:
            target.set_tag(tag, field_type, values)

    if format_name in ("jpeg", "tiff") and not get_resolution(ifd):
        set_default(ifd, Tag.X_RESOLUTION, RATIONAL, [1, 1])
        set_default(ifd, Tag.Y_RESOLUTION, RATIONAL, [1, 1])
        set_default(ifd, Tag.RESOLUTION_UNIT, SHORT, [1])  # an aspect ratio, not a resolution
    if format_name == "jpeg":
        set_default(ifd, Tag.RESOLUTION_UNIT, SHORT, [2])
        ifd.set_tag(_YCBCR_POSITIONING, SHORT, [1])
    for gps in ifd.children.get(Tag.GPS, []):
        set_default(gps, 0, BYTE, [2, 3, 0, 0])  # GPSVersionID
    for exif in ifd.children.get(Tag.EXIF, []):
        set_default(exif, _EXIF_VERSION, UNDEFINED, b"0232")
        set_default(exif, _FLASHPIX_VERSION, UNDEFINED, b"0100")
        set_default(exif, _COLOR_SPACE, SHORT, [0xFFFF])  # uncalibrated
        exif.remove_tags(_COMPRESSED_BITS_PER_PIXEL, _COMPONENTS_CONFIGURATION)
        if format_name == "tiff":
            exif.remove_tags(_PIXEL_X_DIMENSION, _PIXEL_Y_DIMENSION)
            exif.children.pop(Tag.INTEROPERABILITY, None)
            continue
        exif.set_tag(_PIXEL_X_DIMENSION, LONG, [page.width])
        exif.set_tag(_PIXEL_Y_DIMENSION, LONG, [page.height])
        if format_name == "jpeg":
            components = b"\1\2\3\0" if page.color_channel_count == 3 else b"\1\0\0\0"
            exif.set_tag(_COMPONENTS_CONFIGURATION, UNDEFINED, components)
