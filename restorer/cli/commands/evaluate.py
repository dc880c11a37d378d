"""`restorer evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from restorer.cli import options
from restorer.cli.console import print_table, print_warning
from restorer.errors import ExitCode, ScanError, UsageError
from restorer.utils.escaping import encode_json, format_csv


def evaluate(
    noisy_directory: Annotated[Path, Option("--noisy", metavar="DIR", help="Noisy images.")],
    clean_directory: Annotated[
        Path, Option("--clean", metavar="DIR", help="Reference images, matched by path and stem.")
    ],
    model_names: Annotated[
        list[str] | None,
        Option("--model", metavar="NAME|FILE", help="Repeat it to compare.  [default: standard]"),
    ] = None,
    align: Annotated[
        bool, Option("--align", help="Register and tone-match each pair, as finetune does.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    engine: options.Engine = "auto",
) -> None:
    """Measure each model's PSNR and SSIM on pairs of images."""
    import msgspec

    from restorer.api import Restorer
    from restorer.discovery import match_pairs
    from restorer.review.evaluation import Score, compute_means, score_aligned_pair, score_pair

    if as_json and as_csv:
        raise UsageError("--json and --csv are mutually exclusive")
    pairs, unmatched = match_pairs(noisy_directory, clean_directory)
    for name, reason in unmatched.items():
        print_warning(f"skipped {name}: {reason}")
    if not pairs:
        raise UsageError(
            f"no image in {noisy_directory} has one with the same path and stem in "
            f"{clean_directory}"
        )
    restorers = {name: Restorer(name, engine=engine) for name in model_names or ["standard"]}
    scores, has_failures = [], False
    for pair in pairs:
        try:
            scores += (score_aligned_pair if align else score_pair)(pair, restorers)
        except ScanError as error:
            print_warning(f"failed {pair.name}: {error}")
            has_failures = True
    means = compute_means(scores)
    rows = list(map(msgspec.structs.astuple, scores + means))
    if as_json:
        print(encode_json(msgspec.to_builtins({"pictures": scores, "means": means})))
    elif as_csv:
        print(format_csv([Score.__struct_encode_fields__, *rows]), end="")
    else:
        print_table(
            ("image", "model", "PSNR (dB)", "SSIM"),
            (
                (image_name, model_name, f"{psnr:.2f}", "" if ssim is None else f"{ssim:.4f}")
                for image_name, model_name, psnr, ssim in rows
            ),
        )
    if has_failures:
        raise typer.Exit(ExitCode.FILE_FAILED)
