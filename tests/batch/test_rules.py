"""The configuration file, and the precedence of settings."""

import pytest
from helpers import read_pixels

from restorer.batch.rules import compile_pattern, load_config
from restorer.discovery import normalize_name
from restorer.errors import UsageError

CONFIG_TEXT = """\
strength = 0.8  # Zürich

[[rule]]
match = "box/*"
strength = 0.5
format = "png"

[[rule]]
match = "c.tif"
exclude = true
"""


def write_config(directory, text, encoding="utf-8", newline="\n"):
    directory.mkdir(exist_ok=True)
    (path := directory / "restorer.toml").write_text(text, encoding, newline=newline)
    return path


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("plates/*", "plates/a.tif", True),
        ("plates/*", "plates/1920/a.tif", True),
        ("plates/*", "box/plates/a.tif", False),
        ("plates/*", "plates2/a.tif", False),
        ("plates", "box/plates/a.tif", True),
        ("plates/", "plates/a.tif", True),
        ("./a.tif", "box/a.tif", False),
        ("/a.tif", "a.tif", True),
        ("*.JPG", "box/a.jpg", True),
        ("box/*.tif", "box/sub/a.tif", False),
        ("box/**/*.tif", "box/a.tif", True),
        ("box/**/*.tif", "box/sub/sub/a.tif", True),
        ("plates\\*", "Plates/a.tif", True),
        ("Box [1]/*", "Box [1]/a.tif", True),
        ("00[1-3]?.tif", "0027.tif", True),
        ("00[!1-3]?.tif", "0027.tif", False),
        ("a+b (1).tif", "a+b (1).tif", True),
        ("Zürich/*", "Zu\u0308rich/a.tif", True),
    ],
)
def test_pattern_matching(pattern, name, expected):
    assert bool(compile_pattern(pattern).match(normalize_name(name))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_loads_as_notepad_saves_it(encoding, tmp_path):
    config = load_config(write_config(tmp_path, CONFIG_TEXT, encoding, "\r\n"))
    assert config.options == {"strength": 0.8}
    assert [rule.patterns for rule in config.rules] == [["box/*"], ["c.tif"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("strenght = 1", "unknown key 'strenght': did you mean strength"),
        ('[[rule]]\nmatch = "a"\nrepiar = true', "rule 1: unknown key 'repiar'"),
        ('[[rule]]\nmatch = "a"\njobs = 2', "jobs applies to the whole run"),
        ("[[rule]]\nrepair = true", "match must be a pattern"),
        ('[rule]\nmatch = "a"', "double brackets"),
        ('[[rule]]\nmatch = "a"\nexclude = "no"', "exclude must be true or false"),
        ('[[rule]]\nmatch = "a"', "has no effect"),
        ('[[rule]]\nmatch = "box\\targets"\nexclude = true', "write / in place"),
        ("exclude = true", "belongs to a rule"),
        ("strength = 7", "strength"),
        ('[[rule]]\nmatch = "plates\\*"', "write / in paths"),
        ("\n# Zürich", "line 2 is not UTF-8"),
    ],
)
def test_invalid_config_names_the_cause(text, expected, tmp_path):
    with pytest.raises(UsageError, match=expected):
        load_config(write_config(tmp_path, text, "cp1252"))


def test_rules_override_options_which_override_the_file(cli, source_directory, output_directory):
    write_config(output_directory, CONFIG_TEXT)
    for options, expected in (([], 0.8), (["--strength", 1], 1.0)):
        records = cli.clean(source_directory, output_directory, "--dry-run", *options)
        assert records["a.tif"]["settings"] == {"strength": expected}
        assert records["box/b.tif"]["settings"] == {"strength": 0.5, "format": "png"}
        assert records["box/c.tif"]["status"] == "excluded"
    text = cli.run("clean", source_directory, output_directory, "--dry-run").out
    assert "box/b.tif -> box/b.png: strength 0.5, format png; model standard" in text
    assert "box/c.tif is excluded by rule 2 (c.tif)" in text


def test_no_repair_overrides_the_file(cli, source_directory, output_directory, tmp_path):
    options = ["--config", write_config(tmp_path, "repair = true"), "--dry-run"]
    assert cli.clean(source_directory, output_directory, *options)["a.tif"]["settings"]["repair"]
    record = cli.clean(source_directory, output_directory, *options, "--no-repair")["a.tif"]
    assert "repair" not in record["settings"]


def test_changed_rule_outdates_only_its_scans(cli, source_directory, output_directory, tmp_path):
    cli.clean(source_directory, output_directory)
    rules = '[[rule]]\nmatch = "box"\nstrength = 0.5\nmodel = "fast"\n'
    rules += '[[rule]]\nmatch = "c.tif"\nstrength = 1\nmodel = "standard"\n'
    write_config(output_directory, rules + '[[rule]]\nmatch = "plates/*"\nrepair = true\n')

    output = cli.run("clean", source_directory, output_directory, "--dry-run")
    assert "rule 3 (plates/*) matches no scan" in output.err
    statuses = cli.get_statuses(source_directory, output_directory)
    assert statuses == {"a.tif": "current", "box/b.tif": "cleaned", "box/c.tif": "current"}
    statuses = cli.get_statuses(source_directory / "box", output_directory / "box")
    assert set(statuses.values()) == {"current"}

    cli.clean(source_directory, tmp_path / "expected", "--strength", 0.5, "--model", "fast")
    expected = read_pixels(tmp_path / "expected/box/b.tif")
    assert (read_pixels(output_directory / "box/b.tif") == expected).all()


def test_config_saved_with_txt_suffix_is_reported(cli, source_directory, output_directory):
    write_config(output_directory, CONFIG_TEXT).rename(output_directory / "restorer.toml.txt")
    assert "rename it" in cli.run("clean", source_directory, output_directory, status=2).err


def test_options_without_effect_are_named_and_outdate_nothing(
    cli, source_directory, output_directory
):
    cli.clean(source_directory, output_directory)
    options = ["--quality", 80, "--repair-max-size", 9]
    output = cli.run("clean", source_directory, output_directory, *options)
    assert "--quality has no effect" in output.err and "--repair-max-size has no" in output.err
    assert "cleaned" not in output.out
