"""Finding the images in a directory, and matching those of two directories."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from restorer.errors import UsageError, format_error
from restorer.formats.detection import (
    detect_format,
    identify_unsupported_image,
    remove_image_suffix,
)
from restorer.utils.filesystem import FileId, get_file_id

STATE_DIRECTORY = ".restorer"  # in an output directory
STAGING_DIRECTORY = f"{STATE_DIRECTORY}/drafts"
# Recycle bins, thumbnail caches and snapshots, in lower case.
_SYSTEM_DIRECTORIES = {
    *("$recycle.bin", "recycler", "recycled", "system volume information"),  # Windows
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),  # NAS
    *("@__thumb", ".@__thumb", ".snapshot", ".snapshots", ".zfs", "lost+found", ".thumbnails"),
    *("__macosx", ".appledouble", ".spotlight-v100", ".fseventsd", ".temporaryitems"),  # macOS
    *("network trash directory", "temporary items", ".git", STATE_DIRECTORY),
}
# A skipped file with any other suffix could be an image, and is reported by name.
_NON_IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in (
        *("txt", "md", "log", "rtf", "csv", "tsv", "xls", "xlsx", "ods", "htm", "html"),
        *("xml", "xmp", "json", "toml", "yaml", "yml", "ini", "db", "ds_store", "icc", "icm"),
        *("md5", "sha1", "sha256", "sha512", "sfv"),
    )
)
_INFRARED_NAME = re.compile(r"(.+)_ir\.(?:tiff?|png)", re.IGNORECASE | re.DOTALL)


class FileEntry(NamedTuple):
    name: str  # relative, with forward slashes
    stat: os.stat_result
    sidecar_names: tuple[str, ...] = ()
    infrared_name: str | None = None  # of the NAME_IR file that belongs to this scan
    is_infrared: bool = False  # whether this is the NAME_IR file of another scan


def normalize_name(name: str) -> str:
    """Return `name` case-folded and in NFC, as a case-insensitive file system compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def normalize_stem(name: str) -> str:
    return normalize_name(remove_image_suffix(name))


def get_group_key(name: str) -> str:
    """Return a key that a scan shares with its sidecars and its infrared file."""
    return remove_image_suffix(normalize_name(name).removesuffix(".xmp")).removesuffix("_ir")


def is_system_directory(name: str) -> bool:
    return name.lower() in _SYSTEM_DIRECTORIES or name.startswith(".Trash")


class _CompanionIndex:
    """The sidecars and infrared files among the `names` of one directory."""

    def __init__(self, names: list[str]) -> None:
        self._sidecar_names = {
            normalize_name(name[:-4]): name for name in names if name[-4:].lower() == ".xmp"
        }
        matches = [match for match in map(_INFRARED_NAME.fullmatch, reversed(names)) if match]
        stems = (
            {normalize_stem(name) for name in names if remove_image_suffix(name) != name}
            if matches
            else ()
        )
        self.infrared_names = {
            stem: match[0] for match in matches if (stem := normalize_name(match[1])) in stems
        }
        self._companion_names = set(self.infrared_names.values())

    def create_entry(self, prefix: str, name: str, stat: os.stat_result) -> FileEntry:
        if not (self._sidecar_names or self.infrared_names):
            return FileEntry(prefix + name, stat)
        stem = normalize_stem(name)
        keys = sorted(key for key in {stem, normalize_name(name)} if key in self._sidecar_names)
        sidecar_names = tuple(prefix + self._sidecar_names[key] for key in keys)
        infrared_name = prefix + self.infrared_names[stem] if stem in self.infrared_names else None
        return FileEntry(
            prefix + name, stat, sidecar_names, infrared_name, name in self._companion_names
        )


