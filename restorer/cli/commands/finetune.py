"""`restorer finetune`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from restorer.cli import options
from restorer.cli.console import print_line, print_table, print_warning
from restorer.cli.training_output import (
    OutputPath,
    exit_if_interrupted,
    prepare_plot_paths,
    show_progress,
    write_plots,
)
from restorer.errors import ExitCode


def finetune(
    noisy: Annotated[Path, Option(metavar="DIR", help="Your scans.")],
    output_path: OutputPath,
    clean: Annotated[
        Path | None, Option(metavar="DIR", help="Their retouched versions, if you have any.")
    ] = None,
    minutes: Annotated[float, Option(help="Train for this long.")] = 5,
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="The model to start from.")
    ] = "standard",
    jobs: Annotated[int | None, Option(min=1, help="Cores to use.  [default: all]")] = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Adapt a model to your scanner and film, and measure the gain."""
    from restorer.training.finetune import finetune_model
    from restorer.training.recipe import read_recipe

    recipe = read_recipe("finetune").with_overrides(minutes=minutes, start_from=model)
    figure_paths = prepare_plot_paths(output_path, resume or overwrite)
    with show_progress() as on_progress:
        result = finetune_model(
            recipe, noisy, clean, output_path, resume, overwrite, on_progress, print_warning, jobs
        )
    rows = {
        "held_out": "your pairs" if clean else "your grain on clean images",
        "ordinary": "ordinary grain",
    }
    stages = ("input", "before", "after")
    print_line(f"validation set: {result.validation_description}")
    print_table(
        ("PSNR (dB)", *stages),
        (
            [title, *(f"{result.scores[f'{name}_{stage}']:.2f}" for stage in stages)]
            for name, title in rows.items()
        ),
    )
    write_plots(result, *figure_paths)
    gain, ordinary_gain = (
        result.scores[f"{name}_after"] - result.scores[f"{name}_before"] for name in rows
    )
    if not result.improved:
        print_line(f"not better than {model} ({gain:+.2f} dB), so no model was written")
    else:
        print_line(f"wrote {output_path}: {gain:+.2f} dB on the validation set")
        if ordinary_gain < -0.5:
            print_line(
                f"it is {-ordinary_gain:.1f} dB worse on ordinary grain: use it for similar scans"
            )
    exit_if_interrupted(result)
    if not result.improved:
        raise typer.Exit(ExitCode.NO_IMPROVEMENT)
