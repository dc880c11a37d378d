import signal

import cv2
import numpy as np
import pytest
import tifffile
from helpers import (
    add_noise,
    compute_psnr,
    load_test_image,
    quantize_image,
    requires_posix,
    run_cli,
    start_cli,
)

from restorer import Restorer
from restorer.discovery import match_pairs
from restorer.errors import ScanError
from restorer.training.data.paired_patches import extract_paired_patches
from restorer.training.finetune import finetune_model
from restorer.training.recipe import read_recipe


def add_impulse_noise(image, seed=0):
    samples = np.random.default_rng(seed).random(image.shape)
    return np.where(samples < 0.02, samples < 0.01, image).astype(np.float32)


def write_pair(directory, name, noisy, clean):
    for subdirectory, image in (("noisy", noisy), ("clean", clean)):
        (directory / subdirectory).mkdir(exist_ok=True)
        tifffile.imwrite(directory / subdirectory / f"{name}.tif", quantize_image(image))
    return directory / f"noisy/{name}.tif", directory / f"clean/{name}.tif"


def run_finetune(directory, steps, clean="clean", **overrides):
    recipe, warnings = (
        read_recipe("finetune")
        .with_duration(None, None, steps)
        .with_overrides(start_from="fast", **overrides),
        [],
    )
    result = finetune_model(
        recipe,
        directory / "noisy",
        clean and directory / clean,
        directory / "mine",
        False,
        False,
        lambda _: None,
        warnings.append,
    )
    return result, warnings


@pytest.mark.parametrize(
    ("zoom", "angle", "shift"),
    [(1, 0, (0, 0)), (1, 0, (3.4, -7.7)), (1, 2.5, (20, 9.5)), (4, -0.7, (31.3, 8))],
)
def test_pairs_are_registered_and_tone_matched(zoom, angle, shift, standard, tmp_path):
    ground_truth = cv2.resize(
        cv2.GaussianBlur(load_test_image("astronaut"), (0, 0), 0.8),
        None,
        fx=zoom,
        fy=zoom,
        interpolation=cv2.INTER_CUBIC,
    )
    transform = cv2.getRotationMatrix2D((250, 250), angle, 1) + np.c_[np.zeros((2, 2)), shift]
    clean = cv2.warpAffine(
        ground_truth,
        transform,
        ground_truth.shape,
        flags=cv2.INTER_LANCZOS4,
        borderMode=cv2.BORDER_REFLECT,
    )
    paths = write_pair(
        tmp_path,
        "a",
        add_impulse_noise(ground_truth),
        (0.1 + 0.8 * clean.clip(0, 1) ** 1.1)[:-13, :-5],
    )
    patches = extract_paired_patches(*paths, standard.pipeline, 9)
    errors = np.concatenate([np.abs(patch.noisy - patch.clean).ravel() for patch in patches])
    assert len(patches) >= 4 and np.percentile(errors, 95) < 2 / 255


def test_linear_pair_is_trained_on_the_transfer_curve(standard, tmp_path):
    density = 0.25 + 2.2 * load_test_image()
    paths = write_pair(tmp_path, "a", 10 ** -add_noise(density, level=15), 10**-density)
    patches = [x.encode() for x in extract_paired_patches(*paths, standard.pipeline, 4)]
    errors = [(x.noisy - x.clean) / x.profile.lookup_sigma(x.clean) for x in patches]
    assert np.std(errors) == pytest.approx(1, abs=0.25)
    assert np.mean([patch.clean for patch in patches]) > 2 * np.mean(10**-density)


def test_registration_rejects_different_images(standard, tmp_path):
    with pytest.raises(ScanError, match="same image"):
        extract_paired_patches(
            *write_pair(tmp_path, "a", load_test_image(), load_test_image("astronaut")),
            standard.pipeline,
            9,
        )


def test_pairs_are_matched_by_path_and_stem(tmp_path):
    for name in ["noisy/Box/A.TIF", "clean/box/a.png", "noisy/1.5.tif", "clean/1.6.tif"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    pairs, unmatched = match_pairs(tmp_path / "noisy", tmp_path / "clean")
    assert [(pair.name, pair.clean.name) for pair in pairs] == [("Box/A.TIF", "a.png")]
    assert len(unmatched) == 2


def test_finetune_learns_impulse_noise_and_validates_on_another_image(tmp_path):
    for seed, name in enumerate(["camera", "coffee", "coins", "rocket"]):
        write_pair(
            tmp_path,
            name,
            add_impulse_noise(load_test_image(name), seed),
            load_test_image(name)[3:, 2:],
        )
    write_pair(tmp_path, "wrong", load_test_image("chelsea"), load_test_image("astronaut"))
    result, warnings = run_finetune(tmp_path, 250)
    assert result.improved and result.validation_description == "coins.tif"
    assert len(warnings) == 1 and "wrong.tif" in warnings[0]
    test_image = load_test_image("astronaut")
    before, after = (
        compute_psnr(Restorer(model).clean_array(add_impulse_noise(test_image)), test_image)
        for model in ("fast", tmp_path / "mine")
    )
    assert after > before + 2


def test_no_gain_exits_with_status_6(tmp_path):
    write_pair(tmp_path, "only", add_noise(load_test_image()[:128]), load_test_image()[:128])
    command = ["finetune", "--noisy", "noisy", "--clean", "clean", "--out", "mine", "--jobs", 1]
    process = run_cli(*command, "--model", "fast", "--minutes", 1e-6, cwd=tmp_path, status=6)
    assert "regions of each image" in process.stdout
    assert "no model was written" in process.stdout and not (tmp_path / "mine").exists()


def test_unpaired_finetune_learns_ripple(tmp_path):
    def add_ripple(image, phase):
        return add_noise(image, level=3) + 0.04 * np.sin(
            np.arange(image.shape[1], dtype=np.float32) * 0.9 + phase
        )

    for phase, name in enumerate(["camera", "rocket"]):
        write_pair(tmp_path, name, add_ripple(load_test_image(name), phase), load_test_image(name))
    assert run_finetune(tmp_path, 200, clean=None)[0].improved
    test_image = load_test_image("moon") * 0.5 + load_test_image("astronaut") * 0.5
    before, after = (
        compute_psnr(Restorer(model).clean_array(add_ripple(test_image, 5)), test_image)
        for model in ("fast", tmp_path / "mine")
    )
    assert after > before + 0.5


@requires_posix
def test_interrupt_writes_best_weights_and_resume_continues(tmp_path):
    write_pair(tmp_path, "only", add_impulse_noise(load_test_image()), load_test_image())
    command = [
        "finetune",
        "--noisy",
        "noisy",
        "--clean",
        "clean",
        "--out",
        "mine.safetensors",
        "--model",
        "fast",
        "--minutes",
        0.2,
    ]
    with start_cli(*command, cwd=tmp_path) as process:
        percentages = (int(line.partition("%")[0]) for line in process.stderr)
        interrupted_percentage = next(percentage for percentage in percentages if percentage > 40)
        process.send_signal(signal.SIGINT)
        assert "wrote mine.safetensors" in process.communicate()[0]
    assert process.returncode == 130
    with start_cli(*command, "--resume", cwd=tmp_path) as process:
        assert int(process.communicate()[1].partition("%")[0]) >= interrupted_percentage
    assert process.returncode == 0 and not list(tmp_path.glob("*.checkpoint"))
