import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from penet_pct.core.cache import ArrayStore, cache_entries, cached
from penet_pct.core.files import atomic
from penet_pct.core.source import file_hash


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


@pytest.fixture
def fresh_imports(tmp_path, monkeypatch):
    """Call it to forget what was imported from `project/`, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", path := [str(tmp_path / "project"), *sys.path])
    before = list(path)

    def forget():
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]
        path[:] = before
        importlib.invalidate_caches()

    yield forget
    forget()


SIBLING = "import sys, pathlib; sys.path.append(str(pathlib.Path(__file__).parents[1] / 'lib'))"
IMPORTS = {
    "direct": ("from own_helper import SIGN\ndef sign(): return SIGN", "own_helper.py"),
    "lazy": ("def sign():\n from own_helper import SIGN\n return SIGN", "own_helper.py"),
    "package": ("def sign():\n from own_tools.deep import helper\n return helper.SIGN", "own_tools/deep/helper.py"),
    "its __init__": ("import own_tools.other\ndef sign(): return own_tools.SIGN", "own_tools/__init__.py"),
    "sibling": (f"{SIBLING}\nimport own_helper\ndef sign(): return own_helper.SIGN", "../lib/own_helper.py"),
    "lazy sibling": (f"def sign():\n {SIBLING}\n import own_helper\n return own_helper.SIGN", "../lib/own_helper.py"),
    "computed name": ("def sign(name='own_helper'): return __import__(name).SIGN", "own_helper.py"),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(("method", "helper"), IMPORTS.values(), ids=IMPORTS)
def test_an_edit_to_any_module_of_the_users_is_seen(tmp_path, fresh_imports, method, helper):
    write(tmp_path / "project/own_method.py", method)
    write(tmp_path / "project/own_tools/other.py", "")
    built = []
    for source in ("SIGN = 1", "SIGN = 1  # up", "SIGN = -1"):
        write(tmp_path / "project" / helper, source)
        fresh_imports()
        module = importlib.import_module("own_method")
        cached("stage", 0, lambda folder, module=module: built.append(module.sign()), ["own_method"])
    assert built == [1, -1]


def test_an_edit_counts_once_the_module_is_reloaded(tmp_path, fresh_imports):
    write(path := tmp_path / "project/own_method.py", "SIGN = 1")
    fresh_imports()
    module, built = importlib.import_module("own_method"), []
    for step in (id, lambda _: path.write_text("SIGN = -1"), importlib.reload):
        step(module)
        cached("stage", 0, lambda folder: built.append(module.SIGN), ["own_method"])
    assert built == [1, -1]


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("raise Refusal('no')", "raise Refusal(f'not {x}: ' + 'mend it')", True),
        ("def f():\n m = 'a'\n raise ValueError(m)", "def f():\n m = f'b {x}'\n raise ValueError(m)", True),
        ("assert x, 'a'", "assert x, 'b'", True),
        (
            "print('a'); log.info('a %s', x); warnings.warn('a')",
            "print('b'); log.info('%s b', x); warnings.warn('b')",
            True,
        ),
        ("def f(x): y = x", "from torch import Tensor\ndef f(x: Tensor) -> None: y: Tensor = x", True),
        ("class A:\n x: int = Field(1, description='a')", "class A:\n x: float = Field(1, description='b')", True),
        ("mode = 'a'", "mode = 'b'", False),
        ("def f():\n m = 'a'\n print(m)\n return m", "def f():\n m = 'b'\n print(m)\n return m", False),
        ("def f():\n global m\n m = 'a'", "def f():\n global m\n m = 'b'", False),
        ("print('a', file=result)", "print('b', file=result)", False),
        ("table.info('a'); torch.log(x + 1)", "table.info('b'); torch.log(x + 1)", False),
        ("evaluate(model, 'train')", "evaluate(model, 'test')", False),
        ("raise Found(1)", "raise Found(2)", False),
        ("if x < 0: raise ValueError('a')", "if x < 1: raise ValueError('a')", False),
        ("from math import sin as f", "from math import cos as f", False),
    ],
)
def test_what_is_only_said_is_no_part_of_the_key(tmp_path, before, after, same):
    write(tmp_path / "before.py", before)
    write(tmp_path / "after.py", after)
    assert (file_hash(tmp_path / "before.py") == file_hash(tmp_path / "after.py")) == same


def test_an_array_that_was_cut_short_is_computed_again():
    store = ArrayStore("features", 0)
    store.get("a", lambda: np.arange(1000))
    for size in (500, 0):
        os.truncate(store.folder / "a.npy", size)
        assert store.get("a", lambda: np.arange(1000)).tolist() == list(range(1000))
