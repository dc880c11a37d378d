"""The choice between one stream for each core, and one stream on all cores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import add_noise, load_test_image

from restorer import Restorer
from restorer.engines.example_inputs import create_example_inputs


@pytest.mark.parametrize("exact", [False, True])
def test_small_image_gets_single_stream_with_identical_output(exact):
    restorer = Restorer("fast", engine="cpu", jobs=2, exact=exact, repair=True)
    runtime = restorer.pipeline.runtime
    for model in restorer.models:
        network, single_stream = (runtime.select_network(model, n) for n in (2_000_000, 100_000))
        assert network is runtime.load_network(model) is not single_stream
        shape = (1, model.card.input_channel_count, 136, 200)
        inputs = [batch[0] for batch in create_example_inputs(model.card, shape)]
        np.testing.assert_array_equal(single_stream(*inputs), network(*inputs))


def test_concurrent_first_calls_match_a_later_one():
    restorer, image = Restorer("fast", engine="cpu", jobs=2), add_noise(load_test_image())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(restorer.clean_array, [image] * 8))
    expected = restorer.clean_array(image)
    assert all(np.array_equal(result, expected) for result in results)
