"""Run the installed command over public test files, and check what comes out.

python benchmarks/formats.py DIRECTORY...

At strength 0 every result must decode as its source does, and must keep every tag that exiftool
reads, except those that describe storage. A directory's manifest.json, if any, gives each file's
reference pixels, or null if it must be refused. So must every file in a directory named *corrupt*.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from restorer.formats.io import open_scan

STORAGE_TAGS = re.compile(
    r"SourceFile|ExifTool:|System:|Composite:|XMP-xmpMM:(History|InstanceID|DerivedFrom)|PNG:ModifyDate|"
    r""
    r".*:(File\w+|\w*Offsets?|\w*ByteCounts|RowsPerStrip|Interlace|SignificantBits|PaletteHistogram|"
    r"FillOrder|EncodingProcess|YCbCr\w+|ReferenceBlackWhite|JPEG\w+|(Other|Preview)Image\w*|Predictor|Comment|VP8\w+)$"
)


def read_main_page(path):
    with open_scan(path) as scan:
        return scan.main_page.read(0, scan.main_page.height), scan.main_page.max_value or 1


def read_tags(directory):
    listing = subprocess.run(
        ["exiftool", "-j", "-n", "-G1", "-q", "-r", "-ext", "*", directory], capture_output=True
    ).stdout
    return {
        Path(each["SourceFile"]).relative_to(directory).as_posix(): each
        for each in json.loads(listing or "[]")
    }


def find_problems(source, result, expected, is_exact):
    (before, max_value), (after, _) = read_main_page(source), read_main_page(result)
    if before.shape != after.shape or before.dtype != after.dtype:
        yield "shape or depth changed"
    elif is_exact and not np.array_equal(before, after, equal_nan=True):
        yield "pixels changed at strength 0"
    if expected:
        reference = np.atleast_3d(np.load(source.parent / expected["truth"]))
        if np.abs(before - reference.astype(float)).mean() > expected["tolerance"] * max_value:
            yield "misread"
    if result.read_bytes()[:2] in (b"II", b"MM"):
        checks = [
            subprocess.run(["tiffinfo", "-D", path], capture_output=True)
            for path in (source, result)
        ]
        if checks[1].stderr.count(b"\n") > checks[0].stderr.count(b"\n"):
            yield f"tiffinfo: {checks[1].stderr.decode()}"


def check_directory(directory, strength):
    manifest = (
        json.loads(path.read_text()) if (path := directory / "manifest.json").exists() else {}
    )
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            "restorer",
            "clean",
            directory,
            output_directory,
            "--json",
            "--strength",
            strength,
        ]
        records = list(
            map(json.loads, subprocess.run(command, capture_output=True).stdout.splitlines())
        )
        for record in records:
            if record["status"] == "skipped":
                print(f"  {record['source']}: skipped: {record['error']}")
        records = [record for record in records if record["status"] != "skipped"]
        before, after, passed_count = read_tags(directory), read_tags(output_directory), 0
        for record in records:
            name = record["source"]
            must_refuse = (
                "corrupt" in str(directory / name)
                or manifest.get(name, {"truth": ""})["truth"] is None
            )
            if must_refuse or record["status"] == "failed":
                problems = (
                    []
                    if must_refuse and record["status"] == "failed"
                    else [record["error"] or "accepted"]
                )
            else:
                problems = list(
                    find_problems(
                        directory / name,
                        Path(output_directory, name),
                        manifest.get(name),
                        strength == "0",
                    )
                )
                problems += [
                    f"{tag}: {value} -> {after[name].get(tag)}"
                    for tag, value in before[name].items()
                    if not STORAGE_TAGS.match(tag) and after[name].get(tag) != value
                ]
            passed_count += not problems
            if problems:
                print(f"  {name}: {'; '.join(problems)}")
    print(f"{directory.name}, strength {strength}: {passed_count} of {len(records)} passed")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        for value in ("0", "1"):
            check_directory(Path(argument), value)
