"""Every option, field and Python name that release 0.1.0 documents. Additions are allowed."""

import json
import re

import numpy as np
import pytest
import tifffile

from restorer import Restorer, RestorerError

COMMANDS = "clean preview inspect review verify finetune evaluate train embed doctor"


def parse_help(text):
    """Each option's choices, default, and whether it is required."""
    options = {}
    for entry in re.split(r"\n  (?=--)", text.partition("Options:")[2])[1:]:
        entry = " ".join(entry.split())
        choices = re.match(r"\S+ <([\w|-]+\|[\w-]+)>", entry)
        default = re.search(r"\[default: ([^];]+)", entry)
        for name in re.match(r"--[\w-]+(, --[\w-]+)*", entry)[0].split(", "):
            options[name] = {
                "choices": set(choices[1].split("|")) if choices else set(),
                "default": default and default[1],
                "required": "[required]" in entry,
            }
    return options


@pytest.mark.parametrize("command", COMMANDS.split())
def test_released_options_remain(command, release_directory, invoke_cli):
    expected = parse_help((release_directory / f"help/{command}.txt").read_text("utf-8"))
    actual = parse_help(invoke_cli(command, "--help"))
    assert "--help" in expected
    assert set(actual) >= set(expected)
    for name, option in actual.items():
        released = expected.get(name, {"choices": set(), "default": None, "required": False})
        assert option["choices"] >= released["choices"], name
        assert option["required"] <= released["required"], name
        if released["default"] and option["default"]:
            assert option["default"] == released["default"], name


def collect_fields(value, prefix=""):
    """The (path, JSON type) of every non-null value."""
    if isinstance(value, dict):
        return {field for key in value for field in collect_fields(value[key], f"{prefix}.{key}")}
    if isinstance(value, list):
        return {field for item in value for field in collect_fields(item, f"{prefix}[]")}
    return {(prefix, "number" if type(value) in (int, float) else type(value).__name__)}


def assert_released_fields(stdout, path):
    actual, expected = (
        collect_fields([json.loads(line) for line in text.splitlines()])
        for text in (stdout, path.read_text("utf-8"))
    )
    assert expected - actual == set()


def test_clean_json_keeps_released_fields(release_directory, released_scans, tmp_path, invoke_cli):
    # A user mask makes sure that something is repaired, whatever the built-in weights detect.
    mask = np.zeros((64, 80), np.uint8)
    mask[18:23, 18:23] = 255
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/a.tif", mask)
    arguments = ("--repair", "--save-masks", "--masks", tmp_path / "masks", "--json")
    stdout = invoke_cli("clean", released_scans, tmp_path / "output", *arguments, exit_code=1)
    assert_released_fields(stdout, release_directory / "json/clean.jsonl")


def test_inspect_json_keeps_released_fields(release_directory, invoke_cli):
    stdout = invoke_cli("inspect", release_directory / "scans/a.tif", "--json")
    assert_released_fields(stdout, release_directory / "json/inspect.jsonl")


def test_evaluate_keeps_released_fields(release_directory, invoke_cli):
    path = release_directory / "scans/a.tif"
    arguments = ("evaluate", "--noisy", path, "--clean", path)
    stdout = invoke_cli(*arguments, "--json")
    assert_released_fields(stdout, release_directory / "json/evaluate.jsonl")
    expected = (release_directory / "evaluate.csv").read_text("utf-8").splitlines()
    assert invoke_cli(*arguments, "--csv").splitlines()[:2] == expected[:2]


def test_documented_python_api(release_directory, tmp_path):
    restorer = Restorer(
        model="standard",
        strength=0.8,
        repair=False,
        repair_sensitivity=0.5,
        repair_model="repair",
        exact=False,
        format=None,
        compression=None,
        engine="cpu",
        tile=256,
        batch_size=1,
        jobs=1,
    )
    source, target = release_directory / "photograph.tif", tmp_path / "photograph.png"
    array = tifffile.imread(source)
    cleaned = restorer.clean_array(array=array)
    assert (cleaned.shape, cleaned.dtype) == (array.shape, array.dtype)
    assert restorer.engine.startswith("cpu")
    assert "grain" in restorer.inspect(array).in_words()
    assert restorer.inspect(source).level == restorer.inspect(array).level

    (page,) = restorer.clean_file(source=source, target=target, overwrite=False)
    assert target.read_bytes().startswith(b"\x89PNG")
    assert page.noise.level == pytest.approx(10, rel=0.25)
    assert 0 < page.removed < page.noise.level
    with pytest.raises(RestorerError):
        restorer.clean_file(source, target)
    restorer.clean_file(source, target, overwrite=True)
