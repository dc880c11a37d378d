"""JPEG 2000 codestreams: their layout, a completeness check, and encoding in the same layout."""

import io
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import imagecodecs
from PIL import Image

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.utils.system import get_cpu_count

SIGNATURE = b"\xff\x4f\xff\x51"
_SIZ, _COD, _QCD, _COM, _SOT, _SOD, _EOC = 0xFF51, 0xFF52, 0xFF5C, 0xFF64, 0xFF90, 0xFF93, 0xFFD9
_PROGRESSION_ORDERS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")
_DEFAULT_PRECINCT_SIZE = 2**15
# Encoders sign their codestreams, which a new codestream must not repeat.
_ENCODER_COMMENT = re.compile(rb"Created by OpenJPEG|Kakadu|Kdu-Layer-Info|Creator: JasPer|JJ2000")


@dataclass(frozen=True)
class CodingLayout:
    """The coding parameters that a result keeps. Sizes are (width, height)."""

    tile_size: tuple[int, int] | None = None
    progression_order: str = "LRCP"
    resolution_count: int = 6
    layer_count: int = 1
    codeblock_size: tuple[int, int] = (64, 64)
    precinct_size: tuple[int, int] | None = None
    comments: list[bytes] = field(default_factory=list)  # COM payloads


def _read_header(stream: bytes, offset: int) -> tuple[list[tuple[int, bytes]], int]:
    """Return the (marker, payload) segments from `offset` up to SOT or SOD, and that offset."""
    segments = []
    while (marker := int.from_bytes(stream[offset : offset + 2])) not in (_SOT, _SOD):
        end = offset + 2 + int.from_bytes(stream[offset + 2 : offset + 4])
        if marker < 0xFF00 or not offset + 4 <= end <= len(stream):
            raise ScanError(f"truncated or corrupt JPEG 2000: invalid marker at byte {offset}")
        segments.append((marker, stream[offset + 4 : end]))
        offset = end
    return segments, offset


def _pack_segments(segments: list[tuple[int, bytes]]) -> bytes:
    return b"".join(struct.pack(">HH", marker, len(data) + 2) + data for marker, data in segments)


def _pack_main_header(segments: list[tuple[int, bytes]], layout: CodingLayout) -> bytes:
    """The encoder's own comment is left out: an empty one makes the file invalid."""
    (_, size), *others = (segment for segment in segments if segment[0] != _COM)
    if layout.tile_size:
        size = size[:18] + struct.pack(">II", *layout.tile_size) + size[26:]
    comments = [(_COM, comment) for comment in layout.comments]
    return SIGNATURE[:2] + _pack_segments([(_SIZ, size), *others, *comments])


def _check_tiles(stream: bytes, offset: int, tile_count: int) -> None:
    """OpenJPEG decodes a missing tile as black, and a missing tile-part as blur."""
    part_counts, declared_counts = Counter[int](), dict[int, int]()
    while int.from_bytes(stream[offset : offset + 2]) == _SOT and offset + 12 <= len(stream):
        tile, length, part, declared_count = struct.unpack_from(">HIBB", stream, offset + 4)
        if part != part_counts[tile] or tile >= tile_count or 0 < length < 12:
            raise ScanError(f"corrupt JPEG 2000: unexpected part {part} of tile {tile}")
        part_counts[tile] += 1
        declared_counts[tile] = declared_count or declared_counts.get(tile, 0)
        offset = offset + length if length else max(stream.rfind(_EOC.to_bytes(2)), offset + 12)
    if int.from_bytes(stream[offset : offset + 2]) != _EOC:
        raise ScanError(f"truncated or corrupt JPEG 2000: no EOC marker at byte {offset}")
    complete_count = sum(part_counts[tile] >= count for tile, count in declared_counts.items())
    if complete_count < tile_count:
        raise ScanError(
            f"incomplete JPEG 2000: {tile_count - complete_count} of {tile_count} tiles are missing"
        )


