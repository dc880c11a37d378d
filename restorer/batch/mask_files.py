"""The names of mask files: those that a run writes, and those that a user supplies."""

import hashlib
import os
import re
from collections import defaultdict
from pathlib import Path

from restorer.batch.messages import MaskPaths
from restorer.discovery import STATE_DIRECTORY, find_images, normalize_name, normalize_stem
from restorer.errors import UsageError

MASK_DIRECTORY = "restorer-masks"


def get_mask_name(source_name: str, page_index: int, is_public: bool) -> str:
    """Return a name in the output directory. A mask is always kept, for the review."""
    name = source_name + (f".page{page_index + 1}" if page_index else "")
    if is_public:
        return f"{MASK_DIRECTORY}/{name}.png"
    return f"{STATE_DIRECTORY}/masks/{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.png"


class MaskDirectory:
    """The masks of --masks or --protect, keyed by name without the suffix and page number."""

    def __init__(self, directory: Path | None) -> None:
        self._paths: dict[str, dict[int, str]] = defaultdict(dict)
        self._used_keys: set[str] = set()
        for name, path in (find_images(directory) if directory else {}).items():
            key, *page_number = re.split(r"\.page([1-9]\d*)$", normalize_stem(name))
            page_index = int(page_number[0]) - 1 if page_number else 0
            if other_path := self._paths[key].get(page_index):
                raise UsageError(f"two masks are for one scan: {other_path} and {path}")
            self._paths[key][page_index] = str(path.absolute())

    def find_masks(self, source_name: str) -> MaskPaths:
        if self._paths:
            for key in (normalize_name(source_name), normalize_stem(source_name)):
                if key in self._paths:
                    self._used_keys.add(key)
                    return tuple(sorted(self._paths[key].items()))
        return ()

    def list_paths(self) -> list[str]:
        return [path for pages in self._paths.values() for path in pages.values()]

    def list_unused_paths(self) -> list[str]:
        unused_keys = sorted(self._paths.keys() - self._used_keys)
        return [path for key in unused_keys for path in self._paths[key].values()]
