import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from restorer import Restorer
from restorer.errors import ModelError
from restorer.models.card import FORMAT_VERSION
from restorer.models.factory import build_network, export_tensors, load_network
from restorer.models.serialization import (
    WEIGHTS_DIRECTORY,
    list_builtin_models,
    load_model,
    save_model,
)
from restorer.training.recipe import read_recipe

FORMAT_1_PATH = Path(__file__).parent.parent / "compatibility/release-0.1.0/finetuned.safetensors"


class PicklePayload:
    """Creates `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def read_header(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["restorer"])


def encode_model(**card_overrides):
    card = read_header(FORMAT_1_PATH) | card_overrides
    tensors = safetensors.numpy.load_file(FORMAT_1_PATH)
    return safetensors.numpy.save(tensors, {"restorer": json.dumps(card)})


@pytest.mark.parametrize(
    ("create_content", "expected_message"),
    [
        (lambda marker_path: pickle.dumps(PicklePayload(marker_path)), "not a restorer model"),
        (lambda _: safetensors.numpy.save({"w": np.ones(1)}), "not made by restorer"),
        (lambda _: encode_model()[:-9], "not a restorer model"),
        (lambda _: encode_model(format_version=FORMAT_VERSION + 1, role="new"), "upgrade restorer"),
        (lambda _: encode_model(architecture="os.system"), "unknown architecture"),
        (lambda _: encode_model(alignment=0), "not a restorer model"),
        (
            lambda _: encode_model(
                options={"widths": [8], "down": [1], "up": [], "conditions": 13}
            ),
            "do not match",
        ),
        (lambda _: (WEIGHTS_DIRECTORY / "repair.safetensors").read_bytes(), "role repairer"),
    ],
)
def test_invalid_model_is_rejected_without_executing_code(
    create_content, expected_message, tmp_path
):
    (tmp_path / "model").write_bytes(create_content(tmp_path / "marker"))
    with pytest.raises(ModelError, match=expected_message):
        Restorer(tmp_path / "model")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("name", list_builtin_models())
def test_builtin_model_is_small_licensed_and_matches_its_recipe(name):
    card, recipe = load_model(name).card, read_recipe(name)
    assert (WEIGHTS_DIRECTORY / f"{name}.safetensors").stat().st_size < 15e6
    assert (card.options, card.halo, card.license) == (recipe.options, recipe.halo, "CC BY-SA 4.0")


def test_migration_keeps_digest_and_card_fields(tmp_path):
    model = load_model(FORMAT_1_PATH)
    assert model.digest == hashlib.sha256(FORMAT_1_PATH.read_bytes()).hexdigest()
    save_model(tmp_path / "model", model.card, model.tensors)
    expected = read_header(FORMAT_1_PATH) | {"format_version": FORMAT_VERSION}
    assert read_header(tmp_path / "model").items() >= expected.items()


def test_migrated_tensors_survive_a_round_trip(tmp_path):
    model, tensors = load_model(FORMAT_1_PATH), {}
    for component in ("network", "noise_estimator"):
        tensors |= export_tensors(load_network(model, component), component)
    save_model(tmp_path / "model", model.card, tensors)
    np.testing.assert_equal(load_model(tmp_path / "model").tensors, model.tensors)
    stored = safetensors.numpy.load_file(FORMAT_1_PATH)
    assert len(tensors) == len(stored)
    assert (tensors["network.film_scales.1.bias"] == stored["network.gains.1.bias"]).all()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"widths": [8], "up": [], "conditions": 1}, "missing .* 'down'"),
        ({"widths": [8], "depth": 3}, "unknown key depth"),
    ],
)
def test_invalid_option_is_named_by_its_recipe_key(options, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        build_network("unet", options)
