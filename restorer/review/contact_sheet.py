"""Contact sheets: labeled grids of crops, as 8-bit PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from restorer.array_types import FloatArray
from restorer.utils.escaping import escape_control_characters
from restorer.utils.filesystem import write_atomically

_GAP, _TITLE_HEIGHT = 6, 26
_MIN_CELL_SIZE = 96  # smaller images are enlarged by an integer factor


def to_pillow_image(values: FloatArray, white_level: float = 1.0) -> Image.Image:
    """Convert (height, width) or (height, width, 1 or 3), range 0 to `white_level`, to 8 bits."""
    pixels = np.rint((np.atleast_3d(values) / white_level).clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def get_display_white_level(max_intensity: float) -> float:
    """The value shown as white: 1, unless the data is far from that range, as 12 bits in 16 are."""
    return 1.0 if 0.5 < max_intensity < 1.2 else max(max_intensity, 1e-6)


def write_contact_sheet(
    path: Path, groups: Mapping[str, Sequence[FloatArray]], horizontal: bool, white_level: float = 0
) -> None:
    """Write each titled group of images, range 0 to 1, as a row if `horizontal`, else a column.

    `white_level` is the value shown as white. By default it is chosen from the images.
    """
    images = [image for group in groups.values() for image in group]
    white_level = white_level or get_display_white_level(
        max(float(np.percentile(image, 99.8)) for image in images[:8])
    )
    height, width = (max(image.shape[axis] for image in images) for axis in (0, 1))
    zoom, cell_count = max(_MIN_CELL_SIZE // max(height, width), 1), max(map(len, groups.values()))
    cell_height, cell_width = height * zoom + _GAP + _TITLE_HEIGHT * horizontal, width * zoom + _GAP
    size = (
        (cell_count * cell_width, len(groups) * cell_height)
        if horizontal
        else (len(groups) * cell_width, cell_count * cell_height + _TITLE_HEIGHT)
    )
    sheet = Image.new("RGB", (size[0] + _GAP, size[1]), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for group_index, (title, group) in enumerate(groups.items()):
        left, top = (
            (_GAP, group_index * cell_height)
            if horizontal
            else (_GAP + group_index * cell_width, 0)
        )
        draw.text((left, top + 4), escape_control_characters(title), "black", font)
        for index, values in enumerate(group):
            image = to_pillow_image(values.repeat(zoom, 0).repeat(zoom, 1), white_level)
            sheet.paste(
                image,
                (
                    left + index * cell_width * horizontal,
                    top + _TITLE_HEIGHT + index * cell_height * (not horizontal),
                ),
            )
    with write_atomically(path) as temporary_path:
        sheet.save(temporary_path, "PNG", compress_level=3)
