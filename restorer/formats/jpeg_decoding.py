"""JPEG decoding that accepts scanners' quirks, and refuses data that is missing or corrupt."""

import re
import struct
from collections.abc import Callable, Iterator

import imagecodecs
import numpy as np
import simplejpeg

from restorer.array_types import ImageArray
from restorer.errors import ScanError, translate_decoder_errors

Segment = tuple[int, bytes]
FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_EOI, _SOS, _DNL = 0xD9, 0xDA, 0xDC
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_PADDING_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
# Messages of the strict decoder about files whose pixels may all be present.
_QUIRK_WARNING = re.compile(
    r"extraneous bytes|Invalid SOS parameters|unknown JFIF|Unknown Adobe|bad ICC|subsampling"
)
_PROBE_BYTES = bytes(range(0x55, 0xF5, 10))


def read_segments(data: bytes) -> tuple[list[Segment], int]:
    """Return the (marker, payload) segments before the first scan, and the scan's offset."""
    segments, offset = list[Segment](), 2
    while match := _MARKER.search(data, offset):
        if match[1][0] == _SOS:
            return segments, match.start()
        offset = match.end() + max(int.from_bytes(data[match.end() : match.end() + 2]), 2)
        segments.append((match[1][0], data[match.end() + 2 : offset]))
    raise ScanError(f"truncated JPEG: no start-of-scan marker in {len(data)} bytes")


def read_frame_shape(segments: list[Segment]) -> tuple[int, int, int]:
    """Return the (height, width, components) that the frame header declares."""
    frame = next((payload for marker, payload in segments if marker in FRAME_MARKERS), b"")
    if len(frame) < 6:
        raise ScanError("corrupt JPEG: the frame header is missing or truncated")
    return struct.unpack_from(">HHB", frame, 1)


def _iter_markers(scans: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, start, end) for each segment of `scans`, up to and including EOI."""
    offset = 0
    while match := _MARKER.search(scans, offset):
        marker, offset = match[1][0], match.end()
        if marker == _EOI:
            yield marker, match.start(), offset
            return
        offset += max(int.from_bytes(scans[offset : offset + 2]), 2)
        yield marker, match.start(), offset


def normalize_scans(segments: list[Segment], scans: bytes) -> tuple[list[Segment], bytes]:
    """Cut `scans` at EOI, and move a DNL segment's height into the frame header.

    Sheet feeders learn the height only after the page has passed. libjpeg ignores DNL.
    """
    markers = list(_iter_markers(scans))
    if not markers or markers[-1][0] != _EOI:
        raise ScanError("truncated JPEG: no end-of-image marker")
    scans = scans[: markers[-1][2]]
    for marker, start, end in markers:
        if marker == _DNL and end - start == 6:
            height = scans[start + 4 : end]
            return [
                (key, payload[:1] + height + payload[3:] if key in FRAME_MARKERS else payload)
                for key, payload in segments
            ], scans[:start] + scans[end:]
    return segments, scans


def _map_intervals(scans: bytes, transform: Callable[[bytes], bytes]) -> bytes:
    """Apply `transform` to the entropy-coded data of each restart interval.

    Each scan gets one more, empty interval, which a decoder reads only if intervals are missing.
    """
    parts, offset, previous_marker = [], 0, 0
    for marker, start, end in _iter_markers(scans):
        if previous_marker == _SOS:
            pieces = _RESTART_MARKER.split(scans[offset:start])
            for index, interval in enumerate([*pieces[::2], b""]):
                expected = bytes([0xD0 + (index - 1) % 8])
                if 0 < 2 * index < len(pieces) and pieces[2 * index - 1] != expected:
                    raise ScanError(f"corrupt JPEG: restart marker {index} is out of sequence")
                parts += [b"\xff" + expected if index else b"", transform(interval.rstrip(b"\xff"))]
        parts.append(scans[start:end])
        offset, previous_marker = end, marker
    return b"".join(parts)


def _follows_filler(scans: bytes, marker: int, byte_count: int) -> bool:
    """Whether some `marker` follows a run of one repeated byte, or of stuffed 0xFF bytes."""
    length = min(max(byte_count, 2), 6)
    matches = re.finditer(re.escape(bytes([0xFF, marker])), scans)
    tails = (scans[max(match.start() - length, 0) : match.start()] for match in matches)
    return any(len(set(tail)) == 1 or tail == b"\xff\0" * 3 for tail in tails)


def _decode_leniently(header: bytes, scans: bytes, warning: str) -> ImageArray:
    """libjpeg reports only its first warning, and fills missing data with gray.

    So completeness is tested: no pixel may depend on bytes appended to a restart interval.
    """

    def decode(transform: Callable[[bytes], bytes]) -> ImageArray:
        data = header + _map_intervals(scans, transform)
        with translate_decoder_errors("JPEG pixel data"):
            return imagecodecs.jpeg8_decode(data)

    pixels = decode(lambda interval: interval)
    segments, _ = read_segments(header + scans[:2])
    is_huffman_coded = all(marker not in range(0xC9, 0xD0) for marker, _ in segments)
    if is_huffman_coded and not np.array_equal(pixels, decode(lambda data: data + _PROBE_BYTES)):
        raise ScanError("truncated or corrupt JPEG: premature end of entropy-coded data")
    match = _PADDING_WARNING.search(warning)
    if match and 0xD0 <= (marker := int(match[2], 16)) <= 0xD7:
        if _follows_filler(scans, marker, int(match[1])):
            return pixels
        # An encoder pads most intervals. Corruption leaves unused bytes in only a few.
        shortened = decode(lambda interval: interval[:-1].rstrip(b"\xff"))
        if (shortened == pixels).reshape(len(pixels), -1).all(1).mean() < 0.75:
            raise ScanError(f"corrupt JPEG: {match[0]}")
    return pixels


def decode_jpeg(header: bytes, scans: bytes, is_gray: bool) -> ImageArray:
    """Decode to uint8 gray or RGB. `header` holds the bytes before the first scan."""
    try:
        return simplejpeg.decode_jpeg(header + scans, "GRAY" if is_gray else "RGB")
    except ValueError as error:
        if not _QUIRK_WARNING.search(warning := str(error)):
            raise ScanError(f"cannot decode JPEG pixel data: {warning}") from error
    return _decode_leniently(header, scans, warning)
