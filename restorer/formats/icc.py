"""ICC profiles: which pixels and containers they fit, and equivalents for those they do not."""

import struct

import imagecodecs

_HEADER_SIZE = 128
# The sRGB primaries in the D50 connection space, as s15Fixed16 numbers. They sum to D50.
_PRIMARIES = {
    b"r": (0x6FA2, 0x38F5, 0x0390),
    b"g": (0x6299, 0xB785, 0x18DA),
    b"b": (0x249B, 0x0F86, 0xB6C3),
}


def get_color_channel_count(profile: bytes) -> int | None:
    """Return 1 for a gray profile, 3 for an RGB one, and None for any other data."""
    return {b"GRAY": 1, b"RGB ": 3}.get(profile[16:20]) if profile[36:40] == b"acsp" else None


def _read_tags(profile: bytes) -> dict[bytes, memoryview]:
    tag_count = int.from_bytes(profile[_HEADER_SIZE : _HEADER_SIZE + 4])
    table = profile[_HEADER_SIZE + 4 :][: 12 * tag_count]
    entries = struct.iter_unpack(">4sII", table[: len(table) // 12 * 12])
    return {name: memoryview(profile)[offset : offset + size] for name, offset, size in entries}


def is_allowed_in_jp2(profile: bytes) -> bool:
    """JP2 takes only monochrome and three-component matrix profiles of input or display class."""
    return profile[12:16] in (b"scnr", b"mntr") and b"A2B0" not in _read_tags(profile)


def expand_gray_profile(profile: bytes) -> bytes | None:
    """Return an RGB profile that renders neutral pixels as the gray `profile` does, if possible."""
    source_tags = _read_tags(profile)
    if b"kTRC" not in source_tags or profile[20:24] != b"XYZ ":
        return None
    copied_names = (b"desc", b"cprt", b"wtpt", b"chad")
    tags = {name: bytes(source_tags[name]) for name in copied_names if name in source_tags}
    for channel, primary in _PRIMARIES.items():
        tags[channel + b"XYZ"] = struct.pack(">4s4x3i", b"XYZ ", *primary)
        tags[channel + b"TRC"] = bytes(source_tags[b"kTRC"])
    data_offset, table, data = _HEADER_SIZE + 4 + 12 * len(tags), b"", b""
    for name, payload in tags.items():
        table += struct.pack(">4sII", name, data_offset + len(data), len(payload))
        data += payload + bytes(-len(payload) % 4)
    header = bytearray(profile[:_HEADER_SIZE])
    header[:4], header[12:20] = (data_offset + len(data)).to_bytes(4), b"mntrRGB "
    header[84:100] = bytes(16)  # the profile ID is a checksum
    return bytes(header) + len(tags).to_bytes(4) + table + data


def build_profile(is_gray: bool, gamma: float, chromaticities: list[float]) -> bytes:
    """Build a profile from a decoding `gamma` and the xy of white, red, green and blue."""
    profile = imagecodecs.cms_profile(
        "gray" if is_gray else "rgb",
        whitepoint=chromaticities[:2],
        primaries=None if is_gray else chromaticities[2:],
        gamma=gamma,
    )
    # A constant creation date, so that the same work gives the same file.
    return bytes(profile[:24]) + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + bytes(profile[36:])