@dataclass
class ImageFinder:
    """Iterates over the images under `source`, a directory or one file, in order of name."""

    source: Path
    excluded: Path | None = None
    group_keys: set[str] | None = None  # restricts the search to these; see get_group_key
    ignored_count: int = 0  # of files that cannot be images
    skipped: dict[str, str] = field(default_factory=dict)  # name and reason, of those that can
    output_directories: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # name and cause

    def __post_init__(self) -> None:
        if not (self.source.is_dir() or self.source.is_file()):
            raise UsageError(f"{self.source} does not exist, or is neither a file nor a directory")
        self.root = self.source if self.source.is_dir() else self.source.parent
        self._directory_keys = set[str]()  # the ancestors of `group_keys`
        for key in self.group_keys or ():
            while (key := posixpath.dirname(key)) and key not in self._directory_keys:
                self._directory_keys.add(key)

    def __iter__(self) -> Iterator[FileEntry]:
        if self.root != self.source:
            names = []
            with suppress(OSError):  # a directory can allow access and deny listing
                names = sorted(os.listdir(self.root))
            yield _CompanionIndex(names).create_entry("", self.source.name, self.source.stat())
            return
        closed_paths = [path for path in (self.root, self.excluded) if path and path.is_dir()]
        yield from self._walk(str(self.root), "", set(map(get_file_id, closed_paths)))

    def _walk(self, directory: str, prefix: str, closed_ids: set[FileId]) -> Iterator[FileEntry]:
        try:
            names = sorted(os.listdir(directory))
        except OSError as error:
            self.unreadable[prefix or "."] = format_error(error)
            return
        if prefix and STATE_DIRECTORY in names:  # the results of another run are not scans
            self.output_directories.append(prefix)
            return
        if (keys := self.group_keys) is not None:
            names = [
                name
                for name in names
                if get_group_key(prefix + name) in keys
                or normalize_name(prefix + name) in self._directory_keys
            ]
        companions = _CompanionIndex(names)
        for name in names:
            if is_system_directory(name):
                continue
            path = os.path.join(directory, name)
            has_image_suffix = remove_image_suffix(name) != name
            if name.startswith("."):
                self._skip(prefix, name, "hidden: its name starts with a dot")
                continue
            try:
                stat = os.stat(path)
                if S_ISDIR(stat.st_mode):
                    directory_id = get_file_id(path, stat)
                    if directory_id not in closed_ids:  # a link may lead back to a parent
                        yield from self._walk(path, f"{prefix}{name}/", closed_ids | {directory_id})
                elif not S_ISREG(stat.st_mode):
                    self._skip(prefix, name, "not a regular file")
                elif name[-4:].lower() == ".xmp":
                    self.ignored_count += 1
                elif has_image_suffix or detect_format(Path(path)):
                    yield companions.create_entry(prefix, name, stat)
                elif format_name := identify_unsupported_image(Path(path)):
                    self.skipped[prefix + name] = f"{format_name} files are not supported"
                else:
                    self._skip(prefix, name, "not in a supported image format")
            except OSError as error:
                if os.path.islink(path) and not os.path.exists(path):
                    reports = self.unreadable if has_image_suffix else self.skipped
                    reports[prefix + name] = f"dangling link to {os.readlink(path)}"
                elif os.path.lexists(path) or not isinstance(error, FileNotFoundError):
                    self.unreadable[prefix + name] = format_error(error)

    def _skip(self, prefix: str, name: str, reason: str) -> None:
        if name.startswith("._") or name.lower().endswith(_NON_IMAGE_SUFFIXES):
            self.ignored_count += 1
        else:
            self.skipped[prefix + name] = reason


def find_images(source: Path) -> dict[str, Path]:
    finder = ImageFinder(source)
    if images := {entry.name: finder.root / entry.name for entry in finder}:
        return images
    raise UsageError(f"there are no images in {source}")


def find_infrared_file(source: Path) -> Path | None:
    """Return the NAME_IR file beside `source`, without listing a directory that may be large."""
    stem = remove_image_suffix(source.name)
    for tag, suffix in product(("_IR", "_ir", "_Ir"), (".tif", ".tiff", ".png")):
        for name in (stem + tag + suffix, stem + tag + suffix.upper()):
            if os.path.isfile(path := source.with_name(name)):
                return path
    return None


def is_infrared_file(path: Path) -> bool:
    """Return whether `path` is named NAME_IR, and the scan NAME is beside it."""
    if not _INFRARED_NAME.fullmatch(path.name):
        return False
    return path.name in _CompanionIndex(os.listdir(path.parent)).infrared_names.values()


class ImagePair(NamedTuple):
    name: str
    noisy: Path
    clean: Path


def match_pairs(noisy: Path, clean: Path) -> tuple[list[ImagePair], dict[str, str]]:
    """Return the pairs by relative path and stem, and the reason for each unmatched file."""
    groups: dict[str, tuple[dict[str, Path], dict[str, Path]]] = defaultdict(lambda: ({}, {}))
    for role_index, directory in enumerate((noisy, clean)):
        for name, path in find_images(directory).items():
            groups["" if directory.is_file() else normalize_stem(name)][role_index][name] = path
    pairs, unmatched = [], {}
    for scans, references in groups.values():
        for name, path in scans.items():
            matches = [references[name]] if name in references else list(references.values())
            if len(matches) == 1:
                pairs.append(ImagePair(name, path, matches[0]))
            else:
                unmatched[str(path)] = (
                    "several clean images have the same stem"
                    if matches
                    else "no image of the same name in the other directory"
                )
        if not scans:
            unmatched |= {
                str(path): "no image of the same name in the other directory"
                for path in references.values()
            }
    return pairs, unmatched
