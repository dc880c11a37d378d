"""PSNR and SSIM of models on pairs of noisy and clean images."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np

from restorer.api import Restorer
from restorer.array_types import ImageArray
from restorer.discovery import ImagePair
from restorer.errors import ScanError
from restorer.formats.base import Page, enumerate_bands
from restorer.formats.grayscale import normalize_pixels, to_grayscale
from restorer.formats.io import open_scan
from restorer.imaging.metrics import MetricAccumulator
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.results import PageResult
from restorer.training.data.paired_patches import extract_paired_patches

_BASELINE_NAME = "input"  # the model name under which the unprocessed noisy image is scored
_ALIGNED_PATCH_COUNT = 64


class Score(msgspec.Struct):
    image_name: str = msgspec.field(name="picture")
    model_name: str = msgspec.field(name="model")
    psnr: float
    ssim: float | None  # None if the image is smaller than SSIM's window


def _restore_bands(
    restorer: Restorer | None, page: Page, noise_estimate: NoiseEstimate | None = None
) -> Iterable[ImageArray]:
    """The restored row bands of `page`, or its own if `restorer` is None."""
    if restorer is None or page.is_passthrough:
        return page.iter_bands()
    page_result = PageResult(height=page.height, width=page.width)
    bands = restorer.pipeline.restore_page(page, page_result, noise_estimate=noise_estimate)
    return bands or page.iter_bands()


def score_pair(pair: ImagePair, restorers: Mapping[str, Restorer]) -> list[Score]:
    """Score the pixels that `restorer clean` would write against the whole clean image."""
    scores = []
    with open_scan(pair.noisy) as noisy_scan, open_scan(pair.clean) as clean_scan:
        noisy, clean = noisy_scan.main_page, clean_scan.main_page
        if noisy.shape[:2] != clean.shape[:2]:
            raise ScanError(
                f"the noisy image is {noisy.width} x {noisy.height} and the clean image is "
                f"{clean.width} x {clean.height}: pass --align to compare their overlap"
            )
        is_color = noisy.color_channel_count == clean.color_channel_count == 3
        normalize = normalize_pixels if is_color else to_grayscale
        for model_name, restorer in {_BASELINE_NAME: None, **restorers}.items():
            metrics = MetricAccumulator()
            for top, band in enumerate_bands(_restore_bands(restorer, noisy)):
                reference = clean.read(top, top + len(band))
                metrics.add(normalize(noisy, band), normalize(clean, reference))
            scores.append(Score(pair.name, model_name, metrics.psnr, metrics.ssim))
    return scores


def score_aligned_pair(pair: ImagePair, restorers: Mapping[str, Restorer]) -> list[Score]:
    """Score in grayscale, on patches where the clean image is registered and tone-matched."""
    scores, extract_patches = [], lru_cache(1)(extract_paired_patches)
    for model_name, restorer in {_BASELINE_NAME: None, **restorers}.items():
        pipeline = (restorer or next(iter(restorers.values()))).pipeline
        metrics = MetricAccumulator()
        for patch in extract_patches(pair.noisy, pair.clean, pipeline, _ALIGNED_PATCH_COUNT):
            page = Page.from_array(patch.noisy[..., None], None)
            noise_estimate = NoiseEstimate.from_profile(page, patch.profile)
            region = replace(noise_estimate.whole_page, transfer_curve=patch.transfer_curve)
            noise_estimate = replace(noise_estimate, whole_page=region)
            restored = page.assemble_bands(_restore_bands(restorer, page, noise_estimate))
            metrics.add(restored[..., 0], patch.clean, False)
        scores.append(Score(pair.name, model_name, metrics.psnr, metrics.ssim))
    return scores


def compute_means(scores: list[Score]) -> list[Score]:
    """One score for each model, under the image name "mean"."""
    means = []
    for model_name in dict.fromkeys(score.model_name for score in scores):
        model_scores = [score for score in scores if score.model_name == model_name]
        ssims = [score.ssim for score in model_scores if score.ssim is not None]
        psnr = float(np.mean([score.psnr for score in model_scores]))
        means.append(Score("mean", model_name, psnr, float(np.mean(ssims)) if ssims else None))
    return means
