"""The configuration file: settings for a run, and rules that override them for some scans."""

import difflib
import fnmatch
import json
import os
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from restorer.batch.output_layout import locate_output
from restorer.discovery import normalize_name
from restorer.errors import UsageError, format_error
from restorer.models.serialization import list_builtin_models
from restorer.settings import ENGINE_SETTING_NAMES, Settings

CONFIG_FILE_NAME = "restorer.toml"
_SETTING_KEYS = set(Settings.__struct_fields__) - {"masks"}
RUN_OPTION_NAMES = _SETTING_KEYS | {"save_masks", "masks", "protect"}
_RUN_KEYS = RUN_OPTION_NAMES | {"rule"}
_RULE_KEYS = (_SETTING_KEYS - ENGINE_SETTING_NAMES) | {"match", "exclude"}
_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^\]/]+\])")
_WILDCARD_EXPRESSIONS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate_token(token: str) -> str:
    if token in _WILDCARD_EXPRESSIONS:
        return _WILDCARD_EXPRESSIONS[token]
    if not _WILDCARD.fullmatch(token):
        return re.escape(token)
    # "[1]" is a character class, and also literal text, as in "Box [1]".
    return f"(?:{re.escape(token)}|(?=[^/]){fnmatch.translate(token)[:-2]})"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a .gitignore-style pattern, to be matched at the start of a normalized name.

    A pattern without an inner slash matches at any depth, and a directory matches its contents.
    """
    pattern = normalize_name(pattern.strip()).replace("\\", "/").rstrip("/")
    parents = "" if "/" in pattern else "(?:.*/)?"
    tokens = _WILDCARD.split(pattern.removeprefix("./").removeprefix("/"))
    return re.compile(parents + "".join(map(_translate_token, tokens)) + r"(?:/|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Rule:
    number: int  # its position in the file, from 1
    patterns: list[str]
    exclude: bool | None
    settings: dict[str, Any]

    def __str__(self) -> str:
        return f"rule {self.number} ({', '.join(self.patterns)})"


@dataclass
class Config:
    path: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)  # named as the options of `clean`
    rules: list[Rule] = field(default_factory=list)
    name_prefix: str = ""  # the position of SCANS in the archive that the patterns describe

    def __post_init__(self) -> None:
        self._expressions = [
            (index, compile_pattern(pattern))
            for index, rule in enumerate(self.rules)
            for pattern in rule.patterns
        ]

    def match_rules(self, name: str) -> tuple[int, ...]:
        """Return the indices of the rules that match `name`, a path within SCANS, in order."""
        if not self.rules:
            return ()
        name = normalize_name(self.name_prefix + name)
        return tuple(index for index, expression in self._expressions if expression.match(name))

    def find_excluding_rule(self, rule_indices: tuple[int, ...]) -> Rule | None:
        for index in reversed(rule_indices):
            if (rule := self.rules[index]).exclude is not None:
                return rule if rule.exclude else None
        return None

    def apply_rules(self, rule_indices: tuple[int, ...], settings: Settings) -> Settings:
        for index in rule_indices:
            try:
                settings = override_settings(settings, self.rules[index].settings)
            except UsageError as error:
                raise UsageError(f"{self.path}, {self.rules[index]}: {error}") from error
        return settings


def override_settings(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """Apply and validate `overrides`. A new format discards encoder options that it lacks."""
    options = msgspec.structs.asdict(settings)
    if overrides.get("format") not in (None, "tiff"):
        options["compression"] = None
    if overrides.get("format") in ("tiff", "png"):
        options["quality"] = None
    return Settings.from_options(**options | overrides)


def _parse_table(table: dict[str, Any], keys: Collection[str], directory: Path) -> dict[str, Any]:
    """Validate the keys and settings of one TOML table, and resolve paths against `directory`."""
    options = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for written_key in table:
        if (key := written_key.lower().replace("-", "_")) in keys:
            continue
        if key in _RUN_KEYS:
            raise UsageError(f"{key} applies to the whole run: move it above the first [[rule]]")
        if key in _RULE_KEYS:
            raise UsageError(f"{key} belongs to a rule: write [[rule]] above it")
        similar_keys = difflib.get_close_matches(key, keys, 1)
        hint = (
            f"did you mean {similar_keys[0]}?" if similar_keys else f"use {', '.join(sorted(keys))}"
        )
        raise UsageError(f"unknown key {written_key!r}: {hint}")
    if len(options) < len(table):
        raise UsageError(f"a key occurs twice among {', '.join(table)}")
    for key, value in options.items():
        if key in ("exclude", "save_masks") and not isinstance(value, bool):
            raise UsageError(f"{key} must be true or false, not {value!r}")
        if key in ("masks", "protect"):
            if not isinstance(value, str):
                raise UsageError(f"{key} must be the path of a directory, not {value!r}")
            options[key] = directory / value
        elif key in ("format", "compression") and isinstance(value, str):
            options[key] = value.lower()
        elif key in ("model", "repair_model") and isinstance(value, str):
            options[key] = value if value in list_builtin_models() else str(directory / value)
    Settings.from_options(**{key: options[key] for key in options.keys() & _SETTING_KEYS})
    return options


def _parse_rule(number: int, table: dict[str, Any], directory: Path) -> Rule:
    options = _parse_table(table, _RULE_KEYS, directory)
    match = options.pop("match", None)
    patterns = match if isinstance(match, list) else [match]
    if not (patterns and all(isinstance(each, str) and each.strip() for each in patterns)):
        raise UsageError(f'match must be a pattern such as "plates/*", or a list, not {match!r}')
    for pattern in patterns:
        if re.search(r"[\b\t\n\f\r\x1b]", pattern):  # TOML reads "box\targets" as having a tab
            raise UsageError(f"match {pattern!r} has a control character: write / in place of \\")
    if not options:
        raise UsageError("it has no effect: add a setting, or exclude = true")
    return Rule(number, patterns, options.pop("exclude", None), options)


def load_config(path: Path) -> Config:
    """Read a configuration file in UTF-8 or UTF-16, with or without a byte order mark."""
    location, directory = str(path), Path(os.path.abspath(path)).parent
    try:
        data = path.read_bytes()
        options = _parse_table(
            tomllib.loads(data.decode(json.detect_encoding(data))), _RUN_KEYS, directory
        )
        tables, rules = options.pop("rule", []), []
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise UsageError("each rule starts with the line [[rule]], in double brackets")
        for number, table in enumerate(tables, 1):
            location = f"{path}, rule {number}"
            rules.append(_parse_rule(number, table, directory))
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line_number} is not UTF-8: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        hint = (
            ": write / in paths, in place of \\"
            if "\\" in str(error) or "hex" in str(error)
            else ""
        )
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from error
    except (OSError, UsageError) as error:
        raise UsageError(f"{location}: {format_error(error)}") from error
    return Config(path, options, rules)


def find_config(output_directory: Path, path: Path | None) -> Config:
    """Load `path`, or else the file in `output_directory` or in the archive that it is part of."""
    if path:
        return load_config(path)
    locations = [(output_directory, ""), locate_output(output_directory.resolve())]
    for directory, prefix in locations:
        if os.path.lexists(path := directory / CONFIG_FILE_NAME):
            return replace(load_config(path), name_prefix=prefix)
        if os.path.exists(f"{path}.txt"):  # Notepad adds that suffix, and Explorer hides it
            raise UsageError(f"{path}.txt ends in .txt: rename it to {CONFIG_FILE_NAME}")
    return Config(output_directory / CONFIG_FILE_NAME)  # --watch notices when it appears
