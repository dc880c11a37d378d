"""The ancillary chunks of a PNG file: reading them, and deciding which a result keeps."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

from restorer.errors import ScanError, translate_decoder_errors
from restorer.formats import exif, icc, photoshop
from restorer.formats.base import ConvertedMetadata, Metadata
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition
from restorer.formats.xmp import decode_text

Chunk = tuple[bytes, bytes]
_XMP = b"XML:com.adobe.xmp"
_RAW_PROFILE = b"raw profile type "  # ImageMagick's and exiftool's keyword, in lower case
_RAW_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
# Chunks that an editor may copy only if it knows them, and that do not depend on pixel values.
_KNOWN_UNSAFE_CHUNKS = (
    b"PLTE", b"tRNS", b"bKGD", b"sPLT", b"cHRM", b"gAMA", b"iCCP", b"sRGB", b"cICP", b"mDCV",
    b"cLLI", b"pCAL", b"sCAL", b"sTER",
)  # fmt: skip
_SIZE_DEPENDENT_CHUNKS = (b"PLTE", b"tRNS", b"bKGD", b"sCAL", b"sTER", b"oFFs")
_XMP_NAMES = {  # as part 3 of the XMP specification maps the keywords
    b"title": "dc:title",
    b"author": "dc:creator",
    b"copyright": "dc:rights",
    b"software": "xmp:CreatorTool",
}
_GENERATED_KEYWORD_PREFIXES = (b"date:", b"exif:", b"icc:", b"tiff:", b"jpeg:", b"png:", b"thumb::")
_SRGB_CHROMATICITIES = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
_MAX_TEXT_SIZE = 256_000_000


def _inflate(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    with translate_decoder_errors("compressed PNG metadata"):
        text = stream.decompress(data, _MAX_TEXT_SIZE)
    if not stream.eof:
        raise ScanError("corrupt PNG: compressed metadata is truncated, or exceeds 256 MB")
    return text


def _get_keyword(chunk: Chunk) -> bytes:
    """Return the lower-case keyword of a text chunk, and nothing for another."""
    return chunk[1][:80].partition(b"\0")[0].lower() if chunk[0] in _TEXT_CHUNK_TYPES else b""


def _read_text(chunk: Chunk) -> bytes:
    chunk_type, rest = chunk[0], chunk[1].partition(b"\0")[2]
    if chunk_type == b"iTXt":
        text = rest[2:].split(b"\0", 2)[-1]
        return _inflate(text) if rest[:1] == b"\1" else text
    return _inflate(rest[1:]) if chunk_type == b"zTXt" else rest


def _read_raw_profile(chunk: Chunk) -> bytes:
    """The text is a name, a length, and hexadecimal digits. A malformed one reads as empty."""
    with suppress(ValueError):
        return bytes.fromhex(_read_text(chunk).split(b"\n", 3)[-1].decode())
    return b""


def _build_text_chunk(keyword: bytes, text: bytes) -> Chunk:
    return b"iTXt", keyword + bytes(5) + text


def _build_raw_profile(name: str, data: bytes) -> Chunk:
    text = f"\n{name}\n{len(data):8d}\n{data.hex(chr(10), -36)}\n"
    return b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text.encode())


def _build_resolution_chunk(x_density: float, y_density: float) -> Chunk:
    return b"pHYs", struct.pack(">IIB", max(round(x_density), 1), max(round(y_density), 1), 1)


def _read_xmp(chunk: Chunk) -> bytes | None:
    keyword = _get_keyword(chunk)
    if keyword == _XMP.lower():
        return _read_text(chunk)
    if keyword in (_RAW_PROFILE + b"xmp", _RAW_PROFILE + b"app1"):
        data = _read_raw_profile(chunk)
        if keyword.endswith(b"xmp") or data.startswith(_RAW_XMP_PREFIX):
            return data.removeprefix(_RAW_XMP_PREFIX) or None
    return None


def read_exif_block(chunks: list[Chunk]) -> bytes | None:
    blocks = [payload for chunk_type, payload in chunks if chunk_type == b"eXIf"]
    for name in (b"exif", b"app1"):
        blocks += [_read_raw_profile(c) for c in chunks if _get_keyword(c) == _RAW_PROFILE + name]
    return next((block for block in blocks if block.startswith((b"Exif", b"II", b"MM"))), None)


def _read_icc_profile(payloads: dict[bytes, bytes], is_gray: bool) -> bytes | None:
    """Other formats have no gAMA or cHRM, so a profile stands in for those that are not sRGB."""
    if b"iCCP" in payloads:
        return _inflate(payloads[b"iCCP"].partition(b"\0")[2][1:])
    gamma, primaries = int.from_bytes(payloads.get(b"gAMA", b"")), _SRGB_CHROMATICITIES
    if len(payloads.get(b"cHRM", b"")) == 32 and not is_gray:
        primaries = struct.unpack(">8I", payloads[b"cHRM"])
    pairs = zip(primaries, _SRGB_CHROMATICITIES, strict=True)
    is_srgb = abs(gamma - 45455) < 2500 and all(abs(a - b) < 500 for a, b in pairs)
    if b"sRGB" in payloads or is_srgb or not 10_000 <= gamma <= 1_000_000:
        return None
    with translate_decoder_errors("PNG cHRM chunk"):
        return icc.build_profile(is_gray, 1e5 / gamma, [value / 1e5 for value in primaries])


def read_metadata(chunks: list[Chunk], is_gray: bool) -> Metadata:
    payloads, tags = dict(reversed(chunks)), exif.parse_exif(read_exif_block(chunks))
    resolutions = [exif.get_resolution(tags)]
    if (density := payloads.get(b"pHYs", b""))[8:] == b"\1":
        x_dpi, y_dpi = map(exif.convert_to_dpi, struct.unpack_from(">II", density))
        resolutions.insert(0, (x_dpi, y_dpi))
    metadata = Metadata(
        icc=_read_icc_profile(payloads, is_gray), dpi=exif.select_resolution(resolutions), exif=tags
    )
    iptc = None
    for chunk in chunks:
        keyword = _get_keyword(chunk)
        if packet := _read_xmp(chunk):
            metadata.xmp_packets.append(packet)
        elif keyword in (_RAW_PROFILE + b"iptc", _RAW_PROFILE + b"8bim"):
            if (data := _read_raw_profile(chunk)).startswith(b"8BIM"):
                metadata.photoshop = photoshop.add_iptc(data, iptc)
            iptc = photoshop.extract_iptc(data) if data.startswith(b"8BIM") else data
            metadata.photoshop = photoshop.add_iptc(metadata.photoshop, iptc)
        elif keyword in (_RAW_PROFILE + b"icc", _RAW_PROFILE + b"icm"):
            metadata.icc = metadata.icc or _read_raw_profile(chunk)
        elif keyword in _XMP_NAMES:
            metadata.text_properties.setdefault(_XMP_NAMES[keyword], decode_text(_read_text(chunk)))
        elif keyword and not keyword.startswith((_RAW_PROFILE, *_GENERATED_KEYWORD_PREFIXES)):
            label = b"" if keyword in (b"comment", b"description") else chunk[1][: len(keyword)]
            parts = [decode_text(part) for part in (label, _read_text(chunk)) if part]
            metadata.comments.append(": ".join(parts))
    return metadata


def update_chunks(chunks: list[Chunk], rendition: Rendition) -> Iterator[Chunk]:
    """Yield the source's `chunks` as they apply to `rendition`, by the PNG rules for editors."""
    packets = []
    for chunk in chunks:
        (chunk_type, payload), keyword = chunk, _get_keyword(chunk)
        is_safe_to_copy = chunk_type[3:].islower() or chunk_type in _KNOWN_UNSAFE_CHUNKS
        is_resized_away = rendition.is_resized and chunk_type in _SIZE_DEPENDENT_CHUNKS
        if not is_safe_to_copy or is_resized_away or keyword == b"date:modify":
            continue
        if packet := _read_xmp(chunk):
            packets.append(packet)
            continue
        if chunk_type == b"eXIf":
            chunk = chunk_type, exif.update_exif_block(payload, rendition)
        elif chunk_type == b"pHYs" and payload[8:] == b"\1" and rendition.is_resized:
            densities = struct.unpack_from(">II", payload)
            chunk = _build_resolution_chunk(*(value * rendition.scale for value in densities))
        elif keyword.startswith(_RAW_PROFILE) and rendition.is_modified:
            old = _read_raw_profile(chunk)
            is_photoshop = old.startswith(b"8BIM")
            update = photoshop.update_resources if is_photoshop else exif.update_exif_block
            if (new := update(old, rendition)) != old:
                chunk = _build_raw_profile(decode_text(payload[17 : len(keyword)]), new)
        yield chunk
    yield _build_text_chunk(_XMP, build_xmp(packets, rendition).serialize())


def build_chunks(metadata: ConvertedMetadata) -> Iterator[Chunk]:
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)
    if metadata.dpi:
        yield _build_resolution_chunk(*(dpi / 0.0254 for dpi in metadata.dpi))
    if metadata.exif:
        yield b"eXIf", exif.encode_exif(metadata.exif)
    yield _build_text_chunk(_XMP, metadata.xmp.serialize())
    if metadata.photoshop:
        yield _build_raw_profile("iptc", metadata.photoshop)
    for comment in metadata.comments:
        yield _build_text_chunk(b"Comment", comment.replace("\0", "").encode())
