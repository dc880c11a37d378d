"""Writing a scan's main page, with its metadata, in another format."""

from typing import BinaryIO

from restorer.errors import ScanError
from restorer.formats import exif, photoshop
from restorer.formats.base import ConvertedMetadata, Metadata, Scan
from restorer.formats.ifd import ASCII, Ifd, Tag
from restorer.formats.provenance import build_xmp
from restorer.formats.rendition import Rendition, WriteContext, get_depth
from restorer.formats.xmp import XmpPacket

_XMP_ARRAY_TYPES = {"dc:creator": "Seq"} | dict.fromkeys(
    ("dc:title", "dc:description", "dc:rights", "exif:UserComment"), "Alt"
)


def _create_rendition(scan: Scan, target: type[Scan], context: WriteContext) -> Rendition:
    """Only the bit depth may be reduced, and only an access copy may leave out infrared data."""
    source, name, options = scan.main_page, target.display_name, context.options
    is_access_copy = bool(options.max_side or options.quality)
    drops_infrared = is_access_copy and source.infrared is not None and target.format != "tiff"
    lost_pages = scan.get_pages_lost_in_conversion()
    if any(not (drops_infrared and page is source.infrared) for page in lost_pages):
        raise ScanError(
            f"{name} holds 1 page, and the file has {len(lost_pages) + 1} pages: use TIFF"
        )
    if source.dtype.kind != "u":
        raise ScanError(f"{name} cannot hold {source.dtype} samples unclipped: use TIFF")
    if max(context.get_output_size(source)) > target.max_dimension:
        raise ScanError(f"{name} holds at most {target.max_dimension} pixels per side")
    rendition = Rendition(source, context)
    named_count = rendition.page.color_channel_count + rendition.page.has_alpha
    if drops_infrared:
        rendition.convert(channel_count=named_count)
        context.add_note("the infrared data was left out of this access copy")
    channel_count = rendition.page.channel_count
    is_misread_as_alpha = channel_count > named_count and target.format in ("png", "webp")
    if channel_count not in target.channel_counts or is_misread_as_alpha:
        raise ScanError(f"{name} cannot hold the alpha or infrared channel: use TIFF")
    rendition.convert(**get_depth(min(8 * source.dtype.itemsize, max(target.bit_depths))))
    if target.format == "webp":  # it has no gray mode
        rendition.expand_to_rgb()
    return rendition


def _add_text(packet: XmpPacket, name: str, text: str) -> bool:
    """Store `text` in the property `name`, unless the packet already has that."""
    if packet.find(name):
        return False
    if name in _XMP_ARRAY_TYPES:
        packet.append_item(name, text, _XMP_ARRAY_TYPES[name])
    else:
        packet.set(name, text)
    return True


def _convert_metadata(source: Metadata, rendition: Rendition) -> ConvertedMetadata:
    format_name, tags = rendition.context.format, source.exif or Ifd()
    profile = rendition.match_profile(source.icc)
    dpi = exif.select_resolution([source.dpi])
    if (
        dpi
        and dpi != exif.get_resolution(tags)
        and (tags.fields or format_name in ("tiff", "webp"))
    ):
        exif.set_resolution(tags, dpi)
    exif.resize_tags(tags, rendition)
    packet = build_xmp(source.xmp_packets, rendition)
    comments = [comment for comment in source.comments if comment.strip()]
    for name, text in source.text_properties.items():
        if not _add_text(packet, name, text) and text.encode() not in packet.serialize():
            comments.append(text)
    if comments and format_name not in ("jpeg", "png"):  # the others have no comment field
        text, comments = "\n".join(comments), []
        has_description = format_name != "tiff" or Tag.IMAGE_DESCRIPTION in tags.fields
        if not has_description:
            tags.set_tag(Tag.IMAGE_DESCRIPTION, ASCII, text.encode() + b"\0")
        if has_description or not text.isascii():  # XMP declares its encoding, and TIFF does not
            names = ("dc:description", "exif:UserComment")
            if not any(_add_text(packet, name, text) for name in names):
                packet.append_item("restorer:Comments", text)
    has_tags = bool(tags.fields or tags.children) or format_name == "tiff"
    if has_tags:
        exif.conform_to_format(tags, format_name, rendition.page)
    if format_name == "webp" and photoshop.extract_iptc(source.photoshop):
        rendition.context.add_note("WebP cannot hold IPTC, so it was left out")
    return ConvertedMetadata(
        icc=profile,
        dpi=dpi and (dpi[0] * rendition.scale, dpi[1] * rendition.scale),
        exif=tags if has_tags else None,
        xmp=packet,
        photoshop=source.photoshop and photoshop.update_resources(source.photoshop, rendition),
        comments=comments,
    )


def convert_scan(scan: Scan, target: type[Scan], file: BinaryIO, context: WriteContext) -> None:
    rendition = _create_rendition(scan, target, context)
    scan.note_conversion_losses(context)
    target.write(file, rendition, _convert_metadata(scan.read_metadata(), rendition))
