"""The served page in Chromium, against `restorer review --serve`."""

import numpy as np
import pytest
from helpers import read_directory_contents, read_pixels

AFTER_PANE = 0.75  # its center in the side-by-side view, as a fraction of the canvas's width


def test_repairs_are_rejected_previewed_and_applied(page, archive, start_server):
    sources = read_directory_contents(archive.scans)
    results = read_directory_contents(archive.output_directory)
    page.open(start_server(archive.output_directory)[1])
    page.press("n")
    page.wait_for_text("repair-status", "Repair 1 of 3")
    page.press("o")
    assert page.get_text("zoom-button") == "400%"
    x, y, _ = archive.specks[0]
    assert page.get_canvas_level(0.25) < 40 and page.get_canvas_level(AFTER_PANE) > 110

    page.press("x")
    assert page.get_text("right-label") == "After (preview)"
    assert page.get_canvas_level(AFTER_PANE) < 40
    page.press("z", modifier="CONTROL")
    assert page.get_canvas_level(AFTER_PANE) > 110
    page.press("y", modifier="CONTROL")
    page.press("a")
    assert "Apply them" in page.get_text("toast")

    page.press("ENTER", modifier="CONTROL")
    page.wait_for_text("toast", "Applied the edits to 1 scan.")
    page.wait_until_idle()
    assert page.get_text("right-label") == "After" and page.get_canvas_level(AFTER_PANE) < 40
    pixels = read_pixels(archive.output_directory / "dusty.tif")[..., 0] / 65535
    assert pixels[y, x] < 0.15 and all(pixels[y, x] > 0.4 for x, y, _ in archive.specks[1:])
    updated = read_directory_contents(archive.output_directory)
    assert [name for name in results if updated[name] != results[name]] == ["dusty.tif"]
    assert read_directory_contents(archive.scans) == sources
    page.press("a")
    assert page.get_text("progress-text") == "1 of 4 reviewed"


def test_decisions_are_undone_and_survive_a_restart(page, archive, start_server):
    process, url = start_server(archive.output_directory)
    page.open(url)
    page.press("t", "Curator: <b>keep</b>, a/r", "ENTER", "a")
    second_name = page.get_text("scan-name")
    page.press("r")
    assert second_name != "dusty.tif" and page.get_text("progress-text") == "2 of 4 reviewed"
    page.press("z", modifier="CONTROL")
    assert (page.get_text("scan-name"), page.get_text("scan-state")) == (second_name, "To review")
    process.kill()
    process.wait()
    page.press("r")
    assert page.get_text("toast").startswith(("Not saved", "The server does not respond"))
    assert page.get_text("scan-state") == "To review"

    page.open(start_server(archive.output_directory)[1])
    assert page.get_text("progress-text") == "1 of 4 reviewed"
    page.press("f", "f")
    assert page.get_listed_names() == ["dusty.tif"]
    assert page.evaluate("note.value") == "Curator: <b>keep</b>, a/r"
    page.press("q")
    assert (page.get_text("scan-state"), page.get_text("strength-value")) == ("Edited", "0.90")


def test_tools_and_layout_on_a_rotated_page(page, archive, client, start_server):
    page.open(start_server(archive.output_directory)[1])
    page.press("/", "pages", "ENTER")
    page.press(".")
    page.press("b", "1")
    # Stored pixels get lighter to the right, which orientation 6 turns into downward.
    upper, lower = (page.get_canvas_level(0.5, offset=(0, y)) for y in (-70, 70))
    assert lower - upper == pytest.approx(0.3 * 255 * 140 / 160, abs=8)

    page.press("p", "ENTER", "DOWN", "DOWN", "RIGHT", "ENTER", "h")
    actions = page.create_actions().move_to_element_with_offset(page.find("#canvas"), 10, -50)
    actions.click_and_hold().move_by_offset(0, 20).release().perform()
    page.wait_until_idle()
    region, stroke = client.get_scan("pages.tif")["review"]["edits"]["shapes"]
    expected = {"page": 1, "x": 80, "y": 36, "width": 9, "height": 5}
    assert region == {"type": "protected_region", **expected}
    assert np.allclose([stroke["points"][0], stroke["points"][-1]], [(30, 30), (50, 30)], atol=1)

    page.press("ESCAPE")
    page.resize(1366, 640, zoom=2)
    page.press("0")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.find("#canvas").size == {"width": 683, "height": pytest.approx(240, abs=25)}
    for key, selector in (("0", "#accept-button"), ("/", "#failure-button"), ("t", "#note")):
        page.press(key)
        assert page.evaluate(
            f"(e => e.contains(document.elementFromPoint(...(b => [b.x + 5, b.y + 5])"
            f"(e.getBoundingClientRect()))))(document.querySelector('{selector}'))"
        ), selector
        page.press("ESCAPE")
    unnamed = [
        control.get_attribute("outerHTML")
        for control in page.driver.find_elements("css selector", "header button, #toolbar :enabled")
        if control.is_displayed() and not control.accessible_name
    ]
    assert unnamed == []
