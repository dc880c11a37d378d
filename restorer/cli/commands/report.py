"""`restorer report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from restorer.cli import options
from restorer.cli.console import print_line


def report(
    output_directory: options.OutputDirectory,
    csv_path: Annotated[Path, Option("--csv", metavar="FILE", help="The CSV file to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write the delivery record of OUT: checksums, settings and decision for each file."""
    from restorer.batch.delivery_record import COLUMNS, iterate_rows
    from restorer.batch.journal import open_journal
    from restorer.batch.output_layout import check_not_tracked, locate_output
    from restorer.utils.escaping import format_csv
    from restorer.utils.filesystem import check_output_path, write_atomically

    output_root, prefix = locate_output(output_directory.resolve())
    with open_journal(output_root, "read") as journal:
        journal.check_integrity()
        check_not_tracked(csv_path, journal)
        check_output_path(csv_path, overwrite)
        rows = [[row.get(column) for column in COLUMNS] for row in iterate_rows(journal, prefix)]
    text = format_csv([COLUMNS, *rows])
    with write_atomically(csv_path) as temporary_path:
        # Excel reads a file as UTF-8 only if it has a byte order mark.
        temporary_path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))
    print_line(f"{len(rows)} rows written to {csv_path}")
