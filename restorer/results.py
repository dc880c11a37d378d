"""The results for a page, as plain data. Field names are stored in journals and `--json`."""

from typing import Literal

import msgspec


class AreaStatistics(msgspec.Struct, frozen=True, kw_only=True):
    """Noise levels are standard deviations, on a scale where the file's white is 255."""

    level: float
    shadows: float
    midtones: float
    highlights: float
    colour: float  # the level of the noisier chroma plane
    grain_size: float  # the typical grain diameter in pixels; 1 is white noise
    unevenness: float  # the ratio of the highest to the lowest spatial gain
    column_streaks: float  # these three are fractions of the level
    row_streaks: float
    compression: float
    darkest: float
    lightest: float
    audible: bool  # false if the noise is below the denoising threshold
    halftone_pitch: float | None = None  # in pixels, if the area is a halftone print
    transfer_exponent: float = 1.0  # below 1 for a linear scan, which is denoised on this curve

    def get_levels_by_intensity(self) -> dict[str, float]:
        return {"shadows": self.shadows, "midtones": self.midtones, "highlights": self.highlights}

    def in_words(self) -> str:
        if self.halftone_pitch:
            return f"halftone with a pitch of {self.halftone_pitch:.1f} pixels"
        if not self.audible:
            return "clean: no noise worth removing"
        relative_level = self.level * 255 / max(self.lightest - self.darkest, 1e-9)
        amount = (
            "faint"
            if relative_level < 3
            else "moderate"
            if relative_level < 9
            else "strong"
            if relative_level < 20
            else "heavy"
        )
        size = "fine" if self.grain_size < 1.6 else "medium" if self.grain_size < 3.5 else "coarse"
        levels = self.get_levels_by_intensity()
        noisiest = max(levels, key=levels.__getitem__)
        traits = {
            f"strongest in the {noisiest}": levels[noisiest] > 1.4 * min(levels.values()),
            "uneven across the frame": self.unevenness > 1.5,
            "with vertical streaks": self.column_streaks > 0.2,
            "with horizontal streaks": self.row_streaks > 0.2,
            "marked by JPEG compression": self.compression > 0.3,
            "with colour noise": self.colour > 0.4 * self.level,
        }
        return ", ".join([f"{amount} {size} grain", *(trait for trait in traits if traits[trait])])


class RegionStatistics(AreaStatistics, frozen=True, kw_only=True):
    corners: list[list[int]]  # the (x, y) of each vertex of its outline, clockwise
    is_mount: bool = False  # whether it is what the later regions leave of that outline


class NoiseStatistics(AreaStatistics, frozen=True, kw_only=True):
    """The noise of a page as a whole, and of its `regions` if theirs differs."""

    regions: list[RegionStatistics] = []

    def in_words(self) -> str:
        if not self.regions:
            return super().in_words()
        halftone_count = sum(region.halftone_pitch is not None for region in self.regions)
        suffix = f", {halftone_count} with a halftone screen" if halftone_count else ""
        return f"{len(self.regions)} regions whose noise differs{suffix}"


class PageResult(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`removed` and `risk` are RMS values on the scale of the noise levels."""

    page: int = 0
    height: int
    width: int
    noise: NoiseStatistics | None = None
    removed: float = 0.0
    risk: float = 0.0  # the part of `removed` that may be image detail
    repaired: float = 0.0  # the fraction of pixels
    defect_count: int = 0
    repair_method: Literal["network", "infrared", "mask"] | None = None
    repair_warning: str | None = None  # why the scan's infrared was not used
    notes: list[str] = []  # what the result's file lacks of the source's; on the first page only
    focus: tuple[int, int] | None = None  # the row and column to review first
