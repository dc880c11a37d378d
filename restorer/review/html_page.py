"""Assembles the files in `web/` into the one HTML page of the server and the offline report."""

import base64
import json
import secrets
from importlib.resources import files
from string import Template
from typing import Any

import msgspec


def render_html_page(report_data: dict[str, Any] | None = None) -> str:
    """Return the page. With `report_data` it is the offline report, else it asks the server.

    Browsers load no modules from file: URLs, so an import map gives each one as a data: URL.
    """
    directory = files(__package__) / "web"
    modules = {
        file.name.removesuffix(".js"): "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes() + f"//# sourceURL={file.name}".encode()).decode()
        for file in directory.iterdir()
        if file.name.endswith(".js")
    }
    return Template((directory / "index.html").read_text("utf-8")).substitute(
        nonce=secrets.token_hex(16),
        style=(directory / "style.css").read_text("utf-8"),
        import_map=json.dumps({"imports": modules}),
        # An escaped "<" keeps a file name from closing the script element.
        report_data=msgspec.json.encode(report_data).decode().replace("<", "\\u003c"),
    )
