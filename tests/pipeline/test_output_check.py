import numpy as np
import pytest
import torch

from restorer.errors import ScanError
from restorer.pipeline.output_check import check_residual


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("shape", [(64, 128), (150, 201), (70, 65)])
@pytest.mark.parametrize(
    ("fault", "message"), [(None, None), ("shift", "mean"), ("pattern", "RMS"), ("nan", "finite")]
)
def test_fault_in_the_last_rows_and_columns_is_found(fault, message, shape, convert):
    noise = np.random.default_rng(0).standard_normal(shape, np.float32) * 6
    source, residual, sigma = 30_000 + noise, -noise, np.full(shape, 6, np.float32)
    if fault == "shift":
        residual[-40:, -40:] += 40
    elif fault == "pattern":
        residual[-40:, -40:] += np.resize([60, -60], (40, 40))
    elif fault == "nan":
        residual[-1, -1] = np.nan
    arguments = [*map(convert, (residual, source, sigma)), 100, (0, 0)]
    if fault:
        with pytest.raises(ScanError, match=message):
            check_residual(*arguments)
    else:
        assert check_residual(*arguments) is None
