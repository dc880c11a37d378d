"""`restorer train`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from restorer.cli import options
from restorer.cli.console import print_line, print_table
from restorer.cli.training_output import (
    OutputPath,
    exit_if_interrupted,
    prepare_plot_paths,
    show_progress,
    write_plots,
)
from restorer.errors import UsageError


def train(
    clean: Annotated[
        Path, Option(metavar="DIR|FILE", help="Clean images: a directory tree or an idx file.")
    ],
    output_path: OutputPath,
    recipe_name: Annotated[
        str,
        Option(
            "--recipe",
            "--arch",
            metavar="NAME|FILE",
            help="A recipe file; standard, fast, best, repair or profiler; or a classic: "
            "transposed, pooled, stacked, latent, shallow, dense or unet.",
        ),
    ] = "standard",
    minutes: Annotated[float | None, Option(help="Train for this long.")] = None,
    epochs: Annotated[
        int | None, Option(help="Train for this many passes over the images.")
    ] = None,
    steps: Annotated[int | None, Option(help="Train for this many batches.")] = None,
    noise: Annotated[float | None, Option(help="A classic's noise, where white is 1.")] = None,
    loss: Annotated[
        Literal["cross-entropy", "squared", "absolute"] | None, Option(help="A classic's loss.")
    ] = None,
    latent: Annotated[
        int | None, Option(min=1, help="The size of the latent autoencoder's code.")
    ] = None,
    outlines: Annotated[
        Path | None, Option(metavar="FILE", help="Outlines of real dust, for a repairer.")
    ] = None,
    opacity: Annotated[
        Path | None, Option(metavar="DIR", help="Opacity maps of real dust: white is opaque.")
    ] = None,
    lossy: Annotated[
        Path | None, Option(metavar="DIR", help="More clean images, in a lossy format.")
    ] = None,
    grain: Annotated[
        Path | None, Option(metavar="DIR", help="High-passed scans of unexposed film.")
    ] = None,
    fonts: Annotated[
        Path | None, Option(metavar="DIR", help="More fonts for synthetic pages.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe. Repeatable."),
    ] = None,
    plots: Annotated[
        bool, Option("--plots", help="Write loss curves and a sheet beside the model.")
    ] = False,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model from a recipe, on clean images."""
    from restorer.training.data.sources import DataPaths
    from restorer.training.recipe import read_recipe
    from restorer.training.train import train_model

    recipe = read_recipe(recipe_name).with_assignments(assignments or [])
    if recipe.role != "autoencoder" and (noise is not None or loss):
        raise UsageError("--noise and --loss apply only to a recipe whose role is autoencoder")
    if latent and recipe.architecture != "latent":
        raise UsageError(f"--latent needs --arch latent, got {recipe_name}")
    recipe = recipe.with_overrides(
        noise=noise, loss=loss, options=latent and recipe.options | {"code": latent}
    )
    figure_paths = prepare_plot_paths(output_path, resume or overwrite) if plots else []
    with show_progress() as on_progress:
        result = train_model(
            recipe.with_duration(minutes, epochs, steps),
            DataPaths(clean, lossy, outlines, opacity, grain, fonts),
            output_path,
            resume,
            overwrite,
            on_progress,
        )
    print_table(
        ("measure", "value"),
        ((name.replace("_", " "), f"{value:.5g}") for name, value in result.scores.items()),
    )
    print_line(f"wrote {output_path}")
    if figure_paths:
        write_plots(result, *figure_paths)
    exit_if_interrupted(result)
