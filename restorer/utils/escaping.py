"""Escaping untrusted text for terminals, JSON and spreadsheets."""

import csv
import io
import json
from collections.abc import Iterable, Sequence


def escape_control_characters(text: object) -> str:
    """Escape control characters, which a terminal would interpret, and undecodable bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def encode_json(value: object) -> str:
    """Return one line of strict, ASCII-only JSON, with null for NaN and infinities."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None))


def _escape_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # not a formula


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_escape_cell(value) for value in row] for row in rows
    )
    return text.getvalue()
