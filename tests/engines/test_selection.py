"""Engine selection, on a machine that appears to have a GPU: torch's CPU device stands in."""

import numpy as np
import pytest
import torch
from helpers import add_noise, compute_psnr, load_test_image, run_cli

from restorer import Restorer
from restorer.engines import cuda, selection
from restorer.errors import EngineError


@pytest.fixture
def requested_devices(monkeypatch):
    """Report two GPUs and no TensorRT. The list receives the name of each requested device."""
    names, create_device = [], cuda.TorchDevice
    monkeypatch.setattr(selection, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        cuda, "TorchDevice", lambda name: names.append(name) or create_device("cpu")
    )
    return names


def test_auto_falls_back_to_cuda_without_tensorrt(requested_devices):
    restorer = Restorer("fast", device=3, tile=8)
    assert restorer.engine.startswith("cuda") and requested_devices == ["cuda:1"]
    (warning,) = restorer.pipeline.fallback_warnings
    assert "the tensorrt extra is not installed" in warning


@pytest.mark.parametrize("gain", [0.0, np.nan])
@pytest.mark.usefixtures("requested_devices")
def test_auto_falls_back_to_cpu_if_fp16_output_is_wrong(gain, monkeypatch):
    forward_functions = [lambda tiles, condition: tiles * gain]
    monkeypatch.setattr(cuda.CudaEngine, "create_forward_functions", lambda *_: forward_functions)
    restorer, image = Restorer("fast"), load_test_image()[:128, :256]
    assert restorer.engine.startswith("cpu")
    assert "differs from fp32" in restorer.pipeline.fallback_warnings[1]
    noisy = add_noise(image)
    assert compute_psnr(restorer.clean_array(noisy), image) > compute_psnr(noisy, image) + 4
    with pytest.raises(EngineError, match="differs from fp32"):
        Restorer("fast", engine="cuda")


@pytest.mark.skipif(selection.has_nvidia_driver(), reason="this machine has a GPU")
def test_unavailable_engine_is_an_error_with_the_remedy(scans, output_directory):
    assert (
        "--engine cpu"
        in run_cli("clean", scans, output_directory, "--engine", "tensorrt", status=3).stderr
    )
    assert "--engine auto takes cpu" in run_cli("doctor").stdout
