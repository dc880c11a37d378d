import os
from pathlib import Path

import pytest
from helpers import get_cache_variables, write_scan
from hypothesis import settings

from restorer import Restorer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Test processes already share the cores. torch reads this when collection imports it.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_modifyitems(items):
    """The slow training tests start first, or they would run last, on one core."""
    items.sort(key=lambda item: item.path.parent.name != "training")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for all test processes, separate from the user's."""
    base = tmp_path_factory.getbasetemp()
    shared_base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.update(get_cache_variables(shared_base / "cache"))


@pytest.fixture(scope="session")
def standard():
    return Restorer()


@pytest.fixture
def scans(tmp_path) -> Path:
    for seed, name in enumerate(["a.tif", "box/b.tif", "box/c.tif"]):
        write_scan(tmp_path / "scans" / name, seed)
    return tmp_path / "scans"


@pytest.fixture
def output_directory(tmp_path) -> Path:
    return tmp_path / "out"
