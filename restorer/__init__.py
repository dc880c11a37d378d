"""Restore photo archives: `from restorer import Restorer`."""

from typing import TYPE_CHECKING, Any

from restorer.errors import RestorerError
from restorer.version import __version__

if TYPE_CHECKING:
    from restorer.api import Restorer

__all__ = ["Restorer", "RestorerError", "__version__"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts at once.
    if name == "Restorer":
        from restorer.api import Restorer

        return Restorer
    raise AttributeError(f"module 'restorer' has no attribute {name!r}")
