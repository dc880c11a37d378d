"""What a run redoes, keeps and refuses to replace."""

import hashlib
import os
import shutil

import pytest
import tifffile
from helpers import load_test_image, quantize_image, read_directory_contents, write_scan

import restorer.batch.journal
import restorer.batch.source_identity
from restorer.batch.journal import open_journal
from restorer.models.serialization import WEIGHTS_DIRECTORY

pytestmark = pytest.mark.wine
SCAN_NAMES = ["a.tif", "box/b.tif", "box/c.tif"]


def expect_all(status):
    return dict.fromkeys(SCAN_NAMES, status)


def modify_keeping_size_and_mtime(path):
    stat = path.stat()
    with path.open("r+b") as file:
        file.seek(stat.st_size // 2)
        file.write(bytes(64))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_rerun_redoes_only_outdated_results(cli, source_directory, output_directory, tmp_path):
    record = cli.clean(source_directory, output_directory)["a.tif"]
    assert (
        record["source_sha256"]
        == hashlib.sha256((source_directory / "a.tif").read_bytes()).hexdigest()
    )
    assert record["pages"][0]["noise"]["level"] > 5
    write_scan(source_directory / "a.tif", seed=9)
    (output_directory / "box/b.tif").unlink()
    os.utime(output_directory / "box/c.tif")
    os.utime(source_directory / "box/c.tif")
    statuses = cli.get_statuses(source_directory, output_directory, "--tile", 64)
    assert statuses == expect_all("cleaned") | {"box/c.tif": "current"}
    model_path = shutil.copy(WEIGHTS_DIRECTORY / "fast.safetensors", tmp_path / "mine.safetensors")
    for options in (["--strength", 0.5], ["--strength", 0.5, "--model", model_path]):
        assert cli.get_statuses(source_directory, output_directory, *options) == expect_all(
            "cleaned"
        )
    shutil.copy(WEIGHTS_DIRECTORY / "standard.safetensors", model_path)
    assert cli.get_statuses(source_directory, output_directory, *options) == expect_all("cleaned")


@pytest.mark.parametrize("relocate", [os.rename, shutil.copytree])
def test_relocated_archive_is_current_and_read_once(
    relocate, cli, source_directory, output_directory, monkeypatch
):
    cli.clean(source_directory, output_directory)
    relocate(source_directory, moved := source_directory.with_name("moved"))
    assert cli.get_statuses(moved, output_directory) == expect_all("current")
    for module in (restorer.batch.source_identity, restorer.batch.journal):
        monkeypatch.setattr(module, "compute_sha256", lambda path: pytest.fail(f"{path} was read"))
    assert cli.get_statuses(moved, output_directory) == expect_all("current")


@pytest.mark.parametrize("second_box_name", ["box2", "box1"], ids=["other_path", "same_path"])
def test_second_box_does_not_replace_results_of_unmounted_box(
    second_box_name, cli, output_directory, tmp_path
):
    for seed, name in enumerate(["box1", "box2"]):
        os.utime(write_scan(tmp_path / name / "0001.tif", seed), (1e9, 1e9))
    cli.clean(tmp_path / "box1", output_directory)
    expected = read_directory_contents(output_directory)
    (tmp_path / "box1").rename(tmp_path / "unmounted")
    second_box = (tmp_path / "box2").rename(tmp_path / second_box_name)

    assert (
        "the result of another scan"
        in cli.clean(second_box, output_directory, status=1)["0001.tif"]["error"]
    )
    assert read_directory_contents(output_directory) == expected
    assert cli.get_statuses(second_box, output_directory, "--overwrite") == {"0001.tif": "cleaned"}


def test_edit_is_recognized_in_archive_restored_to_its_path(
    cli, source_directory, output_directory
):
    cli.clean(source_directory, output_directory)
    shutil.copytree(source_directory.rename(source_directory.with_name("backup")), source_directory)
    write_scan(source_directory / "a.tif", seed=9)
    assert cli.get_statuses(source_directory, output_directory) == expect_all("current") | {
        "a.tif": "cleaned"
    }


@pytest.mark.skipif(os.name != "posix", reason="requires the inode change time")
def test_source_edit_that_keeps_size_and_mtime_is_cleaned(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    modify_keeping_size_and_mtime(source_directory / "a.tif")
    assert cli.get_statuses(source_directory, output_directory)["a.tif"] == "cleaned"


def test_newer_builtin_weights_need_refresh(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    with open_journal(output_directory, "review") as journal:
        journal.connection.execute("UPDATE results SET weights = 'older'")
    assert (
        "3 results were made with older weights: --refresh"
        in cli.run("clean", source_directory, output_directory).out
    )
    assert cli.get_statuses(source_directory, output_directory, "--refresh") == expect_all(
        "cleaned"
    )


def test_untracked_and_retouched_files_stay_until_overwrite(
    cli, source_directory, output_directory
):
    write_scan(output_directory / "a.tif", seed=7)
    assert cli.get_statuses(source_directory, output_directory, status=1)["a.tif"] == "failed"
    write_scan(output_directory / "box/b.tif", seed=8)
    contents = read_directory_contents(output_directory)
    assert cli.get_statuses(source_directory, output_directory, status=1)["box/b.tif"] == "kept"
    assert (
        cli.get_statuses(source_directory, output_directory, "--strength", 0.5, status=1)[
            "box/b.tif"
        ]
        == "failed"
    )
    assert [
        read_directory_contents(output_directory)[name] == contents[name] for name in SCAN_NAMES
    ] == [
        True,
        True,
        False,
    ]
    assert "box/b.tif: changed" in cli.run("verify", output_directory, status=1).out
    cli.clean(source_directory, output_directory, "--overwrite")
    cli.run("verify", output_directory)


def test_retouch_that_keeps_size_and_mtime_survives(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    modify_keeping_size_and_mtime(output_directory / "a.tif")
    expected = (output_directory / "a.tif").read_bytes()
    assert (
        "retouched"
        in cli.clean(source_directory, output_directory, "--strength", 0.5, status=1)["a.tif"][
            "error"
        ]
    )
    assert cli.get_statuses(source_directory, output_directory)["a.tif"] == "kept"
    assert (output_directory / "a.tif").read_bytes() == expected

    modify_keeping_size_and_mtime(output_directory / "box/b.tif")
    statuses = cli.get_statuses(source_directory, output_directory, "--overwrite")
    assert statuses == expect_all("cleaned") | {"box/c.tif": "current"}


@pytest.mark.parametrize("link_type", ["hard", "symbolic"])
def test_no_option_writes_over_a_source(
    link_type, cli, create_symlink, source_directory, output_directory
):
    expected = read_directory_contents(source_directory)
    output_directory.mkdir()
    if link_type == "hard":
        (output_directory / "a.tif").hardlink_to(source_directory / "a.tif")
    else:
        create_symlink(output_directory / "a.tif", source_directory / "a.tif")
    create_symlink(output_directory / "box", source_directory / "box")
    assert cli.get_statuses(
        source_directory, output_directory, "--overwrite", status=1
    ) == expect_all("failed")
    cli.run("clean", source_directory, source_directory, "--overwrite", status=2)
    cli.run("clean", source_directory / "a.tif", source_directory, "--overwrite", status=1)
    assert read_directory_contents(source_directory) == expected


def test_manifest_does_not_replace_a_file(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    cli.run("verify", output_directory, "--manifest", source_directory / "a.tif", status=2)


@pytest.mark.parametrize("is_moved", [False, True])
def test_swapped_arguments_are_refused(is_moved, cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory, "--format", "png")
    source_directory = (
        source_directory.rename(source_directory.with_name("moved"))
        if is_moved
        else source_directory
    )
    expected = read_directory_contents(source_directory)
    for source, target in (
        (output_directory, source_directory),
        (output_directory / "box", source_directory / "box"),
        (output_directory / "a.png", source_directory),
    ):
        output = cli.run("clean", source, target, "--overwrite", "--format", "tiff", status=2)
        assert "swapped" in output.err
    assert read_directory_contents(source_directory) == expected and not list(
        source_directory.rglob(".restorer")
    )


def test_results_can_be_sources_and_a_copy_can_lie_beside_its_source(
    cli, source_directory, output_directory, tmp_path
):
    cli.clean(source_directory, output_directory)
    for status in ("cleaned", "current"):
        assert cli.get_statuses(output_directory, tmp_path / "second") == expect_all(status)
        assert cli.get_statuses(
            source_directory / "a.tif", source_directory, "--format", "png"
        ) == {"a.tif": status}


def test_subdirectory_shares_the_journal_of_its_archive(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    assert cli.get_statuses(source_directory / "box", output_directory / "box") == {
        "b.tif": "current",
        "c.tif": "current",
    }
    write_scan(source_directory / "box/b.tif", seed=9)
    write_scan(source_directory / "new/d.tif")
    assert (
        cli.clean(source_directory / "box", output_directory / "box")["b.tif"]["output"] == "b.tif"
    )
    cli.clean(source_directory / "new", output_directory / "new")

    assert set(cli.get_statuses(source_directory, output_directory).values()) == {"current"}
    assert list(output_directory.rglob(".restorer")) == [output_directory / ".restorer"]
    assert "4 of 4" in cli.run("verify", output_directory).out
    assert "2 of 2" in cli.run("verify", output_directory / "box").out


def test_archive_imports_the_journal_of_its_subdirectory(cli, source_directory, output_directory):
    cli.clean(source_directory / "box", output_directory / "box")
    assert cli.get_statuses(source_directory, output_directory) == expect_all("current") | {
        "a.tif": "cleaned"
    }
    cli.clean(source_directory, output_directory, "--strength", 0.5)
    assert set(
        cli.get_statuses(
            source_directory / "box", output_directory / "box", "--strength", 0.5
        ).values()
    ) == {"current"}
    cli.run("verify", output_directory / "box")


def test_other_box_copied_into_the_same_directory_is_not_an_edit(
    cli, source_directory, output_directory
):
    cli.clean(source_directory, output_directory)
    paths = [source_directory / name for name in SCAN_NAMES[1:]]
    for path in paths:  # a batch edit of the tone curve
        tifffile.imwrite(path, tifffile.imread(path) // 2)
    statuses = cli.get_statuses(source_directory, output_directory)
    assert statuses == expect_all("cleaned") | {"a.tif": "current"}

    expected = read_directory_contents(output_directory)
    for path in paths:
        tifffile.imwrite(path, quantize_image(load_test_image("coins")[:96, :128]))
    statuses = cli.get_statuses(source_directory, output_directory, status=1)
    assert statuses == expect_all("failed") | {"a.tif": "current"}
    assert read_directory_contents(output_directory) == expected
