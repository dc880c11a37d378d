"""Console output. Control characters are escaped, and no text is interpreted as markup."""

import sys
from collections.abc import Iterable, Sequence

from restorer.utils.escaping import escape_control_characters


def print_line(text: str) -> None:
    print(escape_control_characters(text))


def print_warning(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[escape_control_characters(cell) for cell in row] for row in (header, *rows)]
    if not sys.stdout.isatty():
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in lines[0]), box=box.SIMPLE_HEAD)
    for line in lines[1:]:
        table.add_row(*line)
    Console(markup=False, emoji=False, highlight=False).print(table)


def format_size(byte_count: float) -> str:
    size = byte_count
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
