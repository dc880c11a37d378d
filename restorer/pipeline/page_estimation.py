"""The first pass over a page: one noise estimate, or one for each region whose noise differs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from restorer.array_types import FloatArray
from restorer.formats.base import Page, rechunk_bands
from restorer.imaging.cell_maps import CellMaps, choose_cell_size
from restorer.imaging.no_data import NoDataRule
from restorer.imaging.noise_features import MAX_PATCH_COUNT
from restorer.imaging.noise_profile import BAND_COUNT
from restorer.imaging.polygons import Bounds, compute_bounds, offset_polygon
from restorer.imaging.segmentation import FEATHER, MIN_REGION_SIZE, Candidate, find_candidates
from restorer.pipeline.blas import use_one_blas_thread
from restorer.pipeline.noise_estimation import NoiseEstimate, Region
from restorer.pipeline.region_estimation import (
    MIN_FLAT_SIGMA,
    EstimatorFunction,
    LuminanceEstimate,
    add_chroma_profiles,
    estimate_luminance,
)
from restorer.pipeline.sampling import Area, Samples, hold_small_page, read_samples

_SPARSE_PIXEL_COUNTS = range(80_000, 600_000)
_SPARSE_STRIDE = 24
_MIN_SPARSE_FLAT_FRACTION = 0.35
_MIN_SPLIT_PIXEL_COUNT = 160_000
_BAND_PIXEL_COUNT = 250_000
_TOTAL_PATCH_COUNT = 6144  # of all regions
_MIN_PATCH_COUNT, _MAX_PATCH_COUNT = 6, 1024  # of one region
_MIN_FLAT_FRACTION = 0.15  # of the patches of the noisier of two regions
_MIN_FLAT_MISFIT = 0.5  # the range of log sigma in flat patches that a profile leaves unexplained
_SIGMA_FLOOR = 1 / 255  # of the dynamic range; differences in fainter noise do not count
_MIN_MISFIT = 0.2  # of a region's own noise against that of the area around it, in log sigma
_MIN_CONTRAST = 0.4  # between the noise of two parts, likewise


@use_one_blas_thread()
def estimate_page_noise(
    page: Page, estimator: EstimatorFunction, protect_mask: Page | None = None
) -> NoiseEstimate:
    page = hold_small_page(page)
    page_estimate, no_data = _estimate_whole_page(page, estimator, protect_mask)
    estimate = NoiseEstimate(
        add_chroma_profiles(page_estimate, estimator), page_estimate.stored_color_space, no_data
    )
    is_small = page.height * page.width < _MIN_SPLIT_PIXEL_COUNT
    if (
        is_small
        or min(page.height, page.width) < MIN_REGION_SIZE
        or _is_noise_explained(page_estimate)
    ):
        return estimate
    root = _find_page_candidates(page, estimate)
    if not root.parts:
        return estimate
    splitter = _Splitter(page, estimate, estimator, _sample_candidates(page, root, protect_mask))
    parts = splitter.split(root, page_estimate, coverage=None)
    return replace(estimate, parts=parts)


def _estimate_whole_page(
    page: Page, estimator: EstimatorFunction, protect_mask: Page | None
) -> tuple[LuminanceEstimate, NoDataRule | None]:
    """On a small page, a sparse grid of patches serves unless few of them hold only noise."""
    dense = Area(Bounds(0, 0, page.height, page.width), MAX_PATCH_COUNT)
    areas = [dense]
    if page.height * page.width in _SPARSE_PIXEL_COUNTS:
        areas.insert(0, replace(dense, min_stride=_SPARSE_STRIDE))
    for area in areas:
        (samples,) = read_samples(page, [area], protect_mask)
        no_data = NoDataRule.fit(samples.patches, page.no_data)
        may_be_linear = page.dtype.itemsize > 1  # 8 bits are too few for linear intensities
        estimate = estimate_luminance(samples.exclude_invalid(no_data), estimator, may_be_linear)
        if _shows_noise(estimate, _MIN_SPARSE_FLAT_FRACTION):
            break
    return estimate, no_data


def _shows_noise(estimate: LuminanceEstimate, min_fraction: float = _MIN_FLAT_FRACTION) -> bool:
    if estimate.features is None:
        return False
    return bool(estimate.features.find_flat_patches(MIN_FLAT_SIGMA).mean() >= min_fraction)


def _is_noise_explained(estimate: LuminanceEstimate) -> bool:
    """Whether one profile fits all patches that hold only noise. Then no regions are sought."""
    if estimate.features is None:
        return True
    features, profile = estimate.features, estimate.region.profiles[0]
    log_sigmas, is_flat = (
        features.block_log_sigmas[..., 1:3],
        features.find_flat_patches(MIN_FLAT_SIGMA),
    )
    if is_flat.sum() < _MIN_PATCH_COUNT:
        return True
    expected = features.compute_log_sigma(
        profile.log_sigma_by_intensity, profile.log_spatial_gain.ravel()
    )
    misfits = np.sort((log_sigmas[:, 1:3].mean(1) - expected[:, None])[is_flat], axis=0)
    low, high = misfits[len(misfits) // 25], misfits[-1 - len(misfits) // 12]
    return bool((high - low).min() < _MIN_FLAT_MISFIT)


def _find_page_candidates(page: Page, estimate: NoiseEstimate) -> Candidate:
    cell_size = choose_cell_size(page.height, page.width)
    row_count = cell_size * max(_BAND_PIXEL_COUNT // (page.width * cell_size), 4)
    # The middle channel is green, which follows luminance closely enough at a third of the cost.
    channel = page.color_channel_count // 2
    bands = (
        estimate.fill_no_data(band)[0][..., channel].astype(np.float32)
        for band in rechunk_bands(page.iter_bands(), row_count)
    )
    maps, region = CellMaps.from_bands(bands, cell_size), estimate.whole_page
    root = find_candidates(maps.normalize(region.stored_profile.dynamic_range), *page.shape[:2])
    if root.parts or not region.transfer_curve:
        return root
    # On a linear scan, dark prints stand out from a dark mount only on the curve.
    intensity = region.transfer_curve.encode(maps.intensity)
    maps = CellMaps(
        cell_size, intensity, maps.energy / region.transfer_curve.compute_gain(intensity)
    )
    return find_candidates(maps.normalize(region.profiles[0].dynamic_range), *page.shape[:2])


def _iter_candidates(candidate: Candidate) -> Iterator[Candidate]:
    yield candidate
    for part in candidate.parts:
        yield from _iter_candidates(part)


def _sample_candidates(
    page: Page, root: Candidate, protect_mask: Page | None
) -> dict[tuple[Candidate, bool], Samples]:
    """Sample each candidate, and apart from it its mount. The key's flag is true for a mount."""
    candidates = list(_iter_candidates(root))
    keys = [(each, False) for each in candidates[1:]]
    keys += [(each, True) for each in candidates if each.has_mount]
    max_count = min(max(_TOTAL_PATCH_COUNT // len(keys), 64), _MAX_PATCH_COUNT)
    areas = [
        Area(
            compute_bounds(candidate.polygon, page.height, page.width),
            min(max_count, 256) if is_mount else max_count,
            candidate.polygon,
            [part.polygon for part in candidate.parts] if is_mount else (),
        )
        for candidate, is_mount in keys
    ]
    return dict(zip(keys, read_samples(page, areas, protect_mask), strict=True))


@dataclass
class _Splitter:
    """Keeps those splits of the candidate tree across which the estimator finds other noise."""

    page: Page
    estimate: NoiseEstimate
    estimator: EstimatorFunction
    samples: dict[tuple[Candidate, bool], Samples]

    def split(
        self, candidate: Candidate, joint: LuminanceEstimate, coverage: FloatArray | None
    ) -> list[Region]:
        """Return the regions of `candidate` from the bottom up, or none if `joint` serves it."""
        estimates = {part: self._estimate_area(part, False) for part in candidate.parts}
        parts = {part: estimate for part, estimate in estimates.items() if estimate}
        mount = self._estimate_area(candidate, True) if candidate.has_mount else None
        # The bottom region covers all that `candidate` does, so that no seam is left uncovered.
        coverages: dict[Candidate, FloatArray | None] = {part: part.polygon for part in parts}
        if parts and not candidate.has_mount:
            coverages[next(iter(parts))] = coverage
        elif mount:
            # A print noisier than its mount takes in the blend, which would leave a line of grain.
            for part, estimate in parts.items():
                if estimate.region.stored_profile.sigma > mount.region.stored_profile.sigma:
                    coverages[part] = offset_polygon(part.polygon, FEATHER)
        splits = {part: self.split(part, each, coverages[part]) for part, each in parts.items()}
        if not any(splits.values()) and not self._differ(list(parts.values()), mount, joint):
            return []
        regions = []
        if candidate.has_mount:
            # A mount too narrow to sample is denoised no more than any of its prints.
            quietest = min(
                parts.values(), key=lambda each: each.region.stored_profile.sigma, default=joint
            )
            region = self._complete_region(mount or quietest, candidate, coverage)
            # A mount's own range is little more than its noise, which would pass for heavy.
            if mount and not region.transfer_curve:
                page_profile = self.estimate.page_profile
                profiles = [
                    each.extend_range(page_profile).clamp_min_sigma(0) for each in region.profiles
                ]
                region = replace(region, profiles=profiles, stored_profile=profiles[0])
            regions.append(replace(region, is_mount=True))
        for part, estimate in parts.items():
            regions += splits[part] or [self._complete_region(estimate, part, coverages[part])]
        return regions

    def _estimate_area(self, candidate: Candidate, is_mount: bool) -> LuminanceEstimate | None:
        samples = self.samples.pop((candidate, is_mount)).exclude_invalid(self.estimate.no_data)
        if len(samples.patches) < _MIN_PATCH_COUNT:
            return None
        return estimate_luminance(samples, self.estimator, self.page.dtype.itemsize > 1)

    def _complete_region(
        self, estimate: LuminanceEstimate, candidate: Candidate, coverage: FloatArray | None
    ) -> Region:
        region = add_chroma_profiles(estimate, self.estimator)
        return replace(region, outline=candidate.polygon, coverage=coverage)

    def _differ(
        self,
        parts: list[LuminanceEstimate],
        mount: LuminanceEstimate | None,
        joint: LuminanceEstimate,
    ) -> bool:
        """Whether `joint` misjudges some part, and another part's noise can be the reason."""
        floor = _SIGMA_FLOOR * self.estimate.page_profile.dynamic_range
        areas = [*parts, mount] if mount else parts
        for area in areas:
            own = _predict_band_sigmas(area.region, area)
            if (
                _measure_distance(own, _predict_band_sigmas(joint.region, area), floor)
                < _MIN_MISFIT
            ):
                continue
            for other_area in areas:
                other = _predict_band_sigmas(other_area.region, area)
                is_noisier = np.linalg.norm(own) > np.linalg.norm(other)
                # Removing more than a smooth mount's noise does no harm.
                if (area is mount and not is_noisier) or _measure_distance(
                    own, other, floor
                ) < _MIN_CONTRAST:
                    continue
                # Texture alone also raises an estimate.
                if _shows_noise(area if is_noisier else other_area):
                    return True
        return False


def _predict_band_sigmas(region: Region, area: LuminanceEstimate) -> FloatArray:
    """Return the noise (patches, bands) that `region` expects at `area`, in stored units."""
    profile, samples = region.profiles[0], area.samples
    means = samples.patches[:, ::4, ::4].mean((1, 2), dtype=np.float32)
    intensities = region.color_space.extract_plane(region.encode(means), 0)
    sigmas = profile.compute_sigma_at(intensities, samples.compute_centers(region.bounds))
    if region.transfer_curve:
        sigmas *= region.transfer_curve.compute_gain(intensities)
    fractions = profile.get_spectrum_fractions()[:BAND_COUNT]
    return sigmas[:, None] * fractions / (np.linalg.norm(fractions) + 1e-9)


def _measure_distance(first: FloatArray, second: FloatArray, floor: float) -> float:
    """Return the mean relative difference of two arrays of band sigmas (patches, bands)."""
    first_sigma, second_sigma, difference = (
        np.linalg.norm(each, axis=1) for each in (first, second, first - second)
    )
    return float((difference / ((first_sigma + second_sigma) / 2 + floor)).mean())
