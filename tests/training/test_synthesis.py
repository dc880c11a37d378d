"""The synthesized examples have the properties that their labels claim."""

from itertools import islice

import cv2
import numpy as np
import pytest
import torch
from helpers import load_test_image

from restorer.imaging.hole_filling import fill_by_normalized_convolution
from restorer.imaging.inpainting import build_inpainting_input
from restorer.imaging.noise_profile import NoiseProfile
from restorer.training.data.hard_negatives import mine_hard_negatives
from restorer.training.data.image_pool import ImagePool
from restorer.training.data.loader import ShuffleBuffer, iterate_batches
from restorer.training.data.sampling import Sampler
from restorer.training.degradations.defect_masks import get_mask_generators
from restorer.training.degradations.defects import DefectModel
from restorer.training.degradations.noise import NoiseModel
from restorer.training.degradations.scans import compute_spectrum_descriptor, simulate_scans
from restorer.training.degradations.storage import apply_jpeg
from restorer.training.recipe import DefectOptions, NoiseOptions
from restorer.training.tasks.inpainter import build_inputs

CPU = torch.device("cpu")


def test_crops_are_windows_of_their_image_and_reflect_a_small_one():
    images = [np.arange(400, dtype=np.float32).reshape(20, 20), np.full((1, 3), -1, np.float32)]
    indices = torch.tensor([0, 1] * 8)
    crops = ImagePool(images, CPU).sample_crops(Sampler.from_seed(16, CPU, 0), 8, indices)
    assert (crops[::2].diff(dim=2) == 1).all() and (crops[::2].diff(dim=1) == 20).all()
    assert len(crops[::2, 0, 0].unique()) > 4 and (crops[1::2] == -1).all()


def test_true_profile_predicts_the_rms_of_the_stored_noise():
    sampler, positions = Sampler.from_seed(24, CPU, 0), (np.arange(128) + 0.5) / 128
    scenes = torch.linspace(0.25, 0.75, 128).expand(24, 128, 128)
    sigma, is_noise_free = sampler.log_uniform(2, 12) / 255, torch.arange(24).view(-1, 1, 1) < 2
    scans = simulate_scans(scenes, sigma, is_noise_free, NoiseModel(NoiseOptions()), sampler)

    sigma_map = scans.profile.compute_sigma_grid(scans.clean, positions, positions)
    squared_error = ((scans.noisy - scans.clean) / sigma_map).square() * scans.valid_mask
    rms = (squared_error.sum((1, 2)) / scans.valid_mask.sum((1, 2))).sqrt()
    assert not rms[:2].any() and (rms[2:] - 1).abs().max() < 0.03


def test_spectrum_descriptor_finds_column_streaks():
    torch.manual_seed(0)
    noise = 0.8 * torch.randn(1, 256, 256) + 0.6 * torch.randn(1, 1, 256)
    descriptor = compute_spectrum_descriptor(noise, torch.tensor([0.3]))[0]
    column_streaks, row_streaks, _, jpeg_fraction = (descriptor[-4:].exp() - 0.04).tolist()
    assert (column_streaks, row_streaks, jpeg_fraction) == pytest.approx((0.6, 0, 0.3), abs=0.06)


@pytest.mark.parametrize("quality", [40, 85])
def test_tensor_jpeg_matches_libjpeg(quality):
    pixels = np.rint(load_test_image()[128:256, 128:256] * 255).astype(np.uint8)
    expected = cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)
    actual = apply_jpeg(torch.tensor(pixels[None]) / 255, torch.full((1, 1, 1), float(quality)))
    jpeg_error = np.abs(expected - pixels.astype(float)).mean()
    assert np.abs(actual[0].numpy() * 255 - expected).mean() < 0.3 * jpeg_error


def test_defects_change_only_pixels_near_their_coverage():
    clean = load_test_image()[:256, :256]
    model = DefectModel.generate(get_mask_generators(), 16, 0, DefectOptions(), 1, CPU)
    outputs = model.add_defects(torch.tensor(clean[None]), Sampler.from_seed(1, CPU, 0))
    damaged, coverage = (output[0].numpy() for output in outputs)
    is_near = cv2.dilate((coverage > 0).view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    assert np.abs(damaged - clean).max() > 0.1 > 1e-3 > np.abs(damaged - clean)[~is_near].max()


def test_repairer_trains_on_the_input_that_the_pipeline_builds():
    plane, user_mask = load_test_image()[128:256, 128:256], np.zeros((128, 128), bool)
    user_mask[40:60, 50:58] = True
    profile = NoiseProfile(0.1, 0.8, 0.02, *[np.zeros(0)] * 3)
    scalars = (torch.full((1, 1, 1), value) for value in (0.1, 0.8, 0.02))
    planes, conditioning = build_inputs(
        torch.tensor(plane[None]), *scalars, torch.tensor(user_mask[None])
    )
    prefilled = fill_by_normalized_convolution((plane - 0.1) / 0.8, user_mask)
    np.testing.assert_allclose(planes[0], build_inpainting_input(prefilled, user_mask), atol=2e-3)
    np.testing.assert_allclose(conditioning[0], profile.get_conditioning_vector(), atol=1e-5)


def test_hard_negatives_contain_the_highest_logit():
    blank = np.zeros((256, 256), np.float32)
    marked = blank.copy()
    marked[250, 30] = 1
    crops = [
        mine_hard_negatives(
            lambda x, _: x - 0.5, ImagePool([image], CPU), 1, Sampler.from_seed(3, CPU, 0)
        )
        for image in (blank, marked)
    ]
    assert not crops[0] and [crop.max() for crop in crops[1]] == [1, 1, 1]


def test_shuffle_buffer_batch_depends_only_on_the_step():
    def create_buffer():
        return ShuffleBuffer(lambda sampler: [sampler.rand()], 12, 3, 0, CPU)

    buffer = create_buffer()
    batches = [buffer.get_batch(step, 4)[0] for step in range(6)]
    assert len(torch.cat(batches).unique()) == 24
    assert torch.equal(create_buffer().get_batch(4, 4)[0], batches[4])


def test_echoed_batches_keep_inputs_with_their_targets():
    def create_batch(index):
        indices.append(index)
        inputs = torch.arange(4.0) + 100 * index
        return [inputs, -inputs[:, None]]

    indices = []
    for inputs, targets in islice(iterate_batches(create_batch, 30, 3), 9):
        assert torch.equal(inputs, -targets[:, 0])
        assert set((inputs // 100).tolist()) <= set(indices)
    assert indices == [10, 11, 12]