def read_codestream(stream: bytes) -> tuple[tuple[int, int], bytes, CodingLayout]:
    """Check `stream`, and return its (height, width), each component's Ssiz, and its layout."""
    segments, offset = _read_header(stream, 2)
    size, coding = dict(segments).get(_SIZ, b""), dict(segments).get(_COD, b"")
    if not stream.startswith(SIGNATURE) or len(size) < 39 or len(coding) < 10 or coding[1] > 4:
        raise ScanError("corrupt JPEG 2000: the SIZ or COD marker is missing or invalid")
    right, bottom, left, top, tile_width, tile_height, tile_left, tile_top = struct.unpack_from(
        ">8I", size, 2
    )
    if not (tile_width and tile_height):
        raise ScanError(f"corrupt JPEG 2000: tile size is {tile_width} x {tile_height}")
    tile_count = ((tile_left - right) // tile_width) * ((tile_top - bottom) // tile_height)
    _check_tiles(stream, offset, tile_count)
    precinct = coding[-1] if coding[0] & 1 else 0xFF  # that of the highest resolution
    comments = [data for marker, data in segments if marker == _COM and len(data) > 2]
    is_tiled = tile_count > 1 or (tile_width, tile_height) != (right, bottom)
    layout = CodingLayout(
        tile_size=(tile_width, tile_height) if is_tiled else None,
        progression_order=_PROGRESSION_ORDERS[coding[1]],
        resolution_count=coding[5] + 1,
        layer_count=int.from_bytes(coding[2:4]),
        codeblock_size=(4 << (coding[6] & 15), 4 << (coding[7] & 15)),
        precinct_size=None if precinct == 0xFF else (1 << (precinct & 15), 1 << (precinct >> 4)),
        comments=[data for data in comments if not _ENCODER_COMMENT.search(data)],
    )
    return (bottom - top, right - left), size[36::3], layout


def _encode_with_pillow(pixels: ImageArray, layout: CodingLayout, psnr: float | None) -> bytes:
    """Pillow sets every parameter, but takes only 8 bits, or one channel of 16."""
    height, width, channel_count = pixels.shape
    tile_width, tile_height = map(min, layout.tile_size or (width, height), (width, height))
    # OpenJPEG's irreversible wavelet needs a sample at every resolution of every tile.
    sizes = [tile_width, tile_height]
    if psnr:
        sizes += [width % tile_width or tile_width, height % tile_height or tile_height]
    resolution_count = min(layout.resolution_count, min(sizes).bit_length())
    layer_count = min(layout.layer_count, 20)
    if psnr:
        layers = [psnr * (0.5 + 0.5 * (index + 1) / layer_count) for index in range(layer_count)]
    else:  # compression ratios, of which 0 is lossless
        layers = [2 * 200 ** (index / layer_count) for index in range(layer_count - 1, 0, -1)] + [0]
    # OpenJPEG halves the precinct at each lower resolution, and it must not reach 1.
    precinct_size = layout.precinct_size and tuple(
        max(size, 2**resolution_count) for size in layout.precinct_size
    )
    Image.fromarray(pixels[..., 0] if channel_count == 1 else pixels).save(
        buffer := io.BytesIO(),
        "JPEG2000",
        no_jp2=True,
        tile_size=(tile_width, tile_height),  # it allocates a whole tile
        progression=layout.progression_order,
        num_resolutions=resolution_count,
        codeblock_size=layout.codeblock_size,
        precinct_size=precinct_size,
        quality_mode="dB" if psnr else "rates",
        quality_layers=layers,
        irreversible=bool(psnr),
        mct=int(channel_count >= 3),
    )
    return buffer.getvalue()


def _encode_by_tile(
    pixels: ImageArray, bit_depth: int, layout: CodingLayout, psnr: int | None
) -> Iterator[bytes | memoryview]:
    """imagecodecs takes any depth, but writes one tile. Its codestreams are joined as tiles."""
    height, width, _ = pixels.shape
    tile_width, tile_height = layout.tile_size or (width, height)
    origins = [(y, x) for y in range(0, height, tile_height) for x in range(0, width, tile_width)]
    for index, (top, left) in enumerate(origins):
        stream = imagecodecs.jpeg2k_encode(
            pixels[top : top + tile_height, left : left + tile_width],
            psnr,
            codecformat="j2k",
            planar=False,
            reversible=not psnr,
            bitspersample=bit_depth,
            resolutions=layout.resolution_count,
            numthreads=get_cpu_count(),
        )
        segments, offset = _read_header(bytes(stream[:4096]), 2)
        header = dict(segments)
        order = _PROGRESSION_ORDERS.index(layout.progression_order)
        header[_COD] = header[_COD][:1] + bytes([order]) + header[_COD][2:]
        if index == 0:
            geometry = struct.pack(">6I", width, height, 0, 0, tile_width, tile_height)
            main_header = header | {_SIZ: header[_SIZ][:2] + geometry + header[_SIZ][26:]}
            yield _pack_main_header(list(main_header.items()), layout)
        # A small tile at the edge has fewer resolutions.
        overrides = [(key, header[key]) for key in (_COD, _QCD) if header[key] != main_header[key]]
        tile_header, body = _pack_segments(overrides), memoryview(stream)[offset + 12 : -2]
        length = 12 + len(tile_header) + len(body)
        yield struct.pack(">HHHIBB", _SOT, 10, index, length, 0, 1) + tile_header
        yield body
    yield _EOC.to_bytes(2)


def _fit_layout_to_joined_tiles(layout: CodingLayout, shape: tuple[int, ...]) -> CodingLayout:
    """Return the closest layout in which separately encoded tiles are valid.

    A tile is coded the same at any origin if its size is a power of two. With one layer and one
    precinct, the resolution-major orders coincide, as do all five for one component.
    """
    height, width, channel_count = shape
    tile_size = layout.tile_size
    if tile_size:
        tile_width, tile_height = (
            size if size >= limit else min(1 << (size - 1).bit_length(), _DEFAULT_PRECINCT_SIZE)
            for size, limit in zip(tile_size, (width, height), strict=True)
        )
        tile_size = tile_width, tile_height
    order = layout.progression_order
    if max(map(min, tile_size or (width, height), (width, height))) > _DEFAULT_PRECINCT_SIZE:
        order = order if order == "RLCP" else "LRCP"
    elif channel_count > 1 and order in ("PCRL", "CPRL"):
        order = "RPCL"
    return replace(layout, tile_size=tile_size, progression_order=order)


def encode_codestream(
    pixels: ImageArray, bit_depth: int, layout: CodingLayout, quality: int | None
) -> tuple[list[bytes | memoryview], CodingLayout]:
    """Encode (height, width, channels) unsigned `pixels`, losslessly unless `quality` is set.

    Returns the parts of the codestream, and the layout that it has.
    """
    psnr = None if quality is None else round(24 + 0.24 * quality)
    is_plain = layout.tile_size is None and layout.progression_order == "LRCP"
    if not is_plain and (bit_depth == 8 or (bit_depth == 16 and pixels.shape[2] == 1)):
        stream = _encode_with_pillow(pixels, layout, psnr)
        segments, offset = _read_header(stream, 2)
        return [_pack_main_header(segments, layout), memoryview(stream)[offset:]], layout
    layout = _fit_layout_to_joined_tiles(layout, pixels.shape)
    return list(_encode_by_tile(pixels, bit_depth, layout, psnr)), layout
