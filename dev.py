"""Runs restorer from a checkout, setting up .venv first if necessary.

python3 dev.py restorer clean examples/scans out
python3 dev.py test [pytest's arguments]
python3 dev.py lint
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS_DIRECTORY = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PIP = [SCRIPTS_DIRECTORY / "python", "-m", "pip", "--disable-pip-version-check"]
CPU_TORCH_INDEX = ["--extra-index-url", "https://download.pytorch.org/whl/cpu"]


def run_command(*command, **options):
    if exit_code := subprocess.run(command, **options).returncode:
        sys.exit(exit_code)


def find_pinned_python():
    version = (ROOT / ".python-version").read_text().strip()
    if sys.version.startswith(f"{version}."):
        return sys.executable
    return shutil.which(f"python{version}") or sys.exit(f"run this with Python {version}")


def install_environment(extras):
    marker_path, expected = (
        ROOT / ".venv" / f"set-up{extras}",
        (ROOT / "pyproject.toml").read_bytes(),
    )
    if marker_path.exists() and marker_path.read_bytes() == expected:
        return
    print("setting up .venv, which takes a few minutes", flush=True)
    if not SCRIPTS_DIRECTORY.exists():
        run_command(find_pinned_python(), "-m", "venv", SCRIPTS_DIRECTORY.parent, cwd=ROOT)
    has_mirror = b"index-url" in subprocess.check_output([*PIP, "config", "list"])
    index_options = [] if has_mirror else CPU_TORCH_INDEX
    run_command(
        *PIP, "install", "--quiet", "--no-compile", *index_options, "--editable", f"{ROOT}{extras}"
    )
    marker_path.write_bytes(expected)


def main(task="", *arguments):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # set-up leaves compiling to the first import
    if task == "restorer":
        install_environment("")
        run_command(SCRIPTS_DIRECTORY / "restorer", *arguments)
    elif task == "test":
        install_environment("[test,lint]")
        run_command(
            SCRIPTS_DIRECTORY / "pytest",
            "-n",
            "2",
            "--dist",
            "loadfile",
            "--no-loadscope-reorder",  # or the few, slow batch tests run last, on one core
            "-rs",
            *arguments,
            cwd=ROOT,
        )
    elif task == "lint":
        install_environment("[test,lint]")
        for program, *options in (
            ["ruff", "check"],
            ["ruff", "format", "--check"],
            ["mypy"],
            ["lint-imports"],
        ):
            run_command(SCRIPTS_DIRECTORY / program, *options, cwd=ROOT)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
