"""Whole results of the GPU engines against those of the CPU engine in fp32.

The CUDA engine's code always runs on torch's CPU device. `pytest -m gpu` runs it on a GPU.
"""

import numpy as np
import pytest
from helpers import add_noise, generate_noise, load_test_image, quantize_image

from restorer import Restorer
from restorer.engines import selection
from restorer.engines.cuda import CudaEngine, TorchDevice
from restorer.formats.base import Page
from restorer.results import PageResult

ENGINES = [
    "torch-cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param("tensorrt", marks=pytest.mark.gpu),
]
TILE_SIZE = 192


class BoundedEngine(CudaEngine):
    """Like a TensorRT plan, it rejects tiles that exceed the full tile's shape."""

    def create_forward_functions(self, model, shape):
        # fp16 convolutions are slow on a CPU, and test_engines.py covers their precision.
        network = super().create_forward_functions(model, shape)[0].float()

        def forward(tiles, condition):
            assert np.less_equal(tiles.shape[1:], shape).all()
            return network(tiles.float(), condition.float()).half()

        return [forward] * self.stream_count


@pytest.fixture(scope="module", params=ENGINES)
def device_restorer(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if (engine := request.param) == "torch-cpu":
            engine = "cuda"
            monkeypatch.setattr(selection, "_create_engine", lambda *_: BoundedEngine("cpu"))
        elif reason := selection.get_unavailable_reason(engine):
            pytest.skip(reason)
        return Restorer("fast", engine=engine, tile=TILE_SIZE)


@pytest.fixture(scope="module")
def cpu_restorer():
    return Restorer("fast", engine="cpu", exact=True, tile=TILE_SIZE)


def create_gray_image():
    return add_noise(load_test_image()[100:330, 100:401])


def create_color_image():
    channels = [add_noise(load_test_image()[:150, 200:440], seed=seed) for seed in range(3)]
    return quantize_image(np.dstack([*channels, np.ones_like(channels[0])]))


def create_smooth_chroma_image():
    return quantize_image(
        np.dstack([add_noise(np.full((150, 250), 0.5), seed=i) for i in range(3)])
    )


def create_no_data_image():
    image = create_gray_image()
    image[50:70, 60:90], image[100, 100] = -9999, np.nan
    return image


def create_linear_image():
    intensity = 0.01 + 0.9 * load_test_image()[:384, :384] ** 2.2
    return quantize_image(intensity * (1 + generate_noise(intensity.shape)))


def create_sheet():
    sheet = add_noise(np.full((560, 1040), 0.93, np.float32), level=1)
    for left, level in ((50, 5), (560, 16)):
        sheet[60:500, left : left + 430] = add_noise(
            0.8 * load_test_image()[:440, :430], level=level
        )
    return quantize_image(sheet)


IMAGE_FACTORIES = {
    "uint8": lambda: quantize_image(create_gray_image(), np.uint8),
    "big-endian": lambda: quantize_image(create_gray_image()).astype(">u2"),
    "int32": lambda: (create_gray_image() * 1e9 - 2e8).astype(np.int32),
    "float16": lambda: create_gray_image().astype(np.float16),
    "rgba": create_color_image,
    "smooth-chroma": create_smooth_chroma_image,
    "no-data": create_no_data_image,
    "linear": create_linear_image,
    "sheet": create_sheet,
}


def assert_results_match(result, expected, source):
    """The difference must be under 2% of what the CPU engine removed, plus rounding."""
    assert (result.dtype, result.shape) == (source.dtype, source.shape)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(source))
    error_rms, removed_rms = (
        np.sqrt(np.nanmean(np.square(each.astype(float) - expected))) for each in (result, source)
    )
    assert removed_rms > 0
    assert error_rms < 0.02 * removed_rms


@pytest.mark.parametrize("name", IMAGE_FACTORIES)
def test_device_result_matches_cpu_result(name, device_restorer, cpu_restorer):
    image = IMAGE_FACTORIES[name]()
    noise = cpu_restorer.inspect(image)
    assert (bool(noise.regions), noise.transfer_exponent < 1) == (name == "sheet", name == "linear")
    assert_results_match(device_restorer.clean_array(image), cpu_restorer.clean_array(image), image)


def test_device_repair_matches_cpu_repair(device_restorer, cpu_restorer):
    image = create_gray_image()
    image[40:43, 200:203] = 0
    result, expected = (
        each.with_settings(repair=True).clean_array(image)
        for each in (device_restorer, cpu_restorer)
    )
    assert np.quantile(np.abs(result - expected), 0.999) < 1 / 255


def test_only_stored_pixels_cross_to_the_device_and_statistics_match(
    device_restorer, cpu_restorer, monkeypatch
):
    dtypes = set()

    def record_transfers(transfer):
        def record_transfer(device, array):
            transferred = transfer(device, array)
            if transferred is not array and array.nbytes > 4096:
                dtypes.add(str(array.dtype))
            return transferred

        return record_transfer

    for name in ("upload", "download"):
        monkeypatch.setattr(TorchDevice, name, record_transfers(getattr(TorchDevice, name)))
    page = Page.from_array(create_color_image(), 65535)
    result, expected = (PageResult(height=page.height, width=page.width) for _ in range(2))
    list(device_restorer.pipeline.restore_page(page, result))
    list(cpu_restorer.pipeline.restore_page(page, expected))
    assert dtypes == {"uint16", "torch.uint16"}
    assert (result.removed, result.risk) == pytest.approx((expected.removed, expected.risk), 0.01)
