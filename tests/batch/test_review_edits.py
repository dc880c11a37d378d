"""What a run does with the decisions and edits of a review, and the delivery record."""

import csv
import hashlib
import shutil

import pytest
from helpers import ROOT, read_directory_contents, read_pixels, write_scan

from restorer.batch.database import hold_lock
from restorer.batch.journal import open_journal
from restorer.batch.reapply import apply_review_edits, load_job_inputs
from restorer.batch.reviews import Review, ReviewStore
from restorer.batch.worker import Worker
from restorer.edits import ProtectedRegion, ScanEdits
from restorer.version import __version__


def save_review(output_directory, target, **fields):
    with open_journal(output_directory, "review") as journal, journal.transaction():
        result = journal.get_results([target])[target].file_result
        checksums = {"source_sha256": result.source_sha256, "output_sha256": result.output_sha256}
        ReviewStore(journal.connection).save(target, Review(**checksums, **fields))


def list_cleaned(statuses):
    return sorted(name for name, status in statuses.items() if status == "cleaned")


def test_edits_override_rules_and_apply_to_their_scan_only(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    expected = read_directory_contents(output_directory)
    save_review(output_directory, "a.tif", edits=ScanEdits(strength=0.0))
    assert list_cleaned(cli.get_statuses(source_directory, output_directory)) == ["a.tif"]
    source_pixels = read_pixels(source_directory / "a.tif")
    assert (read_pixels(output_directory / "a.tif") == source_pixels).all()

    config_path = output_directory / "restorer.toml"
    config_path.write_text('[[rule]]\nmatch = "a.tif"\nstrength = 2\n')
    assert list_cleaned(cli.get_statuses(source_directory, output_directory)) == []
    (output_directory / "a.tif").unlink()
    assert cli.clean(source_directory, output_directory)["a.tif"]["settings"]["strength"] == 0

    config_path.unlink()
    save_review(output_directory, "a.tif")  # undo
    assert list_cleaned(cli.get_statuses(source_directory, output_directory)) == ["a.tif"]
    assert read_directory_contents(output_directory) == expected


def test_apply_uses_recorded_settings_beside_a_run(cli, source_directory, output_directory):
    options = ["--strength", 0.5, "--model", "fast", "--format", "png"]
    cli.clean(source_directory, output_directory, *options)
    shapes = (ProtectedRegion(x=10, y=20, width=30, height=40),)
    for target in ("a.png", "box/b.png"):
        save_review(output_directory, target, edits=ScanEdits(shapes=shapes))
    (source_directory / "box/b.tif").unlink()

    results = []
    with hold_lock(output_directory, "run"):
        apply_review_edits(output_directory, results.append)

    statuses = {result.source: result.status for result in results}
    assert statuses == {"a.tif": "cleaned", "box/b.tif": "failed"}
    is_equal = read_pixels(output_directory / "a.png") == read_pixels(source_directory / "a.tif")
    assert is_equal[20:60, 10:40].all() and is_equal[70:].mean() < 0.1
    assert list_cleaned(cli.get_statuses(source_directory, output_directory, *options)) == []


def test_inputs_are_recovered_from_format_1(tmp_path):
    released_directory = ROOT / "tests/compatibility/release-0.1.0/output-builtin"
    with open_journal(shutil.copytree(released_directory, tmp_path / "output"), "read") as journal:
        inputs = load_job_inputs(journal.get_results(["a.tif"])["a.tif"])
    assert (inputs.settings.model, inputs.settings.repair, inputs.save_masks) == (
        "standard",
        True,
        True,
    )


def test_accepted_result_is_redone_only_with_overwrite(cli, source_directory, output_directory):
    cli.clean(source_directory, output_directory)
    save_review(output_directory, "a.tif", decision="accepted")
    save_review(output_directory, "box/b.tif", decision="rejected")
    expected = (output_directory / "a.tif").read_bytes()

    records = cli.clean(source_directory, output_directory, "--strength", 0.5)
    assert (records["a.tif"]["status"], records["a.tif"]["decision"]) == ("kept", "accepted")
    assert records["box/b.tif"]["status"] == "cleaned"
    write_scan(source_directory / "a.tif", seed=9)
    output = cli.run("clean", source_directory, output_directory, "--strength", 0.5)
    assert "a.tif has changed since its result was accepted" in output.err
    assert (output_directory / "a.tif").read_bytes() == expected

    statuses = cli.get_statuses(
        source_directory, output_directory, "--strength", 0.5, "--overwrite"
    )
    assert list_cleaned(statuses) == ["a.tif"]
    record = cli.clean(source_directory, output_directory, "--strength", 0.5)["a.tif"]
    assert (record["status"], record["decision"]) == ("current", None)


def test_result_accepted_during_a_run_is_preserved(
    cli, source_directory, output_directory, monkeypatch
):
    cli.clean(source_directory, output_directory)
    expected, real_clean = (output_directory / "a.tif").read_bytes(), Worker.clean

    def accept_and_clean(*arguments):
        save_review(output_directory, "a.tif", decision="accepted")
        return real_clean(*arguments)

    monkeypatch.setattr(Worker, "clean", accept_and_clean)
    statuses = cli.get_statuses(source_directory, output_directory, "--strength", 0.5)
    assert statuses == {"a.tif": "kept", "box/b.tif": "cleaned", "box/c.tif": "cleaned"}
    assert (output_directory / "a.tif").read_bytes() == expected
    cli.run("verify", output_directory)


def test_delivery_record_describes_the_files_on_disk(
    cli, source_directory, output_directory, tmp_path
):
    (source_directory / "=Zürich.png").write_text("not an image")
    records = cli.clean(source_directory, output_directory, "--strength", 0.5, status=1)
    save_review(output_directory, "a.tif", decision="accepted", note='=1+1, "ok"')
    save_review(output_directory, "box/b.tif", decision="accepted")
    retouched_data = write_scan(output_directory / "box/b.tif", seed=9).read_bytes()
    (output_directory / "box/c.tif").unlink()

    cli.run("report", output_directory, "--csv", csv_path := tmp_path / "record.csv")

    with csv_path.open(encoding="utf-8-sig", newline="") as file:
        accepted, retouched, missing, failed = csv.DictReader(file)
    for key in ("source", "output", "source_sha256", "output_sha256", "time"):
        assert accepted[key] == records["a.tif"][key]
    assert (accepted["decision"], accepted["note"]) == ("accepted", '\'=1+1, "ok"')
    assert (accepted["version"], accepted["settings"]) == (__version__, "strength 0.5")
    expected_noise = records["a.tif"]["pages"][0]["noise"]["level"]
    assert float(accepted["noise"]) == pytest.approx(expected_noise, abs=0.01)
    assert (retouched["status"], retouched["decision"]) == ("retouched", "")
    assert retouched["output_sha256"] == hashlib.sha256(retouched_data).hexdigest()
    assert (missing["status"], missing["output_sha256"]) == ("missing", "")
    assert (failed["source"], failed["error"]) == ("'=Zürich.png", records["=Zürich.png"]["error"])

    cli.run("report", output_directory, "--csv", csv_path, status=2)
    for path in (source_directory / "a.tif", output_directory / "a.tif"):
        cli.run("report", output_directory, "--csv", path, "--overwrite", status=2)
        cli.run("verify", output_directory, "--manifest", path, "--overwrite", status=2)
