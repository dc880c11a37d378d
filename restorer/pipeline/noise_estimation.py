"""What is known about the noise of a page: its regions, and each one's curve and profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray
from restorer.formats.base import Page
from restorer.imaging import noise_profile
from restorer.imaging.color import ColorSpace
from restorer.imaging.no_data import NoDataRule
from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.polygons import Bounds, compute_depth
from restorer.imaging.screens import Screen
from restorer.imaging.transfer_curve import TransferCurve
from restorer.results import NoiseStatistics, RegionStatistics

_WHITE_NOISE_FREQUENCY = 0.35  # the geometric mean of its bands, in cycles per pixel


@dataclass(frozen=True)
class Region:
    """An area that is denoised on its own terms. Later regions of a page lie over earlier ones."""

    bounds: Bounds  # what the profiles' spatial gain spans
    color_space: ColorSpace
    profiles: list[NoiseProfile]  # of luminance and of any chroma, on `transfer_curve`
    stored_profile: NoiseProfile  # of luminance, in stored units
    transfer_curve: TransferCurve | None = None
    screen: Screen | None = None
    outline: FloatArray | None = None  # a convex polygon, as it is reported
    coverage: FloatArray | None = None  # the polygon that is denoised; None for the whole page
    is_mount: bool = False
    smooth_planes: frozenset[int] = frozenset()  # the chroma that is denoised at half resolution

    @property
    def max_relative_sigma(self) -> float:
        """The highest sigma of any plane, intensity or position, over the dynamic range."""
        return max(
            float(np.exp(each.log_sigma_by_intensity.max() + each.log_spatial_gain.max()))
            / self.profiles[0].dynamic_range
            for each in self.profiles
        )

    def encode(self, pixels: ImageArray) -> ImageArray:
        """Return the color `pixels` (..., colors) in the units of `profiles`."""
        if self.transfer_curve is None:
            return pixels
        return self.transfer_curve.encode(pixels)

    def shift_origin(self, top: int, left: int) -> "Region":
        """Return the region in the coordinates of a window that starts at (`top`, `left`)."""
        bounds = Bounds(*np.subtract(self.bounds, (top, left) * 2).tolist())
        coverage = None if self.coverage is None else self.coverage - (left, top)
        return replace(self, bounds=bounds, coverage=coverage)

    def compute_statistics(self, white_level: float) -> dict[str, Any]:
        """Return the fields that a page and a region report, on a scale where white is 255."""
        profile, scale = self.stored_profile, 255 / white_level
        fractions = profile.get_spectrum_fractions()
        intensities = profile.black_level + profile.dynamic_range * np.array([0.15, 0.5, 0.85])
        sigmas = profile.lookup_sigma(intensities) * scale
        energies = fractions[: noise_profile.BAND_COUNT] ** 2 + 1e-9
        edges = noise_profile.BAND_EDGES
        frequency = np.exp(
            energies @ np.log((edges + np.append(0, edges[:-1])) / 2) / energies.sum()
        )
        chroma_sigmas = [each.sigma for each in self.profiles[1:] if each.exceeds_threshold]
        stored_gain = profile.sigma / self.profiles[0].sigma
        values = {
            "level": profile.sigma * scale,
            **dict(zip(("shadows", "midtones", "highlights"), sigmas, strict=True)),
            "colour": max(chroma_sigmas, default=0) * stored_gain * scale,
            "grain_size": max(_WHITE_NOISE_FREQUENCY / frequency, 1),
            "unevenness": np.exp(np.ptp(profile.log_spatial_gain)),
            "column_streaks": fractions[noise_profile.COLUMN_STREAKS],
            "row_streaks": fractions[noise_profile.ROW_STREAKS],
            "compression": fractions[noise_profile.COMPRESSION],
            "darkest": profile.black_level * scale,
            "lightest": (profile.black_level + profile.dynamic_range) * scale,
        }
        if self.screen and self.screen.is_halftone:
            values["halftone_pitch"] = self.screen.pitch
        if self.transfer_curve:
            values["transfer_exponent"] = self.transfer_curve.exponent
        rounded = {name: float(f"{value:.4g}") for name, value in values.items()}
        return rounded | {"audible": any(each.exceeds_threshold for each in self.profiles)}


@dataclass(frozen=True)
class NoiseEstimate:
    whole_page: Region  # the page, taken as one image
    color_space: ColorSpace  # of the whole page, in stored units
    no_data: NoDataRule | None = None
    parts: Sequence[Region] = ()  # if the page is split, the first of which covers all of it
    cache: dict[str, Any] = field(default_factory=dict)  # for what later stages derive per page

    @classmethod
    def from_profile(cls, page: Page, profile: NoiseProfile) -> "NoiseEstimate":
        """Return the estimate of a `page` whose luminance noise is known."""
        color_space = ColorSpace.create_neutral(page.color_channel_count)
        region = Region(Bounds(0, 0, page.height, page.width), color_space, [profile], profile)
        return cls(region, color_space, NoDataRule.fit(np.zeros(0, page.dtype), page.no_data))

    @classmethod
    def create_empty(cls, page: Page) -> "NoiseEstimate":
        """Return the estimate for a model that takes no noise profile."""
        return cls.from_profile(page, NoiseProfile.create_noise_free(0, page.max_value or 1))

    @property
    def regions(self) -> Sequence[Region]:
        return self.parts or [self.whole_page]

    @property
    def page_profile(self) -> NoiseProfile:
        """The luminance noise of the whole page, in stored units."""
        return self.whole_page.stored_profile

    def get_region_at(self, x: float, y: float) -> Region:
        """Return the uppermost region at a point of the page."""
        return next(
            region
            for region in reversed(self.regions)
            if region.coverage is None
            or compute_depth(region.coverage, *np.array([[x], [y]], float))[0] >= 0
        )

    def fill_no_data(self, pixels: ImageArray) -> tuple[ImageArray, BoolArray | None]:
        """Return the color channels of `pixels` with no-data filled in, and its mask or None."""
        pixels = pixels[..., : len(self.color_space.matrix)]
        return self.no_data.fill(pixels) if self.no_data else (pixels, None)

    def shift_origin(self, top: int, left: int) -> "NoiseEstimate":
        """Return the estimate for a window of the page that starts at (`top`, `left`)."""
        whole_page, *parts = (
            each.shift_origin(top, left) for each in (self.whole_page, *self.parts)
        )
        return replace(self, whole_page=whole_page, parts=parts)

    def compute_statistics(self, white_level: float) -> NoiseStatistics:
        _, _, height, width = self.whole_page.bounds
        regions = [
            RegionStatistics(
                corners=region.outline.clip(0, (width, height)).round().astype(int).tolist(),
                is_mount=region.is_mount,
                **region.compute_statistics(white_level),
            )
            for region in self.parts
            if region.outline is not None
        ]
        values = self.whole_page.compute_statistics(white_level)
        if regions:
            values["audible"] = any(region.audible for region in regions)
        return NoiseStatistics(**values, regions=regions)
