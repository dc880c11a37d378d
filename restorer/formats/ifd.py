"""TIFF image file directories (IFDs) as raw fields, so that TIFF and EXIF keep every tag."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO, Literal, NamedTuple

from restorer.errors import ScanError
from restorer.formats.maker_note import relocate_maker_note


class Tag(IntEnum):
    NEW_SUBFILE_TYPE = 254
    IMAGE_WIDTH = 256
    IMAGE_LENGTH = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    IMAGE_DESCRIPTION = 270
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    SAMPLES_PER_PIXEL = 277
    ROWS_PER_STRIP = 278
    STRIP_BYTE_COUNTS = 279
    MIN_SAMPLE_VALUE = 280
    MAX_SAMPLE_VALUE = 281
    X_RESOLUTION = 282
    Y_RESOLUTION = 283
    PLANAR_CONFIGURATION = 284
    PAGE_NAME = 285
    RESOLUTION_UNIT = 296
    SOFTWARE = 305
    PREDICTOR = 317
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_LENGTH = 323
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    SUB_IFDS = 330
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    S_MIN_SAMPLE_VALUE = 340
    S_MAX_SAMPLE_VALUE = 341
    JPEG_OFFSET = 513
    JPEG_BYTE_COUNT = 514
    XMP = 700
    IPTC = 33723
    PHOTOSHOP = 34377
    EXIF = 34665
    ICC = 34675
    GPS = 34853
    MAKER_NOTE = 37500
    PHOTOSHOP_LAYERS = 37724
    INTEROPERABILITY = 40965
    GDAL_NODATA = 42113
    DNG_VERSION = 50706
    WHITE_LEVEL = 50717
    C2PA = 52545


BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, POINTER, LONG8 = 1, 2, 3, 4, 5, 7, 13, 16
# The struct codes of one value of each type.
_STRUCT_CODES = dict(
    enumerate(["B", "B", "H", "I", "II", "b", "B", "h", "i", "ii", "f", "d", "I"], 1)
)
_STRUCT_CODES |= {16: "Q", 17: "q", 18: "Q", 129: "B"}
_POINTER_TAGS = {Tag.SUB_IFDS, Tag.EXIF, Tag.GPS, Tag.INTEROPERABILITY, 400}
ByteOrder = Literal["<", ">"]
_LAYOUT_TAGS = {Tag.IMAGE_WIDTH, Tag.IMAGE_LENGTH, Tag.BITS_PER_SAMPLE, Tag.SAMPLES_PER_PIXEL}
_MAX_IFD_DEPTH = 8
_MAX_EXIF_TAG_COUNT = 500
_MAX_MAKER_NOTE_OFFSET = 4_000_000


class Field(NamedTuple):
    type: int
    count: int  # type: ignore[assignment]
    data: bytes


@dataclass(eq=False)
class Ifd:
    byte_order: ByteOrder = "<"
    fields: dict[int, Field] = field(default_factory=dict)
    children: dict[int, list["Ifd"]] = field(default_factory=dict)
    offset: int = 0  # in the source
    value_offsets: dict[int, int] = field(default_factory=dict)  # in the source, by tag
    next_pointer_offset: int = 0

    def get_values(self, tag: int) -> tuple[int, ...]:
        if tag not in self.fields:
            return ()
        field_type, count, data = self.fields[tag]
        codes = _STRUCT_CODES[field_type]
        return struct.unpack(f"{self.byte_order}{count * len(codes)}{codes[0]}", data)

    def get_bytes(self, tag: int) -> bytes | None:
        return self.fields[tag].data if tag in self.fields else None

    def set_tag(self, tag: int, field_type: int, values: Sequence[int] | bytes) -> None:
        codes = _STRUCT_CODES[field_type]
        if not isinstance(values, bytes):
            values = struct.pack(f"{self.byte_order}{len(values)}{codes[0]}", *values)
        self.fields[tag] = Field(field_type, len(values) // struct.calcsize(codes), values)

    def remove_tags(self, *tags: int) -> None:
        for tag in tags:
            self.fields.pop(tag, None)

    def iter_tree(self) -> Iterator["Ifd"]:
        """Yield this IFD and its descendants."""
        yield self
        for children in self.children.values():
            for child in children:
                yield from child.iter_tree()


class _IfdFormat:
    def __init__(self, byte_order: ByteOrder, is_bigtiff: bool) -> None:
        self.byte_order: ByteOrder = byte_order
        self.pointer = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
        self.count = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
        self.entry = struct.Struct(byte_order + ("HHQ8s" if is_bigtiff else "HHI4s"))


class _IfdReader(_IfdFormat):
    def __init__(self, file: BinaryIO, skip_invalid: bool) -> None:
        self.skip_invalid = skip_invalid
        self.file, self.size, self.visited_offsets = file, file.seek(0, io.SEEK_END), set[int]()
        self.values: dict[tuple[int, int], bytes] = {}
        # Pages may share values. The budget stops a file whose offsets overlap without limit.
        self.read_budget = 8 * self.size + 100_000_000
        header = self.read(0, 4)
        if header not in (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+"):
            raise ScanError(f"corrupt TIFF or EXIF: invalid header {header!r}")
        self.is_bigtiff = b"+" in header
        super().__init__("<" if header.startswith(b"II") else ">", self.is_bigtiff)

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise ScanError(
                f"truncated TIFF or EXIF: data ends at byte {offset + length}, size is {self.size}"
            )
        self.read_budget -= length
        if self.read_budget < 0:
            raise ScanError(f"corrupt TIFF or EXIF: tag values overlap at byte {offset}")
        self.file.seek(offset)
        return self.file.read(length)

    def read_value(self, offset: int, length: int) -> bytes:
        """Read a tag's value. Pages that share one, such as an ICC profile, share the object."""
        value = self.read(offset, length)
        shared = self.values.setdefault((length, hash(value)), value)
        return shared if shared == value else value

    def read_integer(self, layout: struct.Struct, offset: int) -> int:
        return int(layout.unpack(self.read(offset, layout.size))[0])

    def read_chain(self, offset: int, depth: int) -> list[Ifd]:
        ifds: list[Ifd] = []
        while offset and offset not in self.visited_offsets:
            if ifds and self.skip_invalid and not self.is_ifd(offset):
                break
            self.visited_offsets.add(offset)
            ifd, offset = self.read_ifd(offset, depth)
            ifds.append(ifd)
        return ifds

    def read_ifd(self, offset: int, depth: int) -> tuple[Ifd, int]:
        """Return the IFD at `offset`, and the offset of the next one."""
        if depth > _MAX_IFD_DEPTH:
            raise ScanError(f"corrupt TIFF or EXIF: IFDs nest deeper than {_MAX_IFD_DEPTH} levels")
        ifd, start = Ifd(self.byte_order, offset=offset), offset + self.count.size
        table = self.read(start, self.read_integer(self.count, offset) * self.entry.size)
        for index, (tag, field_type, count, value) in enumerate(self.entry.iter_unpack(table)):
            length = count * struct.calcsize(_STRUCT_CODES.get(field_type, ""))
            (value_offset,) = self.pointer.unpack(value)
            if length <= len(value):
                value_offset = start + (index + 1) * self.entry.size - len(value)
            elif self.skip_invalid and value_offset + length > self.size:
                continue
            if field_type not in _STRUCT_CODES or tag in ifd.fields or value_offset < 8:
                if tag not in _LAYOUT_TAGS:
                    continue  # as other readers do
                raise ScanError(f"corrupt TIFF: layout tag {tag} is invalid or repeated")
            data = value[:length] if length <= len(value) else self.read_value(value_offset, length)
            ifd.fields[tag] = Field(field_type, count, data)
            ifd.value_offsets[tag] = value_offset
            is_pointer = tag in _POINTER_TAGS and field_type in (LONG, LONG8)
            if is_pointer or field_type in (POINTER, 18):
                if children := self.read_children(tag, ifd.get_values(tag), depth + 1):
                    ifd.children[tag] = children
                ifd.remove_tags(tag)
        end = ifd.next_pointer_offset = start + len(table)
        has_next_pointer = end + self.pointer.size <= self.size
        return ifd, self.read_integer(self.pointer, end) if has_next_pointer else 0

    def read_children(self, tag: int, offsets: Sequence[int], depth: int) -> list[Ifd]:
        if tag == Tag.SUB_IFDS:
            return [child for offset in offsets for child in self.read_chain(offset, depth)]
        return [self.read_ifd(offset, depth)[0] for offset in offsets if self.is_ifd(offset)]

    def is_ifd(self, offset: int) -> bool:
        """Some editors copy the pointer to EXIF and not EXIF itself, so it points into pixels."""
        if self.skip_invalid and offset + self.count.size > self.size:
            return False
        if not offset or (count := self.read_integer(self.count, offset)) > _MAX_EXIF_TAG_COUNT:
            return False
        if self.skip_invalid and offset + self.count.size + count * self.entry.size > self.size:
            return False
        table = self.read(offset + self.count.size, count * self.entry.size)
        return (
            sum(entry[1] in _STRUCT_CODES for entry in self.entry.iter_unpack(table)) >= count / 2
        )


