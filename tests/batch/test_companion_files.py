"""Files that belong to a scan: sidecars, infrared files and protection masks."""

import numpy as np
import tifffile
from helpers import read_pixels, write_scan

from restorer.discovery import find_infrared_file, is_infrared_file


def test_sidecars_follow_their_scans(cli, source_directory, output_directory):
    for name in ("a.XMP", "box/b.tif.xmp", "orphan.xmp"):
        (source_directory / name).write_text(name)
    cli.clean(source_directory, output_directory, "--format", "png")
    paths = [path for path in output_directory.rglob("*") if path.suffix.lower() == ".xmp"]
    assert {path.name: path.read_text() for path in paths} == {
        "a.XMP": "a.XMP",
        "b.png.xmp": "box/b.tif.xmp",
    }
    assert "5 of 5" in cli.run("verify", output_directory).out

    (source_directory / "a.XMP").write_text("a new caption")
    statuses = cli.get_statuses(source_directory, output_directory, "--format", "png")
    assert set(statuses.values()) == {"current"}
    assert (output_directory / "a.XMP").read_text() == "a new caption"


def test_edited_copy_of_sidecar_stays_until_overwrite(cli, source_directory, output_directory):
    (source_directory / "a.xmp").write_text("original")
    cli.clean(source_directory, output_directory)
    (output_directory / "a.xmp").write_text("edited in the output")
    assert "sidecar" not in cli.run("clean", source_directory, output_directory).err
    (source_directory / "a.xmp").write_text("edited in the source")
    assert "a.xmp was not copied" in cli.run("clean", source_directory, output_directory).err
    assert (output_directory / "a.xmp").read_text() == "edited in the output"
    cli.clean(source_directory, output_directory, "--overwrite")
    assert (output_directory / "a.xmp").read_text() == "edited in the source"


def test_infrared_file_passes_through_and_outdates_only_repairs(
    cli, source_directory, output_directory
):
    infrared_path = write_scan(source_directory / "a_IR.tif", seed=7)
    unpaired_path = write_scan(source_directory / "lone_IR.tif", seed=8)
    assert find_infrared_file(source_directory / "a.tif").samefile(infrared_path)
    assert is_infrared_file(infrared_path) and not is_infrared_file(unpaired_path)

    for options, expected_status in ((["--format", "jpeg"], "current"), (["--repair"], "cleaned")):
        records = cli.clean(source_directory, output_directory, *options)
        assert (read_pixels(output_directory / "a_IR.tif") == read_pixels(infrared_path)).all()
        assert "noise" not in records["a_IR.tif"]["pages"][0]
        assert records["lone_IR.tif"]["pages"][0]["removed"] > 0
        tifffile.imwrite(infrared_path, tifffile.imread(infrared_path) // 2)
        statuses = cli.get_statuses(source_directory, output_directory, *options)
        assert (statuses["a.tif"], statuses["a_IR.tif"]) == (expected_status, "cleaned")


def test_protection_mask_keeps_pixels_and_outdates_its_scan(
    cli, source_directory, output_directory, tmp_path
):
    cli.clean(source_directory, output_directory)
    mask = np.zeros((96, 128), np.uint8)
    mask[10:50, 20:70] = 255
    (mask_directory := tmp_path / "protect").mkdir()
    tifffile.imwrite(mask_directory / "a.tif", mask)

    statuses = cli.get_statuses(source_directory, output_directory, "--protect", mask_directory)

    assert statuses == {"a.tif": "cleaned", "box/b.tif": "current", "box/c.tif": "current"}
    result, source = (read_pixels(each / "a.tif") for each in (output_directory, source_directory))
    assert (result == source)[mask > 0].all() and (result == source)[mask == 0].mean() < 0.1
