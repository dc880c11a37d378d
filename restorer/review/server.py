"""The review's HTTP server: loopback only, behind a random token."""

import ctypes
import logging
import platform
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from flask import Flask, Response, abort, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from restorer.batch.journal import open_journal
from restorer.errors import InternalError, RestorerError, UsageError, format_error
from restorer.review.decisions import ReviewConflictError
from restorer.review.routes import create_blueprint, create_json_response
from restorer.utils.escaping import escape_control_characters

_LOOPBACK_ADDRESS = "127.0.0.1"
_THREAD_COUNT = 8  # more than the connections that one browser opens
_MAX_REQUEST_BYTES = 32_000_000
# M_MMAP_THRESHOLD and M_TRIM_THRESHOLD: bands are reused, and larger arrays are released.
_GLIBC_MALLOC_OPTIONS = {-3: 2_000_000, -1: 6_000_000}
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",  # scans stay out of the browser's disk cache
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page's meta tag has the rest
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _create_error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message, status = error.description, error.code or 500
    elif isinstance(error, RestorerError) and not isinstance(error, InternalError):
        message, status = str(error), 409 if isinstance(error, ReviewConflictError) else 422
    else:
        logging.getLogger(__name__).error("internal error in restorer", exc_info=error)
        message, status = f"internal error in restorer: {format_error(error)}", 500
    return create_json_response({"error": escape_control_characters(message)}, status)


def create_app(output_directory: Path, host: str, token: str) -> Flask:
    """Create the application for requests to `host` ("address:port") under `/token/`."""
    app = Flask(__name__, static_folder=None)

    @app.before_request
    def authorize_request() -> None:
        # Host defeats DNS rebinding, and Origin the scripts of other sites.
        if request.headers.get("Host") != host:
            abort(403, f"the Host header must be {host}")
        if request.headers.get("Origin") not in (None, f"http://{host}"):
            abort(403, f"the Origin header must be http://{host}")
        presented_token = request.path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(presented_token.encode(), token.encode()):
            abort(403, "wrong token: open the whole address that restorer review printed")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response

    app.register_error_handler(Exception, _create_error_response)
    app.register_blueprint(create_blueprint(output_directory), url_prefix=f"/{token}")
    return app


def serve_review(output_directory: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. Port 0 takes a free one. `on_ready` gets the page's URL."""
    with open_journal(output_directory, "review"):  # fail now on a missing or damaged journal
        pass
    if platform.libc_ver()[0] == "glibc":  # else each thread's arena retains the rows that it freed
        for parameter, value in _GLIBC_MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise UsageError(f"cannot listen on --port {port}: {format_error(error)}") from error
    with listener:
        host, token = f"{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}", secrets.token_hex(16)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a queue of tiles is normal
        server = create_server(
            create_app(output_directory.absolute(), host, token),
            sockets=[listener],
            threads=_THREAD_COUNT,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )
        on_ready(f"http://{host}/{token}/")
        server.run()
