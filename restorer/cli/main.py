"""The `restorer` command."""

import errno
import glob
import sys
from typing import Annotated

import typer

from restorer.cli.commands import (
    clean,
    doctor,
    embed,
    evaluate,
    finetune,
    inspect,
    preview,
    report,
    review,
    train,
    verify,
)
from restorer.cli.console import print_warning
from restorer.cli.streams import guard_standard_streams
from restorer.errors import DiskFullError, InternalError, RestorerError, format_error
from restorer.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(clean.clean, preview.preview, inspect.inspect, review.review, verify.verify),
    report.report,
    *(finetune.finetune, evaluate.evaluate, train.train, embed.embed, doctor.doctor),
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"restorer {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Remove grain, noise and dust from scanned photographs. Sources are never written to."""


def expand_wildcards(arguments: list[str]) -> list[str]:
    """Expand `*` and `?`, which Windows shells leave to the program and file names cannot contain.

    Typer's own expansion also interprets `[`, `~`, `$` and `%`, which are valid in file names.
    """
    expanded = []
    for argument in arguments:
        is_pattern = "*" in argument or "?" in argument
        matches = sorted(glob.glob(argument.replace("[", "[[]"))) if is_pattern else []
        expanded += matches or [argument]
    return expanded


def translate_exception(error: Exception) -> RestorerError:
    if isinstance(error, RestorerError):
        return error
    if not isinstance(error, OSError):
        return InternalError.from_exception(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError()
    return RestorerError(f"{error.filename or 'I/O error'}: {format_error(error)}")


def main() -> None:
    arguments = expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:]
    try:
        with guard_standard_streams():
            app(arguments, prog_name="restorer")  # Typer does not expand explicit arguments
    except Exception as exception:
        error = translate_exception(exception)
        # Only `clean` has --verbose. In other commands, a bug report needs the traceback at once.
        show_traceback = "--verbose" in arguments or arguments[:1] != ["clean"]
        if isinstance(error, InternalError) and show_traceback:
            for line in error.traceback_text.splitlines():
                print_warning(line)
        print_warning(f"error: {error}")
        sys.exit(error.exit_code)
