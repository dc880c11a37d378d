import csv
import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
import tifffile
from helpers import (
    COMMAND,
    ROOT,
    add_noise,
    compute_psnr,
    load_test_image,
    quantize_image,
    requires_posix,
    run_cli,
)
from PIL import Image
from skimage.metrics import structural_similarity


def test_help_imports_no_slow_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "restorer", "--help"],
        capture_output=True,
        text=True,
    )
    names = {line.split()[-1] for line in imports.stderr.splitlines()}
    assert "clean" in imports.stdout and not names & {"numpy", "torch", "cv2", "openvino", "rich"}


@requires_posix
def test_terminal_shows_progress_bar_and_table(scans, output_directory):
    import pty
    import termios

    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, (24, 100))
    process = subprocess.Popen(
        [*COMMAND, "clean", scans, output_directory], stdout=secondary, stderr=secondary
    )
    os.close(secondary)
    output = b""
    with suppress(OSError), open(primary, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            output += chunk
    assert process.wait() == 0
    assert all(text in output.decode() for text in ("MP/s, ", " left", "─", "cleaned"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["clean", "nowhere", "out"], "does not exist"),
        (["clean", "scans", "scans/a.tif"], "must be a directory"),
        (["clean", "scans", "scans/a.tif/out"], "a.tif"),
        (["clean", "scans", "out", "--model", "slow"], "fast"),
        (["clean", "scans", "out", "--format", "png", "--compression", "lzw"], "format tiff"),
        (["verify", "scans"], "no journal"),
        (["preview", "scans/a.tif", "--out", "scans/a.tif", "--overwrite"], "never written"),
    ],
)
def test_usage_error_is_one_line_with_its_cause(arguments, cause, scans):
    (line,) = run_cli(*arguments, status=2, cwd=scans.parent).stderr.splitlines()
    assert cause in line


def test_inspect_prints_text_and_json(scans):
    assert "grain size" in run_cli("inspect", scans / "a.tif").stdout
    lines = run_cli("inspect", scans, "--json").stdout.splitlines()
    assert [json.loads(line)["level"] for line in lines] == pytest.approx([10] * 3, rel=0.3)


def test_preview_shows_full_size_crops_for_each_strength(tmp_path):
    tifffile.imwrite(
        tmp_path / "scan.tif",
        quantize_image(add_noise(load_test_image().repeat(2, 0).repeat(2, 1))),
    )
    run_cli("preview", "scan.tif", "--strength", 0.5, "--strength", 1, cwd=tmp_path)
    assert Image.open(tmp_path / "scan-preview.png").size == (5 * 294 + 6, 3 * 294 + 26)


def test_evaluate_scores_what_clean_would_write(standard, tmp_path):
    reference, noisy = load_test_image(), quantize_image(add_noise(load_test_image()))
    for directory_name, pixels, name in (
        ("noisy", noisy, "=a.tif"),
        ("clean", quantize_image(reference, "u1"), "=A.png"),
    ):
        (tmp_path / directory_name).mkdir()
        Image.fromarray(pixels).save(tmp_path / directory_name / name)
    command = [
        "evaluate",
        "--noisy",
        "noisy",
        "--clean",
        "clean",
        "--model",
        "standard",
        "--model",
        "fast",
    ]
    rows = list(csv.DictReader(run_cli(*command, "--csv", cwd=tmp_path).stdout.splitlines()))
    assert [(row["picture"], row["model"]) for row in rows[:3]] == [
        ("'=a.tif", name) for name in ("input", "standard", "fast")
    ]
    result = standard.clean_array(noisy) / 65535
    assert float(rows[1]["psnr"]) == pytest.approx(compute_psnr(result, reference), abs=1e-3)
    assert float(rows[1]["ssim"]) == pytest.approx(
        structural_similarity(result, reference, data_range=1), abs=1e-4
    )
    aligned = json.loads(run_cli(*command, "--json", "--align", cwd=tmp_path).stdout)["means"]
    assert aligned[1]["psnr"] == pytest.approx(float(rows[1]["psnr"]), abs=0.5)


def test_finetune_example_runs(tmp_path):
    process = subprocess.run(
        [sys.executable, ROOT / "examples/finetune.py", tmp_path, "0.3"],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert {"mine.safetensors", "mine-loss.png", "mine-sheet.png", "cleaned"} <= set(
        os.listdir(tmp_path)
    )
