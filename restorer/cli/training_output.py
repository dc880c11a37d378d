"""Options, progress and plots that `train` and `finetune` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from restorer.cli.console import print_line, print_warning
from restorer.errors import ExitCode
from restorer.utils.filesystem import check_output_path

if TYPE_CHECKING:
    from restorer.training.train import TrainingResult
    from restorer.training.trainer import TrainingState


OutputPath = Annotated[Path, Option("--out", metavar="FILE", help="The model file to write.")]


@contextmanager
def show_progress() -> Iterator[Callable[["TrainingState"], None]]:
    from tqdm import tqdm

    bar_format, validation_count = "{percentage:3.0f}%|{bar}| {desc}{remaining} left", 0
    with tqdm(
        total=1.0,
        bar_format=bar_format,
        leave=False,
        disable=None,
        dynamic_ncols=True,
        smoothing=0.05,
    ) as bar:

        def on_progress(state: "TrainingState") -> None:
            nonlocal validation_count
            if len(state.loss_history) > validation_count:
                validation_count, description = (
                    len(state.loss_history),
                    f"step {state.step}, validation loss {state.loss_history[-1][2]:.4f}",
                )
                bar.set_description_str(f"{description}, ")
                if bar.disable:
                    print_warning(f"{state.completed_fraction:.0%}: {description}")
            bar.update(state.completed_fraction - bar.n)

        yield on_progress


def prepare_plot_paths(output_path: Path, overwrite: bool) -> list[Path]:
    paths = [output_path.with_name(f"{output_path.stem}-{kind}.png") for kind in ("loss", "sheet")]
    for path in paths:
        check_output_path(path, overwrite)
    return paths


def write_plots(result: "TrainingResult", loss_path: Path, sheet_path: Path) -> None:
    from restorer.review.contact_sheet import write_contact_sheet
    from restorer.review.plots import plot_losses

    plot_losses(loss_path, result.state.loss_history)
    print_line(f"wrote {loss_path}")
    if result.contact_sheet:
        write_contact_sheet(sheet_path, result.contact_sheet, horizontal=True)
        print_line(f"wrote {sheet_path}")


def exit_if_interrupted(result: "TrainingResult") -> None:
    if result.state.completed_fraction < 1:
        print_warning(
            f"interrupted at {result.state.completed_fraction:.0%}: add --resume to continue"
        )
        raise typer.Exit(ExitCode.INTERRUPTED)
