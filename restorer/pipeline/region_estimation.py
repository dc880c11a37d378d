"""The noise of one area, from its samples: its tint, transfer curve, screen and profiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from restorer.array_types import FloatArray
from restorer.imaging.cell_maps import average_blocks
from restorer.imaging.chroma_subsampling import is_smooth
from restorer.imaging.color import ColorSpace
from restorer.imaging.noise_features import PatchFeatures, extract_patch_features
from restorer.imaging.noise_profile import BAND_COUNT, BAND_EDGES, SPATIAL_KNOT_COUNT, NoiseProfile
from restorer.imaging.screens import WINDOW_SIZE, Screen, find_screen, measure_max_sigma
from restorer.imaging.transfer_curve import choose_transfer_curve
from restorer.pipeline.noise_estimation import Region
from restorer.pipeline.output_check import check_finite
from restorer.pipeline.sampling import Samples

EstimatorFunction = Callable[..., Sequence[FloatArray]]
_MIN_AREA_SIZE = 4  # pixels on the shorter side
_MAX_SIGMA_RATIO = 3.0  # of the estimate to the flattest block of the least flat patch
_BAND_AREAS = np.pi * np.diff(BAND_EDGES**2, prepend=0)
_BLOCK_BANDS = np.array([[2, 3], [4, 5], [5, 6]])  # the profile's bands in each band of a block
_TEXTURE_SIGMA_FACTOR = 0.68  # it phases in over these three ranges
_TEXTURE_SIGMA = (4 / 255, 7 / 255)  # of the dynamic range; a lower estimate does little harm
_TEXTURE_EXCESS = (0.1, 0.4)  # the log of the flatter blocks' RMS over the estimated noise
_TEXTURE_FLAT_FRACTION = (0.1, 0.16)  # of the patches
MIN_FLAT_SIGMA = 0.2 / 255  # of the dynamic range
_SCREEN_SIGMA_FACTOR = 0.75  # a screen loses more to too high a sigma than to too low a one


@dataclass(frozen=True)
class LuminanceEstimate:
    """A region that has no chroma profiles yet, and what it was estimated from."""

    region: Region
    samples: Samples
    stored_color_space: ColorSpace
    luminance: FloatArray  # (count, PATCH_SIZE, PATCH_SIZE), on the region's transfer curve
    features: PatchFeatures | None  # of `luminance`; None if that can hold no noise


def estimate_profile(features: PatchFeatures, estimator: EstimatorFunction) -> NoiseProfile:
    log_sigma, log_gain, spectrum_descriptor = estimator(
        features.features, features.intensity_weights, features.spatial_weights
    )
    check_finite(np.concatenate([log_sigma, log_gain, spectrum_descriptor]), "the noise estimate")
    log_sigma = log_sigma + np.log(features.dynamic_range)
    at_patches = features.intensity_weights @ log_sigma + features.spatial_weights @ log_gain
    profile = NoiseProfile(
        features.black_level,
        features.dynamic_range,
        float(np.exp(at_patches.mean())),
        log_sigma,
        log_gain.reshape(SPATIAL_KNOT_COUNT, SPATIAL_KNOT_COUNT),
        spectrum_descriptor,
    )
    check_finite(np.array(profile.sigma), "the noise estimate")
    profile = profile.scale_sigma(_compute_texture_factor(features, profile))
    # Noise leaves no block of a patch flat, so marks on a flat background are never noise.
    flattest_block_sigma = float(np.exp(features.block_log_sigmas[:, 0].max()))
    max_sigma = _MAX_SIGMA_RATIO * flattest_block_sigma * features.dynamic_range
    return profile.scale_sigma(max_sigma / profile.sigma) if profile.sigma > max_sigma else profile


def _compute_texture_factor(features: PatchFeatures, profile: NoiseProfile) -> float:
    """Return a factor for sigma, which is under 1 where texture hides the noise in every band.

    There the estimate is a guess, and too high a sigma costs more than too low a one.
    """
    log_sigmas = features.compute_log_sigma(
        profile.log_sigma_by_intensity, profile.log_spatial_gain.ravel()
    ) - np.log(profile.dynamic_range)
    densities = profile.get_spectrum_fractions()[:BAND_COUNT] ** 2 / _BAND_AREAS
    log_gains = np.log(densities[_BLOCK_BANDS].mean(1) + 1e-6) / 2
    excess = features.block_log_sigmas[:, 1, :3] - log_sigmas[:, None] - log_gains
    flat_fraction = features.find_flat_patches(MIN_FLAT_SIGMA).mean()
    weight = np.interp(np.median(excess, axis=0).min(), _TEXTURE_EXCESS, (0, 1))
    weight *= np.interp(flat_fraction, _TEXTURE_FLAT_FRACTION, (1, 0))
    weight *= np.interp(profile.sigma / profile.dynamic_range, _TEXTURE_SIGMA, (0, 1))
    return float(_TEXTURE_SIGMA_FACTOR**weight)


def estimate_luminance(
    samples: Samples, estimator: EstimatorFunction, may_be_linear: bool
) -> LuminanceEstimate:
    bounds, patches = samples.bounds, samples.patches
    color_space = ColorSpace.fit(patches)
    luminance = color_space.extract_plane(patches, 0)
    shorter_side = min(bounds.bottom - bounds.top, bounds.right - bounds.left)
    if not len(patches) or shorter_side < _MIN_AREA_SIZE or _is_bilevel(luminance):
        low, high = (luminance.min(), luminance.max()) if len(patches) else (0, 1)
        profile = NoiseProfile.create_noise_free(float(low), float(high) - float(low))
        region = Region(bounds, color_space, [profile], profile, screen=_find_screen(samples)[0])
        return LuminanceEstimate(region, samples, color_space, luminance, None)

    centers = samples.compute_centers(bounds)
    features = extract_patch_features(luminance, luminance, centers)
    profile = estimate_profile(features, estimator)
    screen, screen_windows = _find_screen(samples)
    if screen:
        profile = _limit_screen_sigma(profile, screen, screen_windows)
    region = Region(bounds, color_space, [profile], profile, screen=screen)

    may_be_linear = may_be_linear and not screen
    if may_be_linear and (curve := choose_transfer_curve(luminance, features, profile)):
        patches = curve.encode(patches)
        region = replace(region, color_space=ColorSpace.fit(patches), transfer_curve=curve)
        luminance = region.color_space.extract_plane(patches, 0)
        features = extract_patch_features(luminance, luminance, centers)
        region = replace(region, profiles=[estimate_profile(features, estimator)])
    return LuminanceEstimate(region, samples, color_space, luminance, features)


def add_chroma_profiles(estimate: LuminanceEstimate, estimator: EstimatorFunction) -> Region:
    region, samples = estimate.region, estimate.samples
    color_space, profiles = region.color_space, region.profiles[:1]
    if len(color_space.matrix) == 1 or not len(samples.patches):
        return region
    patches, centers = region.encode(samples.patches), samples.compute_centers(region.bounds)
    black_level, dynamic_range = profiles[0].black_level, profiles[0].dynamic_range
    smooth_planes = set()
    for index in (1, 2):
        sparse_chroma = color_space.extract_plane(patches[:, ::4, ::4], index)
        profile = NoiseProfile.create_noise_free(black_level, dynamic_range)
        if sparse_chroma.std((1, 2)).max() > 1e-3 * dynamic_range:
            chroma = color_space.extract_plane(patches, index)
            if not _is_bilevel(chroma):
                features = extract_patch_features(chroma, estimate.luminance, centers)
                profile = estimate_profile(features, estimator)
                sigmas = profile.compute_sigma_at(estimate.luminance.mean((1, 2)), centers)
                if (
                    profile.exceeds_threshold
                    and not region.screen
                    and is_smooth(chroma, sigmas, profile)
                ):
                    smooth_planes.add(index)
        if region.screen:
            profile = _limit_screen_sigma(
                profile, region.screen, color_space.extract_plane(samples.windows, index)
            )
        profiles.append(profile)
    return replace(region, profiles=profiles, smooth_planes=frozenset(smooth_planes))


def _is_bilevel(patches: FloatArray) -> bool:
    """Whether `patches` hold at most two values, as a flat field or a thresholded page does."""
    if len(np.unique(patches[:8, 0])) > 2:
        return False
    return bool(((patches == patches.min()) | (patches == patches.max())).all())


def _find_screen(samples: Samples) -> tuple[Screen | None, FloatArray]:
    """Return the screen of the area, if any, and the luminance windows."""
    windows = ColorSpace.create_neutral(samples.windows.shape[-1]).extract_plane(samples.windows, 0)
    screen = find_screen(windows[:, :WINDOW_SIZE, :WINDOW_SIZE])
    if screen is None and len(windows) and windows.shape[-1] > WINDOW_SIZE:
        screen = find_screen(np.stack([average_blocks(window, 2) for window in windows]), scale=2)
    return screen, windows


def _limit_screen_sigma(profile: NoiseProfile, screen: Screen, windows: FloatArray) -> NoiseProfile:
    """Replace the estimator's sigma, which counts ragged dots as noise, by a bounded one."""
    sigma = min(profile.sigma, _SCREEN_SIGMA_FACTOR * measure_max_sigma(windows, screen.pitch))
    return profile.with_uniform_sigma(sigma)
