"""JPEG thumbnails inside metadata, rebuilt from the restored page."""

from contextlib import suppress

import numpy as np
import simplejpeg

from restorer.errors import ScanError
from restorer.formats.jpeg_decoding import read_frame_shape, read_segments
from restorer.formats.rendition import Rendition

_DEFAULT_SIZE = (120, 160)  # what EXIF specifies


def rebuild_thumbnail(
    old: bytes, rendition: Rendition, max_byte_count: int = 60_000, is_bgr: bool = False
) -> bytes:
    """Return a JPEG of `rendition` that fits in the dimensions of the JPEG `old`.

    Quality, and then size, is lowered until it takes at most `max_byte_count` bytes or 1 pixel.
    """
    height, width = _DEFAULT_SIZE
    with suppress(ScanError):
        height, width, _ = read_frame_shape(read_segments(old)[0])
    while True:
        pixels = rendition.render_thumbnail(max(height, 1), max(width, 1))
        pixels = np.ascontiguousarray(pixels[..., ::-1]) if is_bgr else pixels
        for quality in (90, 75, 50):
            data: bytes = simplejpeg.encode_jpeg(pixels, quality, "RGB", "420")
            if len(data) <= max_byte_count or pixels.size == 3:
                return data
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
