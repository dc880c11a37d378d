"""Model files (format 1) and recipes of release 0.1.0 keep their meaning."""

import numpy as np
import tifffile

from restorer import Restorer
from restorer.formats.base import Page
from restorer.imaging.defect_selection import Evidence
from restorer.imaging.filters import dilate
from restorer.pipeline.repair.network_detector import NetworkDetector
from restorer.pipeline.repair.proposals import TileInput
from restorer.training.recipe import read_recipe

# In 16-bit steps. Processors differ in the order of their float32 sums.
TOLERANCE = 8


def clean_photograph(release_directory):
    """The input and the result, as (height, width) int arrays from 0 to 65535."""
    model_path = release_directory / "finetuned.safetensors"
    source = tifffile.imread(release_directory / "photograph.tif")
    result = Restorer(model_path, exact=True, engine="cpu").clean_array(source)
    return source.astype(int), result.astype(int)


def test_released_denoiser_gives_the_same_pixels(release_directory):
    source, actual = clean_photograph(release_directory)
    expected = tifffile.imread(release_directory / "expected/denoised.tif")
    assert np.abs(source - expected).mean() > 100 * TOLERANCE
    assert np.abs(actual - expected).max() <= TOLERANCE


def test_released_repairer_gives_the_same_logits_and_still_repairs(release_directory):
    """The decision rule and the refinement of fills are the program's, and not the model file's."""
    source = tifffile.imread(release_directory / "photograph.tif")
    expected_change = tifffile.imread(release_directory / "expected/repaired.tif") - source.astype(
        int
    )
    expected_mask = expected_change != 0
    assert expected_mask.sum() > 80
    restorer = Restorer(
        release_directory / "finetuned.safetensors",
        exact=True,
        engine="cpu",
        strength=0,
        repair=True,
        repair_model=release_directory / "repairer.safetensors",
    )
    page, pipeline = Page.from_array(source[..., None], 65535), restorer.pipeline
    network = pipeline.runtime.load_network(restorer.models[1])
    detector = NetworkDetector(page, pipeline.estimate_noise(page), restorer.settings, network, 0)
    proposal = detector.propose_repairs(TileInput(source[..., None], None, None))
    logits = np.full(source.shape, -np.inf)
    logits.put(proposal.candidates, proposal.evidence[Evidence.LOGIT])
    mask = dilate(logits > -1, 25) & (logits > -2)  # that release's rule at sensitivity 1
    # A logit within rounding error of the threshold may fall on either side.
    assert np.count_nonzero(mask != expected_mask) <= 2

    change = restorer.clean_array(source, mask=expected_mask) - source.astype(int)
    assert np.corrcoef(change[expected_mask], expected_change[expected_mask])[0, 1] > 0.8


def test_released_recipes_load_by_path_and_name(release_directory):
    paths = sorted((release_directory / "recipes").glob("*.toml"))
    assert len(paths) == 13
    for path in paths:
        assert read_recipe(path).role == read_recipe(path.stem).role


def test_released_recipe_trains(release_directory, tmp_path, invoke_cli):
    """The recipe passes the network's options under their released keys."""
    photos = tmp_path / "photos"
    photos.mkdir()
    image = tifffile.imread(release_directory / "expected/denoised.tif")
    for index in range(5):
        tifffile.imwrite(photos / f"{index}.tif", np.roll(image, 20 * index, 1)[:32, :32])
    model_path = tmp_path / "model.safetensors"
    recipe = release_directory / "recipes/unet.toml"
    invoke_cli("train", "--recipe", recipe, "--clean", photos, "--out", model_path, "--steps", 1)
    assert model_path.is_file()
