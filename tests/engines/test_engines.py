"""Every engine against the torch networks in fp32."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, requires_posix

from restorer.engines.base import DynamicBatcher
from restorer.engines.cpu import CpuEngine
from restorer.engines.cuda import CudaEngine
from restorer.engines.example_inputs import create_example_inputs
from restorer.models.factory import load_network
from restorer.models.serialization import load_model


@pytest.mark.parametrize("name", ["standard", "fast", "repair"])
@pytest.mark.parametrize(
    ("create_engine", "max_rms_error", "max_bias"),
    [
        (lambda: CpuEngine(1, exact=True), 1e-4, 1e-5),
        (lambda: CpuEngine(1), 0.06, 0.02),
        (lambda: CudaEngine("cpu"), 0.01, 0.002),
    ],
    ids=["openvino-fp32", "openvino-int8", "cuda-code-on-cpu"],
)
def test_engine_matches_torch_network(create_engine, max_rms_error, max_bias, name):
    model, engine = load_model(name), create_engine()
    shape = (model.card.input_channel_count, 48, 64)
    tiles, conditions = create_example_inputs(model.card, (2, *shape))
    conditions += np.random.default_rng(0).uniform(-0.3, 0.3, conditions.shape)
    with torch.no_grad():
        expected = load_network(model)(torch.from_numpy(tiles), torch.from_numpy(conditions))
    run_batch = engine.create_runners(model, shape)[0]
    (output,) = run_batch(engine.device.upload(tiles), engine.device.upload(conditions))
    errors = (engine.device.download(output) - expected.numpy()) / max(
        expected.abs().mean().item(), 1
    )
    assert np.sqrt(np.square(errors).mean()) < max_rms_error
    assert abs(errors.mean()) < max_bias


def test_batcher_returns_arrays_where_its_inputs_are():
    model, engine = load_model("fast"), CudaEngine("cpu")
    batcher = DynamicBatcher(engine.create_runners(model, (1, 16, 16)), 1, engine.device)
    tile, condition = (batch[0] for batch in create_example_inputs(model.card, (1, 1, 16, 16)))
    (array,), (tensor,) = batcher(tile, condition), batcher(torch.from_numpy(tile), condition)
    assert isinstance(array, np.ndarray) and isinstance(tensor, torch.Tensor)
    np.testing.assert_array_equal(array, tensor.numpy())


@pytest.mark.parametrize("patch_count", [1, 200])
def test_noise_estimator_graph_matches_torch_network(patch_count):
    model, rng = load_model("standard"), np.random.default_rng(0)
    options = model.card.noise_estimator_options
    inputs = [
        rng.random((patch_count, options[key]), np.float32)
        for key in ("features", "tone_knots", "place_knots")
    ]
    with torch.no_grad():
        network = load_network(model, "noise_estimator")
        expected_outputs = network(*(torch.from_numpy(each)[None] for each in inputs))
    outputs = CpuEngine(1).create_noise_estimator(model)(*inputs)
    for output, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected[0], atol=1e-4)


@requires_posix
def test_first_run_opens_no_socket_and_does_not_import_torch(tmp_path):
    program = """
import sys
events = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, details: event in events and print(event))
from restorer import Restorer
Restorer(engine="cpu", repair=True).clean_file(*sys.argv[1:])
print("torch" in sys.modules)
"""
    paths = [ROOT / "examples/scans/dusty.png", tmp_path / "result.png"]
    command = [sys.executable, "-c", program, *paths]
    output = subprocess.check_output(command, env={"HOME": str(tmp_path)}, cwd=ROOT, text=True)
    assert output == "False\n"
    assert [path.name for path in tmp_path.iterdir()] == ["result.png"]


@requires_posix
def test_model_conversion_opens_no_socket(tmp_path):
    program = """
import sys
events = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, details: event in events and print(event))
from restorer.engines.openvino_export import export_to_openvino
from restorer.models.serialization import load_model
print(all(export_to_openvino(load_model("fast"))))
"""
    # OpenVINO also disables its telemetry if CI is set, so the environment is replaced.
    command = [sys.executable, "-c", program]
    output = subprocess.check_output(command, env={"HOME": str(tmp_path)}, cwd=ROOT, text=True)
    assert output == "True\n"
    assert not list(tmp_path.iterdir())


def test_concurrent_first_calls_all_return():
    program = """
import threading, numpy
from concurrent.futures import ThreadPoolExecutor
from restorer.engines.cpu import CpuEngine
from restorer.models.serialization import load_model
estimator, barrier = CpuEngine(4).create_noise_estimator(load_model("fast")), threading.Barrier(4)
def estimate_noise(index):
    barrier.wait()
    outputs = estimator(*(numpy.ones((5, size), "f4") for size in (100, 12, 9)))
    return all(numpy.isfinite(output).all() for output in outputs)
print(sum(ThreadPoolExecutor(4).map(estimate_noise, range(4))))
"""
    for _ in range(3):
        assert int(subprocess.check_output([sys.executable, "-c", program], timeout=60)) == 4
