"""`restorer preview`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from restorer.cli import options
from restorer.cli.console import print_line, print_warning
from restorer.errors import ScanError
from restorer.utils.filesystem import check_output_path

_DISPLAY_NOTES = {
    "linear": "shown as a linear scan, brightened",
    "negative": "shown as a negative, inverted",
}


def _find_masks(directory: Path | None, scan: Path) -> dict[int, Path]:
    """A mask is named by its scan's path under SCANS, so try each parent as SCANS."""
    from restorer.batch.mask_files import MaskDirectory

    if directory is None:
        return {}
    mask_directory, path = MaskDirectory(directory), scan.absolute()
    for parent in reversed(path.parents):
        if masks := mask_directory.find_masks(path.relative_to(parent).as_posix()):
            return {page_index: Path(mask) for page_index, mask in masks}
    print_warning(f"note: {directory} has no mask for {scan.name}")
    return {}


def preview(
    scan: Annotated[Path, Argument(metavar="SCAN", help="One scan.")],
    output_path: Annotated[
        Path | None,
        Option("--out", metavar="FILE", help="The PNG sheet.  [default: SCAN-preview.png, here]"),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="Repeat it.  [default: standard, fast]")
    ] = None,
    strength: Annotated[
        list[float] | None, Option(help="Repeat it.  [default: 0.6, 1, 1.4]")
    ] = None,
    display_mode: Annotated[
        Literal["auto", "stored", "linear", "negative"],
        Option("--display", help="Show the stored values, or brighten or invert them."),
    ] = "auto",
    repair: options.Repair = False,
    repair_sensitivity: options.RepairSensitivity = 0.5,
    repair_polarity: options.RepairPolarity = "auto",
    repair_max_size: options.RepairMaxSize = None,
    repair_model: options.RepairModel = "repair",
    mask_directory: options.MaskDirectory = None,
    protect_directory: options.ProtectDirectory = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare strengths and models on full-size crops."""
    from restorer.api import Restorer
    from restorer.review.contact_sheet import write_contact_sheet
    from restorer.review.preview import render_preview_columns

    output_path = output_path or Path(f"{scan.stem}-preview.png")
    user_masks, protect_masks = (
        _find_masks(each, scan) for each in (mask_directory, protect_directory)
    )
    check_output_path(output_path, overwrite, [scan, *user_masks.values(), *protect_masks.values()])
    model_names = model or ["standard", "fast"]
    base = Restorer(
        model_names[0],
        repair=repair,
        repair_sensitivity=repair_sensitivity,
        repair_polarity=repair_polarity,
        repair_max_size=repair_max_size,
        repair_model=repair_model,
        engine="cpu",
    )
    restorers = {
        f"{name}, strength {value:g}": base.with_settings(model=name, strength=value)
        for name in model_names
        for value in strength or [0.6, 1, 1.4]
    }
    try:
        columns, used_mode = render_preview_columns(
            scan, restorers, display_mode, user_masks, protect_masks
        )
    except ScanError as error:
        raise ScanError(f"{scan}: {error}") from error
    write_contact_sheet(output_path, columns, horizontal=False, white_level=1)
    if used_mode in _DISPLAY_NOTES:
        print_line(f"{_DISPLAY_NOTES[used_mode]}; --display stored shows the stored values")
    print_line(f"wrote {output_path}: view it at 100%")
