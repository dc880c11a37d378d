import csv
import gzip
import struct

import numpy as np
import pytest
import torch
from helpers import ROOT, load_test_image, quantize_image, run_cli
from PIL import Image

from restorer import Restorer
from restorer.errors import ScanError, UsageError
from restorer.models.factory import build_network
from restorer.models.serialization import load_model
from restorer.training.data.sources import BUILTIN_PHOTOS, DataPaths
from restorer.training.recipe import read_recipe
from restorer.training.train import train_model

THUMBNAILS = (
    quantize_image(load_test_image()[:448, :448], np.uint8)
    .reshape(16, 28, 16, 28)
    .swapaxes(1, 2)
    .reshape(-1, 28, 28)
)


@pytest.fixture(scope="module")
def idx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "images.gz"
    path.write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, *THUMBNAILS.shape) + THUMBNAILS.tobytes())
    )
    return path


def run_training(
    name, clean, output_path, steps, on_progress=lambda state: None, resume=False, **overrides
):
    recipe = read_recipe(name).with_duration(None, None, steps).with_overrides(**overrides)
    recipe = recipe.with_assignments(["scenes.max_synthetic_count=6", "defects.max_mask_count=32"])
    return train_model(recipe, DataPaths(clean), output_path, resume, False, on_progress)


@pytest.mark.parametrize(
    ("name", "count"), [("transposed", 47_425), ("pooled", 28_353), ("shallow", 402_448)]
)
def test_autoencoder_has_published_parameter_count(name, count):
    network = build_network(name, {"size": (28, 28)} if name == "shallow" else {})
    assert sum(weight.numel() for weight in network.parameters()) == count


@pytest.mark.parametrize(
    "name", ["transposed", "pooled", "stacked", "latent", "shallow", "dense", "unet"]
)
def test_autoencoder_trains_and_cleans(name, idx_path, tmp_path):
    result = run_training(name, idx_path, tmp_path / "model", 24, batch=16)
    assert result.state.best_loss < result.state.loss_history[0][2]
    restorer = Restorer(tmp_path / "model", exact=True)
    assert restorer.clean_array(THUMBNAILS[70]).shape == (28, 28)
    large_image = load_test_image()[:150, :131]
    if name in ("latent", "shallow", "dense"):
        with pytest.raises(ScanError, match="requires 28 x 28"):
            restorer.clean_array(large_image)
    else:
        tiled = Restorer(tmp_path / "model", exact=True, tile=24).clean_array(large_image)
        assert np.abs(tiled - restorer.clean_array(large_image)).max() < 1 / 255


@pytest.mark.parametrize("name", ["fast", "repair", "profiler"])
def test_builtin_recipe_lowers_validation_loss(name, tmp_path):
    result = run_training(name, BUILTIN_PHOTOS, tmp_path / "model", 40, batch=8, crop=48, warmup=0)
    assert result.state.best_loss < result.state.loss_history[0][2]
    assert load_model(tmp_path / "model").card.role == read_recipe(name).role


def test_start_from_initializes_repairer_weights(tmp_path):
    options = {"batch": 4, "crop": 48, "start_from": "repair", "adam_rate": 1e-9, "muon_rate": 0}
    run_training("repair", BUILTIN_PHOTOS, tmp_path / "model", 1, **options)
    actual, expected = load_model(tmp_path / "model").tensors, load_model("repair").tensors
    assert all(np.allclose(actual[name], expected[name], atol=1e-6) for name in expected)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", ["unet", "dense"])
def test_cuda_graph_matches_eager_training(name, idx_path, tmp_path, monkeypatch):
    captured = run_training(name, idx_path, tmp_path / "recorded", 40, batch=16).state
    monkeypatch.setattr("restorer.training.trainer.CudaGraphStep", lambda update: update)
    eager = run_training(name, idx_path, tmp_path / "plain", 40, batch=16).state
    gain = eager.loss_history[0][2] - eager.best_loss
    assert gain > 0 and abs(captured.best_loss - eager.best_loss) < 0.05 * gain


def test_resumed_run_matches_uninterrupted_run(idx_path, tmp_path):
    def simulate_crash(state):
        if state.step == 15:
            raise RuntimeError("power cut")

    torch.set_num_threads(1)
    run_training("unet", idx_path, tmp_path / "uninterrupted", 24, batch=4)
    with pytest.raises(RuntimeError, match="power cut"):
        run_training("unet", idx_path, tmp_path / "resumed", 24, simulate_crash, batch=4)
    with pytest.raises(UsageError, match="--resume"):
        run_training("unet", idx_path, tmp_path / "resumed", 24, batch=4)
    run_training("unet", idx_path, tmp_path / "resumed", 24, resume=True, batch=4)
    expected, actual = (
        load_model(tmp_path / name).tensors for name in ("uninterrupted", "resumed")
    )
    assert all(np.array_equal(expected[name], actual[name]) for name in expected)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "uninterrupted"]


def test_training_restores_denormal_arithmetic(idx_path, tmp_path):
    results = []

    def halve_smallest_normal(state=None):
        results.append(np.finfo(float).smallest_normal / 2)

    run_training("unet", idx_path, tmp_path / "model", 1, halve_smallest_normal, batch=4)
    halve_smallest_normal()
    assert [result > 0 for result in results] == [False, True]
    assert not torch.backends.cudnn.benchmark


def test_recipe_accepts_bom_and_crlf_and_names_unknown_keys(tmp_path):
    text = (ROOT / "weights/fast.toml").read_text()
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / "mine.toml") == read_recipe("fast")
    (tmp_path / "mine.toml").write_text(text + "stesp = 3")
    with pytest.raises(UsageError, match="stesp"):
        read_recipe(tmp_path / "mine.toml")


def test_set_overrides_recipe_keys_and_tables():
    recipe = read_recipe("fast").with_assignments(["batch=3", "grain.jpeg_probability=0.5"])
    assert (recipe.batch_size, recipe.grain.jpeg_probability) == (3, 0.5)
    for assignment in ("batch", "batch=0", "role.x=1", "grain.unknown=1"):
        with pytest.raises(UsageError, match="--set"):
            recipe.with_assignments([assignment])


def test_train_and_embed_commands_write_codes_and_plots(tmp_path):
    for index, image in enumerate(THUMBNAILS[:40]):
        (directory := tmp_path / "in" / ["=SUM(1)", "$b$"][index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(directory / f"{index}.png")
    run_cli(
        "train",
        "--arch",
        "latent",
        "--latent",
        3,
        "--clean",
        "in",
        "--out",
        "m.safetensors",
        "--epochs",
        2,
        "--plots",
        cwd=tmp_path,
    )
    run_cli("embed", "in", "--model", "m.safetensors", "--out", "map.csv", "--plot", cwd=tmp_path)
    header, *rows = csv.reader((tmp_path / "map.csv").read_text().splitlines())
    assert header == ["path", "code_1", "code_2", "code_3"] and len(rows) == 40
    assert (
        rows[-1][0].startswith("'=SUM") and np.array([row[1:] for row in rows], float).std(0).all()
    )
    assert sorted(path.name for path in tmp_path.glob("*.png")) == [
        "m-loss.png",
        "m-sheet.png",
        "map.png",
    ]
