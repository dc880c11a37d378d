"""The one normalization gives the same numbers on numpy planes and on batches of tensors."""

import numpy as np
import pytest
import torch
from helpers import add_noise, load_test_image

import restorer.engines.torch_ops  # noqa: F401
from restorer.imaging.noise_features import (
    compute_dynamic_range,
    compute_patch_centers,
    compute_patch_origins,
    extract_patch_features,
)
from restorer.imaging.noise_profile import NoiseProfile
from restorer.imaging.normalization import normalize_tile


def extract_patch_grid(plane, rows, columns):
    return np.stack([plane[y : y + 32, x : x + 32] for y in rows for x in columns])


@pytest.mark.parametrize("shape", [(8, 8), (96, 160)])
def test_torch_normalization_matches_opencv(shape):
    rng, window = np.random.default_rng(0), (0.1, 0.5, 0.4, 1.0)
    plane = add_noise(load_test_image()[100:, 200:][: shape[0], : shape[1]]) * 65535
    arrays = [rng.normal(7, 0.1, 12), rng.normal(0, 0.2, (3, 3)), rng.normal(-1.5, 0.3, 12)]
    scalars = [900.0, 60000.0, 1100.0]
    profile = NoiseProfile(*scalars, *arrays)
    batched_profile = NoiseProfile(
        *(torch.full((1, 1, 1), value) for value in scalars),
        *(torch.tensor(array[None], dtype=torch.float32) for array in arrays),
    )

    expected = normalize_tile(plane, profile, window)
    actual = normalize_tile(torch.from_numpy(plane[None]), batched_profile, window)

    np.testing.assert_allclose(actual[0][0], expected[0], rtol=3e-3, atol=1e-4)
    np.testing.assert_allclose(actual[1][0], expected[1], rtol=3e-3)  # one step of the table
    np.testing.assert_allclose(
        batched_profile.get_conditioning_vector()[0], profile.get_conditioning_vector(), atol=1e-5
    )


def test_batched_features_match_those_of_each_scan():
    origins = compute_patch_origins(128, 128)
    centers = compute_patch_centers(*origins, 128, 128)
    scans = [
        extract_patch_grid(add_noise(load_test_image(name)[:128, :128]), *origins)
        for name in ("camera", "brick")
    ]
    batch = torch.from_numpy(np.stack(scans))

    actual = extract_patch_features(batch, batch, torch.from_numpy(centers))

    for index, patches in enumerate(scans):
        expected = extract_patch_features(patches, patches, centers)
        np.testing.assert_allclose(actual.features[index], expected.features, atol=2e-3)
        np.testing.assert_allclose(
            actual.intensity_weights[index], expected.intensity_weights, atol=1e-4
        )
        assert actual.dynamic_range[index].item() == pytest.approx(expected.dynamic_range)


def test_dynamic_range_of_a_nearly_blank_page_is_a_quarter_of_its_contrast():
    patches = np.full((600, 32, 32), 255, np.float32)
    patches[7, :2, :2] = 55
    assert compute_dynamic_range(patches) == pytest.approx((205, 50))