def read_ifds(file: BinaryIO, skip_invalid: bool = False) -> list[Ifd]:
    """Read the chain of IFDs. `skip_invalid` ignores what points past the end of `file`."""
    reader = _IfdReader(file, skip_invalid)
    return reader.read_chain(reader.read_integer(reader.pointer, 8 if reader.is_bigtiff else 4), 0)


class IfdWriter(_IfdFormat):
    """Writes the header, then the data that is appended, and the IFDs last."""

    def __init__(
        self,
        file: BinaryIO,
        ifds: Sequence[Ifd],
        is_bigtiff: bool,
        max_maker_note_offset: int = _MAX_MAKER_NOTE_OFFSET,
    ) -> None:
        super().__init__(ifds[0].byte_order, is_bigtiff)
        self._file, self._ifds = file, ifds
        self.offset_type = LONG8 if is_bigtiff else LONG
        version = (43, 8, 0) if is_bigtiff else (42,)
        file.write(b"II" if self.byte_order == "<" else b"MM")
        self._first_pointer_offset = 2 + file.write(
            struct.pack(f"{self.byte_order}{len(version)}H", *version)
        )
        self._end = self._first_pointer_offset + file.write(self.pointer.pack(0))
        # A MakerNote may hold absolute offsets in a private format, so it keeps its own offset
        # unless that takes too much padding.
        self._maker_note_offsets: dict[Ifd, int] = {}
        for member in ifds[0].iter_tree():
            offset = member.value_offsets.get(Tag.MAKER_NOTE, 0)
            if Tag.MAKER_NOTE in member.fields and self._end <= offset < max_maker_note_offset:
                self._end += file.write(bytes(offset - self._end))
                self._maker_note_offsets[member] = offset
                self._end += file.write(member.fields[Tag.MAKER_NOTE].data)

    def append_data(self, data: bytes | memoryview) -> int:
        """Write `data` without padding, since ImageJ reads a stack as one block of pixels."""
        offset, self._end = self._end, self._end + self._file.write(data)
        return offset

    def _append_aligned(self, data: bytes) -> int:
        self.append_data(bytes(self._end % 2))
        return self.append_data(data)

    def _append_maker_note(self, ifd: Ifd, note: bytes) -> int:
        if ifd in self._maker_note_offsets:
            return self._maker_note_offsets[ifd]
        old_offset, new_offset = ifd.value_offsets.get(Tag.MAKER_NOTE), self._end + self._end % 2
        if old_offset and max(old_offset, new_offset) + len(note) < 2**32:
            note = relocate_maker_note(note, old_offset, new_offset)
        return self._append_aligned(note)

    def finish(self) -> None:
        next_offset = 0
        for ifd in reversed(self._ifds):
            next_offset = self._append_ifd(ifd, next_offset)
        self._file.seek(self._first_pointer_offset)
        self._file.write(self.pointer.pack(next_offset))

    def _append_ifd(self, ifd: Ifd, next_offset: int) -> int:
        output_ifd = Ifd(self.byte_order, dict(ifd.fields))
        for tag, children in ifd.children.items():
            output_ifd.set_tag(
                tag, self.offset_type, [self._append_ifd(child, 0) for child in children]
            )
        table = [self.count.pack(len(output_ifd.fields))]
        for tag, (field_type, count, data) in sorted(output_ifd.fields.items()):
            if len(data) > self.pointer.size and tag == Tag.MAKER_NOTE:
                data = self.pointer.pack(self._append_maker_note(ifd, data))
            elif len(data) > self.pointer.size:
                data = self.pointer.pack(self._append_aligned(data))
            table.append(self.entry.pack(tag, field_type, count, data))
        return self._append_aligned(b"".join(table) + self.pointer.pack(next_offset))
