from helpers import IS_WINDOWS, get_cache_variables

from restorer.engines.cache import load_or_build
from restorer.utils.system import get_cache_directory


def test_cache_is_private_and_rebuilds_corrupt_entry(tmp_path, monkeypatch):
    for name, value in get_cache_variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    plans = iter([b"first", b"second"])
    assert [load_or_build("key", plans.__next__, bytes) for _ in range(2)] == [b"first"] * 2
    (entry_path,) = get_cache_directory("engines").iterdir()
    assert IS_WINDOWS or entry_path.parent.stat().st_mode & 0o777 == 0o700
    entry_path.write_bytes(entry_path.read_bytes()[:-1])
    assert load_or_build("key", plans.__next__, bytes) == b"second"
