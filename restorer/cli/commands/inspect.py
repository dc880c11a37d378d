"""`restorer inspect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from restorer.cli import options
from restorer.cli.console import print_line, print_warning
from restorer.errors import ExitCode, ScanError
from restorer.results import AreaStatistics
from restorer.utils.escaping import encode_json


def _print_statistics(noise: AreaStatistics, indent: str) -> None:
    rows = {"tones": f"{noise.darkest:.0f} to {noise.lightest:.0f}, where white is 255"}
    if noise.audible:
        levels = noise.get_levels_by_intensity().items()
        details = ", ".join(f"{name} {level:.2g}" for name, level in levels)
        rows["noise"] = f"{noise.level:.2g} on that scale ({details})"
        if not noise.halftone_pitch:
            rows["grain size"] = f"about {noise.grain_size:.1f} pixels"
        if noise.transfer_exponent < 1:
            rows["curve"] = f"denoised at the power {noise.transfer_exponent}, as for a linear scan"
    for name, text in rows.items():
        print_line(f"{indent}{name:12}{text}")


def inspect(
    scans: Annotated[list[Path], Argument(metavar="SCANS...", help="Files or directories.")],
    model: options.Model = "standard",
    as_json: options.Json = False,
) -> None:
    """Describe each scan's noise, in words and numbers."""
    import msgspec

    from restorer.api import Restorer
    from restorer.discovery import find_images

    paths = [path for source in scans for path in find_images(source).values()]
    restorer, has_failures = Restorer(model, engine="cpu"), False
    restorer.models[0].require_role("denoiser")
    for path in paths:
        try:
            noise = restorer.inspect(path)
        except ScanError as error:
            print_warning(f"failed {path}: {error}")
            has_failures = True
            continue
        if as_json:
            print(
                encode_json(
                    {"source": str(path), "words": noise.in_words(), **msgspec.to_builtins(noise)}
                )
            )
            continue
        print_line(f"{path}: {noise.in_words()}")
        for number, region in enumerate(noise.regions, 1):
            x, y = zip(*region.corners, strict=True)
            name = "mount" if region.is_mount else "image"
            extent = f"x {min(x)} to {max(x)}, y {min(y)} to {max(y)}"
            print_line(f"  region {number}, {name} at {extent}: {region.in_words()}")
            _print_statistics(region, indent=4 * " ")
        if not noise.regions:
            _print_statistics(noise, indent=2 * " ")
    if has_failures:
        raise typer.Exit(ExitCode.FILE_FAILED)
