import numpy as np
import pytest
from helpers import add_noise, load_test_image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from restorer.imaging.metrics import MetricAccumulator


@pytest.mark.parametrize("row_count", [1, 5, 64, 200])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_metrics_match_scikit_image_for_any_band_height(row_count, channel_count):
    reference = np.dstack([load_test_image()[100:220, 200:300]] * channel_count).astype(float)
    result, accumulator = add_noise(reference), MetricAccumulator()
    for top in range(0, len(reference), row_count):
        accumulator.add(result[top : top + row_count], reference[top : top + row_count])
    assert accumulator.psnr == pytest.approx(
        peak_signal_noise_ratio(reference, result, data_range=1)
    )
    assert accumulator.ssim == pytest.approx(
        structural_similarity(reference, result, data_range=1, channel_axis=2)
    )
