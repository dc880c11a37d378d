"""`restorer review`."""

import sys
from typing import Annotated

from typer import Option

from restorer.cli import options
from restorer.cli.console import print_line
from restorer.errors import UsageError


def _print_address(url: str) -> None:
    print_line(f"open {url}")
    print_line("decisions are saved as you make them; Ctrl+C stops the server")
    sys.stdout.flush()


def review(
    output_directory: options.OutputDirectory,
    serve: Annotated[
        bool, Option("--serve", help="Serve the review on this computer, to decide and edit.")
    ] = False,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="The port of --serve.  [default: a free one]")
    ] = None,
    crop_count: Annotated[
        int, Option("--crops", min=0, help="How many scans get crops in the offline report.")
    ] = 100,
) -> None:
    """Review the results in OUT in a browser, or write an offline HTML report of them."""
    if serve:
        from restorer.review.server import serve_review

        serve_review(output_directory, port or 0, _print_address)
        return
    if port:
        raise UsageError(f"--port {port} requires --serve")
    from restorer.review.report import write_report

    page_path, scan_count = write_report(output_directory, crop_count)
    print_line(f"wrote the report of {scan_count} scans: {page_path}")
    print_line(f"open {page_path.resolve().as_uri()}")
