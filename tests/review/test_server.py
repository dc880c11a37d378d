"""The server's guards, and its contract with the journal and with `restorer clean`."""

import shutil
from urllib.parse import urlsplit

import numpy as np
import psutil
import tifffile
from helpers import (
    ROOT,
    add_dust,
    add_noise,
    load_test_image,
    quantize_image,
    read_pixels,
    requires_posix,
    run_clean,
    run_cli,
)

from restorer.batch.database import hold_lock
from restorer.review.catalog import encode_scan_id


def test_server_listens_on_loopback_with_a_new_token(archive, start_server):
    (process, url), (_, other_url) = (start_server(archive.output_directory) for _ in range(2))
    owner = psutil.Process(process.pid)
    sockets = [each for one in (owner, *owner.children()) for each in one.net_connections()]
    listeners = [tuple(each.laddr) for each in sockets if each.status == "LISTEN"]
    assert listeners == [("127.0.0.1", urlsplit(url).port)]
    assert len(urlsplit(url).path) > 32 and urlsplit(url).path != urlsplit(other_url).path


def test_serve_requires_a_journal(tmp_path):
    assert "has no journal" in run_cli("review", tmp_path, "--serve", status=2).stderr


def test_wrong_token_host_and_origin_are_refused(client):
    for path in ("/", "/scans", "/other/", "/tokenx/scans", "/tök/"):
        assert client.http.get(f"http://127.0.0.1:8000{path}").status_code == 403
    for headers in (
        {"Host": "example.test:8000"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:8001"},
        {"Origin": "null"},
    ):
        client.request("scans", status=403, headers=headers)
        client.request("apply", "POST", status=403, headers=headers)
    client.request("scans", headers={"Origin": "http://127.0.0.1:8000"})


def test_only_results_in_the_journal_are_served(archive, client):
    shutil.copy(archive.scans / "dusty.tif", archive.output_directory / "untracked.tif")
    for target in (b"untracked.tif", b"../scans/dusty.tif", b".restorer/journal.sqlite"):
        client.request(f"scans/{encode_scan_id(target)}/pages/0/thumbnail", status=404)
    for path in ("dusty.tif", "../dusty.tif", "scans/é"):
        client.request(path, status=404)


@requires_posix
def test_link_in_place_of_a_result_is_not_followed(archive, client):
    (path := archive.output_directory / "dusty.tif").unlink()
    path.symlink_to(archive.scans / "pages.tif")
    scan = client.get_scan("dusty.tif")
    assert not scan["has_result"]
    client.request(f"scans/{scan['id']}/pages/0/tiles/after/0/0/0", status=422)
    assert "missing" in client.save_review(scan, 409, decision="accepted")["error"]


def test_invalid_requests_name_the_parameter(client):
    scan = client.get_scan("dusty.tif")
    assert "strength" in client.save_review(scan, 400, edits={"strength": 3})["error"]
    assert "decision" in client.save_review(scan, 400, decision="maybe")["error"]
    for path, status, expected in (
        ("0/tiles/after/0/9/0", 404, "row=9"),
        ("0/tiles/after/9999/0/0", 404, "level=9999"),
        ("1/thumbnail", 404, "position 1"),
        ("0/thumbnail?display=x", 400, "display='x'"),
    ):
        assert expected in client.request(f"scans/{scan['id']}/pages/{path}", status=status).text
    assert client.get_scan("dusty.tif")["review"]["revision"] == 0


def test_changed_result_loses_its_acceptance(archive, client):
    scan = client.save_review(client.get_scan("dusty.tif"), decision="accepted")
    assert client.get_rows()["dusty.tif"]["decision"] == "accepted"
    assert client.get_tile(scan).any()
    tifffile.imwrite(archive.output_directory / "dusty.tif", np.zeros((360, 800), np.uint8))
    assert client.get_rows()["dusty.tif"]["decision"] is None
    assert "has changed" in client.save_review(scan, 409, decision="accepted")["error"]
    retouched = client.get_scan("dusty.tif")
    assert not client.get_tile(retouched).any() and "was accepted" in retouched["notices"][1]
    client.save_review(retouched, decision="accepted")
    assert client.get_rows()["dusty.tif"]["decision"] == "accepted"


def test_concurrent_review_is_not_overwritten(client):
    scan = client.get_scan("dusty.tif")
    client.save_review(scan, note="first")
    assert "Another window" in client.save_review(scan, 409, note="second")["error"]
    assert client.get_scan("dusty.tif")["review"]["note"] == "first"


def test_review_is_saved_and_listed_while_a_run_holds_the_lock(archive, client):
    cursor = client.request("scans").json["cursor"]
    assert client.request(f"scans?cursor={cursor}").json["scans"] == []
    with hold_lock(archive.output_directory, "run"):
        client.save_review(client.get_scan("pages.tif"), decision="rejected")
        (row,) = client.request(f"scans?cursor={cursor}").json["scans"]
    assert (row["name"], row["decision"]) == ("pages.tif", "rejected")


def test_preview_of_a_rejection_changes_only_that_repair(client):
    scan = client.get_scan("dusty.tif")
    smallest = client.request(f"scans/{scan['id']}/pages/0/repairs").json[-1]
    shape = {"type": "rejected_repair", "contours": smallest["contours"]}
    scan = client.save_review(scan, edits={"shapes": [shape]})
    for tile, expected in (("0/0/0", None), ("0/0/1", (300, 188)), ("1/0/0", (150, 350))):
        saved, preview = (client.get_tile(scan, f"after/{tile}{query}") for query in ("", "?edits"))
        changed = np.argwhere(saved != preview)
        if expected:
            assert (
                preview[expected] < 80 < saved[expected] and np.abs(changed - expected).max() < 10
            )
        else:
            assert not len(changed)


def test_preview_matches_what_clean_applies(archive, client):
    (x, y, _), (other_x, other_y, _), _ = archive.specks
    shapes = [
        {"type": "protected_region", "x": x - 20, "y": y - 20, "width": 40, "height": 40},
        {"type": "brush_stroke", "points": [[other_x, other_y]], "radius": 6},
    ]
    edits = {"strength": 0.5, "shapes": shapes}
    scan = client.save_review(client.get_scan("dusty.tif"), edits=edits)
    tiles = ["after/0/0/0", "after/0/0/1", "after/1/0/0"]
    saved = client.get_tile(scan)
    previews = [client.get_tile(scan, f"{tile}?edits=1").astype(int) for tile in tiles]
    assert np.abs(previews[0] - saved).mean() > 1
    partial = client.get_tile(scan, "after/0/0/0?edits=1&box=64.128.256.320")
    assert np.abs(previews[0] - partial)[64:256, 128:320].max() <= 3
    assert np.array_equal(partial[:64], saved[:64])

    statuses = archive.clean()
    assert [name for name, status in statuses.items() if status == "cleaned"] == ["dusty.tif"]
    scan = client.get_scan("dusty.tif")
    assert not scan["is_pending"]
    for tile, preview in zip(tiles, previews, strict=True):
        difference = np.abs(preview - client.get_tile(scan, tile))
        assert difference.mean() < 0.15 and difference.max() <= 3, tile
    source, result = (read_pixels(each / "dusty.tif") for each in vars(archive).values())
    protected = np.s_[y - 20 : y + 20, x - 20 : x + 20]
    assert np.array_equal(result[protected], source[protected])
    assert result[other_y, other_x] > 0.4 * 65535
    last_x, last_y, _ = archive.specks[2]
    assert result[last_y, last_x] > 0.4 * 65535


def test_preview_without_repair_shows_the_detected_defects_again(create_client, tmp_path):
    dusty = quantize_image(add_dust(add_noise(load_test_image("chelsea"), level=6)))
    tifffile.imwrite(source_path := tmp_path / "a.tif", dusty)
    run_clean(source_path, tmp_path / "out", "--model", "fast", "--repair")
    client = create_client(tmp_path / "out")
    scan = client.save_review(client.get_scan("a.tif"), edits={"repair": False})
    saved, preview = (client.get_tile(scan, f"after/0/0/0{query}") for query in ("", "?edits"))
    is_dust = dusty > 0.87 * 65535
    assert np.median(saved[is_dust]) < 170 and np.median(preview[is_dust]) > 210


def test_reduced_and_converted_result_lines_up_with_its_source(archive, create_client, tmp_path):
    source_path, output_directory = archive.scans / "dusty.tif", tmp_path / "access"
    run_clean(source_path, output_directory, "--strength", 0, "--max-side", 400, "--format", "webp")
    client = create_client(output_directory)
    scan = client.get_scan("dusty.tif")
    before, after = (client.get_tile(scan, f"{layer}/0/0/0") for layer in ("before", "after"))
    x, y, _ = archive.specks[0]
    assert after[y, x] < 40 and np.abs(before.astype(int) - after).mean() < 5


def test_released_output_directory_is_reviewed(create_client, tmp_path):
    released = ROOT / "tests/compatibility/release-0.1.0/output-finetuned"
    client = create_client(output_directory := shutil.copytree(released, tmp_path / "out"))
    name = next(iter(client.get_rows()))
    scan = client.save_review(client.get_scan(name), decision="accepted", note="migrated")
    assert client.get_tile(scan).any()
    assert create_client(output_directory).get_rows()[name]["decision"] == "accepted"
