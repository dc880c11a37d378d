import os
import subprocess
import sys
import zipfile

from helpers import ROOT, get_cache_variables, read_directory_contents


def test_clean_runs_from_wheel_outside_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    expected_names = {
        path.relative_to(ROOT / "restorer").as_posix()
        for path in (ROOT / "restorer").rglob("*.*")
        if path.is_file() and path.suffix != ".pyc"
    }
    expected_names |= {"weights/standard.safetensors", "weights/finetune.toml"}
    assert expected_names <= read_directory_contents(site / "restorer").keys()
    command = [sys.executable, "-m", "restorer", "clean", ROOT / "examples/scans", "out"]
    environment = os.environ | get_cache_variables(tmp_path) | {"PYTHONPATH": str(site)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (
        read_directory_contents(tmp_path / "out").keys()
        == read_directory_contents(ROOT / "examples/scans").keys()
    )
