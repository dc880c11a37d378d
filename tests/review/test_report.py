"""The offline report in Chromium."""

import os
import shutil

import cv2
import numpy as np
import tifffile
from helpers import run_cli

from restorer.review.report import write_report


def open_report(page, archive, crop_count=100):
    page.open(write_report(archive.output_directory, crop_count)[0].as_uri())


def test_report_explains_its_ranking_and_crops(page, archive):
    page.open(run_cli("review", archive.output_directory, "--crops", 1).stdout.split()[-1])
    assert page.get_listed_names()[:2] == ["bad.tif", "dusty.tif"]
    assert page.get_text("scan-name") == "dusty.tif"
    assert page.get_text("rank-reason").startswith("Rank 1 of 4: repairs replaced")
    assert page.get_text("view-status").startswith("A 512 × 360 crop, 64% of the page")  # noqa: RUF001
    assert page.get_text("repair-status").startswith("2 of the page's 3 repairs in this crop")
    assert not page.find("#problem").is_displayed()
    assert not page.find("#accept-button").is_displayed()
    page.press("LEFT")
    assert page.evaluate("split.value") == "45"
    page.press("DOWN")
    assert "--crops 2" in page.find("#problem").text
    assert "grain" in page.get_text("facts")
    page.find("#failure-button").click()
    assert page.get_listed_names() == ["bad.tif"]
    assert "unrecognized image format" in page.find("#problem").text


def test_filter_and_focus(page, archive):
    open_report(page, archive)
    for query in ("Zürich", "zurich 1912"):
        page.press("/", query)
        assert page.get_listed_names() == [archive.long_name]
        page.press("ESCAPE")
        assert len(page.get_listed_names()) == 5
    name = page.find("[aria-selected=true] .name")
    assert name.get_property("scrollWidth") <= name.get_property("clientWidth")
    page.press("/", ".tif")
    page.find("[title='pages.tif']").click()
    page.press(".")  # a shortcut, which the filter must not receive
    assert page.find("#name-filter").get_property("value") == ".tif"
    assert "80 × 160" in page.get_text("facts")  # noqa: RUF001
    assert not page.find("#problem").is_displayed()
    page.press("/", archive.markup_name[:6], "ENTER")
    assert page.get_text("scan-name") == archive.markup_name


def test_missing_source_is_reported_and_the_result_is_shown(page, archive):
    shutil.rmtree(archive.scans)
    open_report(page, archive)
    assert f"The source is missing: {archive.scans / 'dusty.tif'}" in page.get_text("notices")
    assert (page.get_text("left-label"), page.get_text("right-label")) == ("", "After")
    assert not page.find("#problem").is_displayed()


def test_retouch_with_unchanged_size_and_mtime_replaces_the_crop(archive):
    page_path, _ = write_report(archive.output_directory, 1)
    result_path = archive.output_directory / "dusty.tif"
    stat = result_path.stat()
    tifffile.memmap(result_path)[:] = 0
    os.utime(result_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    write_report(archive.output_directory, 1)
    (crop_path,) = page_path.parent.glob("*-after.png")
    assert not np.any(cv2.imread(str(crop_path)))
    assert "The result was retouched" in page_path.read_text("utf-8")
