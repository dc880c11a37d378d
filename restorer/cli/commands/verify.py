"""`restorer verify`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from restorer.cli import options
from restorer.cli.console import print_line
from restorer.errors import ExitCode


def verify(
    output_directory: options.OutputDirectory,
    manifest: Annotated[
        Path | None, Option(metavar="FILE", help="Write checksums for `sha256sum -c`, run in OUT.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Check every result in OUT against the journal's checksums."""
    from tqdm import tqdm

    from restorer.batch.journal import open_journal
    from restorer.batch.output_layout import check_not_tracked, locate_output
    from restorer.batch.verify import find_differences, format_manifest
    from restorer.utils.filesystem import check_output_path, write_atomically

    output_root, prefix = locate_output(output_directory.resolve())
    with open_journal(output_root, "read") as journal:
        journal.check_integrity()
        if manifest:
            check_not_tracked(manifest, journal)
        records = journal.list_public_files(prefix)
        failures = [each for each in journal.get_failures() if each.source.startswith(prefix)]
    if manifest:
        check_output_path(manifest, overwrite)
        with write_atomically(manifest) as temporary_path:
            temporary_path.write_bytes(format_manifest(records))
    comparisons = tqdm(
        find_differences(output_directory, records),
        total=len(records),
        unit=" files",
        leave=False,
        disable=None,
    )
    differences = [f"{name}: {difference}" for name, difference in comparisons if difference]
    for difference in differences:
        print_line(difference)
    print_line(f"{len(records) - len(differences)} of {len(records)} files match the journal")
    if failures:
        print_line(f"{len(failures)} scans failed in the last run: restorer review lists them")
    if differences:
        raise typer.Exit(ExitCode.FILE_FAILED)
