"""Registered patches of a noisy scan and its clean reference, sampled from disk."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from restorer.array_types import FloatArray
from restorer.errors import ScanError
from restorer.formats.base import Page, rechunk_bands
from restorer.formats.grayscale import to_grayscale, to_grayscale_page
from restorer.formats.io import open_scan
from restorer.imaging import registration
from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.transfer_curve import TransferCurve
from restorer.pipeline.pipeline import Pipeline

_THUMBNAIL_SIZE = 768
_PATCH_SIZE = 192
_MIN_PATCH_SIZE = 32
_MARGIN = 24  # around a clean patch, for the thumbnail's error and for resampling


@dataclass(frozen=True)
class PairedPatch:
    """Two registered float32 gray planes of one shape, from 0 to 1."""

    noisy: FloatArray
    clean: FloatArray
    profile: NoiseProfile  # of the patch's region, on `transfer_curve`, cropped to the patch
    transfer_curve: TransferCurve | None = None

    def encode(self) -> "PairedPatch":
        """The patch on its transfer curve, as the pipeline passes it to the denoiser."""
        if curve := self.transfer_curve:
            return PairedPatch(curve.encode(self.noisy), curve.encode(self.clean), self.profile)
        return self


def _create_thumbnail(page: Page, factor: int) -> FloatArray:
    """Return `page` in grayscale, reduced by `factor`. Rows are averaged before any conversion."""
    rows = []
    for band in rechunk_bands(page.iter_bands(), 4 * factor):
        height, width = len(band) // factor, page.width // factor
        if height:
            groups = band[: height * factor].reshape(height, factor, *band.shape[1:])
            means = to_grayscale(page, groups.mean(1, dtype=np.float32))[:, : width * factor]
            rows.append(cv2.resize(means, (width, height), interpolation=cv2.INTER_AREA))
    return np.concatenate(rows)


def _compute_overlap(noisy: Page, clean: Page, transform: FloatArray) -> list[tuple[int, int]]:
    """The rows and the columns of `noisy` that `clean` covers."""
    corners = np.array(list(product((0, clean.width), (0, clean.height))), float)
    mapped_corners = np.sort(
        registration.transform_points(corners, cv2.invertAffineTransform(transform)), axis=0
    )
    margin = 0 if (transform == np.rint(transform)).all() else 4
    return [
        (
            max(int(np.ceil(mapped_corners[1, axis])) + margin, 0),
            min(int(mapped_corners[2, axis]) - margin, side),
        )
        for axis, side in ((1, noisy.height), (0, noisy.width))
    ]


def _compute_patch_grid(
    overlap: list[tuple[int, int]], max_count: int
) -> list[tuple[list[int], int]]:
    """For each axis, the patches' origins and their length. Patches never overlap."""
    sides = [stop - start for start, stop in overlap]
    counts = [max(side // _PATCH_SIZE, 1) for side in sides]
    if counts == [1, 1]:  # so that even a single image has a patch for validation
        counts[np.argmax(sides)] = 2
    lengths = [side // count // 8 * 8 for side, count in zip(sides, counts, strict=True)]
    if min(lengths) < _MIN_PATCH_SIZE:
        raise ScanError(
            f"the pair overlaps by {sides[1]} x {sides[0]} pixels, and the minimum is "
            f"{2 * _MIN_PATCH_SIZE} x {_MIN_PATCH_SIZE}"
        )
    while counts[0] * counts[1] > max(max_count, 2):
        counts[np.argmax(counts)] -= 1
    return [
        ([start + (2 * n + 1) * side // (2 * count) - length // 2 for n in range(count)], length)
        for (start, _), side, count, length in zip(overlap, sides, counts, lengths, strict=True)
    ]


def _extract_patches(
    noisy: Page, clean: Page, transform: FloatArray, max_count: int
) -> list[tuple[FloatArray, FloatArray, FloatArray, FloatArray]]:
    """Each noisy patch and its (x, y) origin, and a padded clean patch and its origin."""
    (tops, height), (lefts, width) = _compute_patch_grid(
        _compute_overlap(noisy, clean, transform), max_count
    )
    crops = []
    for top in tops:
        boxes = [
            registration.transform_points(
                np.array(list(product((left, left + width), (top, top + height)))), transform
            )
            for left in lefts
        ]
        starts = [np.maximum(box.min(0) - _MARGIN, 0).astype(int) for box in boxes]
        stops = [(box.max(0) + _MARGIN).astype(int) for box in boxes]
        first_row = min(start[1] for start in starts)
        noisy_rows = noisy.read(top, top + height)[..., 0]
        clean_rows = clean.read(first_row, min(max(stop[1] for stop in stops), clean.height))[
            ..., 0
        ]
        for left, start, stop in zip(lefts, starts, stops, strict=True):
            padded_clean = clean_rows[
                start[1] - first_row : stop[1] - first_row, start[0] : stop[0]
            ].copy()
            crops.append(
                (
                    noisy_rows[:, left : left + width].copy(),
                    np.array([left, top]),
                    padded_clean,
                    start,
                )
            )
    return crops


def _compute_local_transform(
    transform: FloatArray, origin: FloatArray, clean_origin: FloatArray
) -> FloatArray:
    return np.c_[transform[:, :2], registration.transform_points(origin, transform) - clean_origin]


def _refine_transform(
    transform: FloatArray, crops: list[tuple[FloatArray, FloatArray, FloatArray, FloatArray]]
) -> FloatArray:
    """The thumbnails' transform, refitted to where the patches match at full size."""
    matches = []
    for noisy_patch, origin, padded_clean, start in crops:
        registered = registration.warp_image(
            padded_clean, _compute_local_transform(transform, origin, start), noisy_patch.shape
        )
        shift = registration.refine_transform_ecc(
            noisy_patch, registered, registration.IDENTITY, cv2.MOTION_TRANSLATION
        )
        if shift is not None and np.abs(shift[:, 2]).max() < _MARGIN / 2:
            center = origin + np.array(noisy_patch.shape[::-1]) / 2
            matches.append((center, registration.transform_points(center + shift[:, 2], transform)))
    if len(matches) < 4:
        return transform
    source_points, target_points = np.array(matches, np.float32).swapaxes(0, 1).copy()
    fitted = cv2.estimateAffinePartial2D(source_points, target_points, ransacReprojThreshold=0.5)[0]
    return transform if fitted is None else fitted


def extract_paired_patches(
    noisy_path: Path, clean_path: Path, pipeline: Pipeline, max_count: int
) -> list[PairedPatch]:
    """Up to `max_count` patches of the pair, registered and matched in tone."""
    with open_scan(noisy_path) as noisy_scan, open_scan(clean_path) as clean_scan:
        stored_pages = noisy_scan.main_page, clean_scan.main_page
        noisy, clean = map(to_grayscale_page, stored_pages)
        min_side = min(*noisy.shape[:2], *clean.shape[:2])
        if min_side < _MIN_PATCH_SIZE:
            raise ScanError(
                f"the shortest side is {min_side} pixels, and the minimum is {_MIN_PATCH_SIZE}"
            )
        factor = max(min(max(noisy.shape) // _THUMBNAIL_SIZE, min_side // _MIN_PATCH_SIZE), 1)
        coarse_transform = registration.find_transform(
            *(_create_thumbnail(page, factor) for page in stored_pages)
        )
        if coarse_transform is None:
            raise ScanError("registration failed: the pair is not the same image at the same scale")
        transform = registration.snap_to_integer_shift(
            registration.scale_transform(coarse_transform, factor), noisy.height, noisy.width
        )
        crops = _extract_patches(noisy, clean, transform, max_count)
        estimate = pipeline.estimate_noise(noisy)
    if factor > 1:
        transform = registration.snap_to_integer_shift(
            _refine_transform(transform, crops), noisy.height, noisy.width
        )
    patches = []
    for noisy_patch, origin, padded_clean, start in crops:
        registered = registration.warp_image(
            padded_clean, _compute_local_transform(transform, origin, start), noisy_patch.shape
        )
        corners = np.array([origin, origin + noisy_patch.shape[::-1]])
        region = estimate.get_region_at(*corners.mean(0))
        top, left, bottom, right = region.bounds
        x, y = ((corners - (left, top)) / (right - left, bottom - top)).T
        profile = region.profiles[0].crop_to_window((*y, *x))
        patches.append(PairedPatch(noisy_patch, registered, profile, region.transfer_curve))
    step = sum(patch.noisy.size for patch in patches) // 50_000 + 1
    samples = np.concatenate(
        [[x.noisy.ravel()[::step], x.clean.ravel()[::step]] for x in patches], 1
    )
    curve = registration.fit_tone_curve(*samples)
    return [replace(patch, clean=curve(patch.clean)) for patch in patches]
