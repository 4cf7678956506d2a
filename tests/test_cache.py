import os
import subprocess
import sys

import numpy as np
import pytest

from penet_pct.core.cache import ArrayStore, cache_entries, cached
from penet_pct.core.files import atomic


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PENET_PCT_CACHE", str(tmp_path))


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True).stdout


def test_a_failed_build_is_never_taken_for_the_whole_and_can_resume():
    def half(folder):
        (folder / "first").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("stage", 1, half)
    entry = cached("stage", 1, lambda folder: (folder / "second").touch())
    assert sorted(os.listdir(entry)) == ["first", "second"]


def test_editing_imported_code_rebuilds_but_rewording_it_does_not(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").touch()
    (tmp_path / "mine/top.py").write_text("from .helper import f\n")
    entries = []
    for source in ("def f(): return 1", 'def f():\n    "One."\n    return 1  # one', "def f(): return 2"):
        (tmp_path / "mine/helper.py").write_text(source)
        entries.append(python("from penet_pct.core.cache import *; print(cached('s', 0, id, ['mine.top']))", tmp_path))
    assert entries[0] == entries[1] != entries[2]


def test_the_cap_evicts_old_entries_but_none_in_use(tmp_path, monkeypatch, cli):
    python(
        "from penet_pct.core.cache import *; cached('old', 0, lambda f: (f / 'x').write_bytes(bytes(900)))", tmp_path
    )
    monkeypatch.setenv("PENET_PCT_CACHE_GB", "1e-6")
    mine = [cached("mine", key, lambda folder: (folder / "x").write_bytes(bytes(900))) for key in (0, 1)]
    assert set(cache_entries()) == set(mine)
    assert cli("cache", "--clear").code == 0 and all(entry.exists() for entry in mine)


def test_clearing_removes_our_entries_and_nothing_of_the_users(tmp_path, cli):
    (tmp_path / "thesis.tex").write_text("years of work")
    python("from penet_pct.core.cache import *; cached('old', 0, id)", tmp_path)
    assert "1 entries" in cli("cache").out
    assert "0 entries" in cli("cache", "--clear").out
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


def test_what_does_not_fit_is_computed_as_needed(monkeypatch):
    monkeypatch.setenv("PENET_PCT_CACHE_GB", "0.001")
    store, computed = ArrayStore("features", 0), []

    def get(number):
        return store.get(str(number), lambda: computed.append(number) or np.full(100_000, number, np.float32))

    assert [get(number)[0] for number in [*range(5), *range(5)]] == [*range(5), *range(5)]
    assert computed == [0, 1, 2, 3, 4, 2, 3, 4] and sum(cache_entries().values()) <= 1e6


def test_a_failed_write_leaves_no_folder_behind(tmp_path):
    with pytest.raises(OSError), atomic(tmp_path / "new" / "deep" / "file.txt") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert not (tmp_path / "new").exists()
