"""The HTTP interface of the review page. A request names a scan by its id, never by a path."""

from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from flask import Blueprint, Response, abort, request

from restorer.array_types import ImageArray
from restorer.batch.journal import open_journal
from restorer.batch.reapply import load_job_inputs
from restorer.errors import ScanError
from restorer.review.apply_task import ApplyTask
from restorer.review.catalog import decode_scan_id, list_scans
from restorer.review.decisions import ReviewUpdate, save_review
from restorer.review.display import DisplayMode, encode_image
from restorer.review.html_page import render_html_page
from restorer.review.live import LiveRenderer
from restorer.review.page_view import Layer, PageView, PageViewCache
from restorer.review.pyramid import get_tile_window
from restorer.review.scan_record import ScanRecord, describe_scan
from restorer.settings import Settings

_PAGE = "/scans/<scan_id>/pages/<int:position>"
_TILE = f"{_PAGE}/tiles/<any(before,after,removed):layer>/<int:level>/<int:row>/<int:column>"


def create_json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def _get_display_mode() -> DisplayMode:
    mode: Any = request.args.get("display", "auto")
    if mode not in get_args(DisplayMode):
        abort(400, f"display={mode!r} is not one of {get_args(DisplayMode)}")
    return mode


def _get_integers[T](name: str, tuple_type: type[T]) -> T | None:
    """The query parameter `name`, which is integers separated by dots, or None if it is empty."""
    if not (text := request.args.get(name)):
        return None
    try:
        return msgspec.convert(text.split("."), tuple_type, strict=False)
    except msgspec.ValidationError as error:
        abort(400, f"invalid {name}={text!r}: {error}")


def _create_scan_response(scan_id: str, record: ScanRecord) -> Response:
    """The scan's details, with the settings that it has without its edits."""
    try:
        settings = load_job_inputs(record.result).settings
    except (
        ScanError
    ):  # format 1 lacks model and mask paths, which only previewing and applying need
        options = record.result.file_result.settings
        settings = Settings(strength=options["strength"], repair="repair_sensitivity" in options)
    inherited = {"id": scan_id, "strength": settings.strength, "repair": settings.repair}
    return create_json_response(describe_scan(record) | inherited)


class _Handlers:
    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._views, self._live = PageViewCache(), LiveRenderer()
        self._apply_task = ApplyTask(output_directory)

    def _load_record(self, scan_id: str) -> ScanRecord:
        try:
            target = decode_scan_id(scan_id)
        except ValueError:
            abort(404, f"malformed scan id {scan_id!r}")
        with open_journal(self._output_directory, "review") as journal:
            try:
                return ScanRecord.load(journal, target)
            except KeyError:
                abort(404, f"the journal has no result {target!r}")

    def _get_view(self, record: ScanRecord, position: int) -> PageView:
        if position >= len(record.get_page_layouts()):
            abort(404, f"the scan has no page at position {position}")
        return self._views.get(record, position)

    def get_page(self) -> Response:
        return Response(render_html_page(), mimetype="text/html")

    def get_listing(self) -> Response:
        cursor = _get_integers("cursor", tuple[int, int])
        # Copied first, so that a finished status never comes with the rows from before it.
        status = msgspec.to_builtins(self._apply_task.status)
        with open_journal(self._output_directory, "review") as journal:
            listing = list_scans(journal, cursor)
        return create_json_response(vars(listing) | {"apply_status": status})

    def get_scan(self, scan_id: str) -> Response:
        return _create_scan_response(scan_id, self._load_record(scan_id))

    def put_review(self, scan_id: str) -> Response:
        try:
            update = msgspec.json.decode(request.get_data(), type=ReviewUpdate)
        except ValueError as error:
            abort(400, f"invalid review: {error}")
        record = save_review(self._output_directory, self._load_record(scan_id), update)
        return _create_scan_response(scan_id, record)

    def post_apply(self) -> Response:
        self._apply_task.start()
        return create_json_response(self._apply_task.status, 202)

    def get_thumbnail(self, scan_id: str, position: int) -> Response:
        view, mode = self._get_view(self._load_record(scan_id), position), _get_display_mode()
        headers = {"X-Display-Mode": view.get_curve(mode).mode}
        return Response(
            encode_image(view.render_thumbnail(mode), ".bmp"), 200, headers, "image/bmp"
        )

    def get_repairs(self, scan_id: str, position: int) -> Response:
        view = self._get_view(self._load_record(scan_id), position)
        return create_json_response(view.find_repairs())

    def get_tile(
        self, scan_id: str, position: int, layer: Layer, level: int, row: int, column: int
    ) -> Response:
        """With an `edits` parameter, "after" is processed now, with the saved review's edits."""
        record, mode = self._load_record(scan_id), _get_display_mode()
        view, is_live = self._get_view(record, position), "edits" in request.args
        try:
            get_tile_window(view.layout.height, view.layout.width, level, row, column)
        except IndexError as error:
            abort(404, str(error))

        def read_tile(name: Literal["before", "after"]) -> ImageArray:
            if name == "after" and is_live:
                box = _get_integers("box", tuple[int, int, int, int])
                return self._live.render_tile(record, view, level, row, column, box)
            return view.get_pyramid(name).get_tile(level, row, column)

        pixels = view.render_layer(layer, mode, read_tile, level)
        return Response(encode_image(pixels, ".bmp"), mimetype="image/bmp")


def create_blueprint(output_directory: Path) -> Blueprint:
    blueprint, handlers = Blueprint("review", __name__), _Handlers(output_directory)
    blueprint.get("/")(handlers.get_page)
    blueprint.get("/scans")(handlers.get_listing)
    blueprint.get("/scans/<scan_id>")(handlers.get_scan)
    blueprint.put("/scans/<scan_id>/review")(handlers.put_review)
    blueprint.post("/apply")(handlers.post_apply)
    blueprint.get(f"{_PAGE}/thumbnail")(handlers.get_thumbnail)
    blueprint.get(f"{_PAGE}/repairs")(handlers.get_repairs)
    blueprint.get(_TILE)(handlers.get_tile)
    return blueprint
