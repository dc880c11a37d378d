"""The XMP of a result: its own identity, its origin, and no property that has become false."""

import base64
import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

from restorer.formats import xmp
from restorer.formats.jpeg_decoding import read_frame_shape, read_segments
from restorer.formats.rendition import Rendition, WriteContext
from restorer.formats.thumbnails import rebuild_thumbnail
from restorer.formats.xmp import XmpPacket
from restorer.version import __version__

_MEDIA_TYPES = {
    "tiff": "image/tiff",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "jp2": "image/jp2",
    "webp": "image/webp",
}
_ENCODING_PROPERTIES = (
    "tiff:YCbCrSubSampling",
    "tiff:YCbCrCoefficients",
    "tiff:ReferenceBlackWhite",
    "tiff:NativeDigest",
    "exif:CompressedBitsPerPixel",
    "exif:NativeDigest",
)
_FORMAT_PROPERTIES = (
    "tiff:BitsPerSample",
    "tiff:PhotometricInterpretation",
    "tiff:SamplesPerPixel",
    "tiff:PlanarConfiguration",
    "tiff:YCbCrPositioning",
    "exif:ComponentsConfiguration",
)
# These embed the source's pixels, or point to gain maps and video that a result does not have.
_STALE_NAMESPACES = (
    "http://ns.adobe.com/hdr-gain-map/",
    "http://ns.google.com/photos/1.0/container/",
    "http://ns.google.com/photos/1.0/image/",
    "http://ns.google.com/photos/dd/1.0/",
)
_STALE_PROPERTY_PREFIXES = ("GCamera:MotionPhoto", "GCamera:MicroVideo", "Camera:MotionPhoto")


def parse_packets(packets: Sequence[bytes], context: WriteContext) -> XmpPacket:
    """Merge the source's `packets`. One that cannot be parsed is kept as text in a property."""
    parsed, unparsed = [], []
    for data in packets:
        try:
            parsed.append(XmpPacket(data))
        except ValueError as error:
            unparsed.append(xmp.decode_text(data))
            context.add_note(f"the XMP is malformed ({error}): see restorer:MalformedXMP")
    packet, *others = parsed or [XmpPacket()]
    for other in others:
        packet.merge(other)
    for text in unparsed:
        packet.append_item("restorer:MalformedXMP", text)
    return packet


def build_xmp(
    packets: Sequence[bytes], rendition: Rendition, tiff_compression: int | None = None
) -> XmpPacket:
    """Return the XMP of `rendition`, from the source's `packets`."""
    packet = parse_packets(packets, rendition.context)
    if packets:
        _update_description(packet, rendition, tiff_compression)
        _update_thumbnails(packet, rendition)
    _record_origin(packet, rendition.context)
    return packet


def _update_description(packet: XmpPacket, rendition: Rendition, compression: int | None) -> None:
    context, page = rendition.context, rendition.page
    packet.remove("xmpNote:HasExtendedXMP", "dcterms:provenance")  # the latter links to C2PA
    for node in packet.list_properties():
        is_stale = str(node.nodeName).startswith(_STALE_PROPERTY_PREFIXES)
        if is_stale or xmp.get_namespace(node).startswith(_STALE_NAMESPACES):
            xmp.remove_property(node)
    packet.update("dc:format", _MEDIA_TYPES[context.format])
    is_reencoded = compression and packet.get("tiff:Compression") not in (None, str(compression))
    if compression:
        packet.update("tiff:Compression", str(compression))
    elif context.is_converted:
        packet.remove("tiff:Compression")
    if context.is_converted or rendition.is_resized or is_reencoded:
        packet.remove(*_FORMAT_PROPERTIES)
    if context.is_converted or rendition.is_modified:
        packet.remove(*_ENCODING_PROPERTIES)
    if page.color_channel_count != rendition.source.color_channel_count:
        packet.remove("photoshop:ColorMode")
    if rendition.is_resized:
        for name in ("tiff:ImageWidth", "exif:PixelXDimension"):
            packet.update(name, str(page.width))
        for name in ("tiff:ImageLength", "exif:PixelYDimension"):
            packet.update(name, str(page.height))
        for prefix in ("tiff:X", "tiff:Y", "exif:FocalPlaneX", "exif:FocalPlaneY"):
            with suppress(ValueError, ZeroDivisionError):
                numerator, denominator = (packet.get(f"{prefix}Resolution") or "").split("/")
                ratio = Fraction(int(numerator), int(denominator)) * Fraction(rendition.scale)
                ratio = ratio.limit_denominator(10_000)
                packet.set(f"{prefix}Resolution", f"{ratio.numerator}/{ratio.denominator}")


def _update_thumbnails(packet: XmpPacket, rendition: Rendition) -> None:
    images = packet.find_nested("xmp:Thumbnails", "xmpGImg:image")
    if rendition.context.is_converted or (rendition.is_modified and len(images) != 1):
        packet.remove("xmp:Thumbnails")
    elif rendition.is_modified:
        old = b""
        with suppress(ValueError):
            old = base64.b64decode(xmp.get_text(images[0]))
        jpeg = rebuild_thumbnail(old, rendition)
        height, width, _ = read_frame_shape(read_segments(jpeg)[0])
        packet.set_text(images[0], base64.b64encode(jpeg).decode())
        for name, value in (("xmpGImg:height", height), ("xmpGImg:width", width)):
            for node in packet.find_nested("xmp:Thumbnails", name):
                packet.set_text(node, str(value))


def _record_origin(packet: XmpPacket, context: WriteContext) -> None:
    """Nothing here is random or dated, so that the same work always gives the same file."""
    options, source_id = context.options, packet.get("xmpMM:InstanceID")
    work = repr((__version__, context.format, source_id, options)).encode()
    instance_id = f"xmp.iid:{uuid.UUID(bytes=hashlib.sha256(work).digest()[:16], version=5)}"
    reference = {"stRef:instanceID": source_id or f"urn:sha256:{options.source_sha256}"}
    if document_id := packet.get("xmpMM:DocumentID"):
        reference["stRef:documentID"] = document_id
    if original_id := packet.get("xmpMM:OriginalDocumentID"):
        reference["stRef:originalDocumentID"] = original_id
    packet.set("xmpMM:InstanceID", instance_id)
    packet.set("xmpMM:DerivedFrom", reference)
    event = {
        "stEvt:action": "filtered",
        "stEvt:instanceID": instance_id,
        "stEvt:softwareAgent": f"restorer {__version__}",
        "stEvt:parameters": options.history,
    }
    packet.append_item("xmpMM:History", event)
    packet.set("restorer:SourceSHA256", options.source_sha256)
    packet.remove("restorer:Masks")
    for role, name, sha256 in options.masks:
        mask = {"restorer:Role": role, "restorer:Name": name, "restorer:SHA256": sha256}
        packet.append_item("restorer:Masks", mask)
