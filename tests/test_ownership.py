"""The guard on outputs: what it lets a command replace, and what a kill leaves."""

import json
import shutil
from pathlib import Path

import pytest

from penet_pct import UserError
from penet_pct.core.files import fingerprint
from penet_pct.core.ownership import Output


def pair(path):
    return [path, path.with_suffix(".label")]


def write(output, text):
    with output.writing(text) as draft:
        for file in output.files(draft):
            file.write_text(text)


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("ours", [True, False], ids=["edited", "foreign"])
def test_any_file_of_an_output_is_guarded(tmp_path, which, ours):
    output = Output(tmp_path / "a.bin", files=pair)
    if ours:
        write(output, "ours")
    (file := pair(output.path)[which]).write_text("theirs")
    with pytest.raises(UserError, match=f"{file.name}.*--overwrite"):
        write(output, "new")
    assert file.read_text() == "theirs"
    write(Output(output.path, overwrite=True, files=pair), "new")
    assert output.check() == file.read_text() == "new"


def test_an_input_may_be_edited_renamed_or_moved_with_its_output(tmp_path):
    (tmp_path / "old").mkdir()
    (scan := tmp_path / "old/a.laz").write_text("scan")
    write(Output(tmp_path / "old/out.laz", [scan]), "labels")
    assert Output(tmp_path / "old/out.laz", [shutil.copy(scan, tmp_path / "b.laz")]).check() == "labels"
    scan.write_text("scan with marks")
    (tmp_path / "old").rename(tmp_path / "new")
    assert Output(tmp_path / "new/out.laz", [tmp_path / "new/a.laz"]).check() == "labels"
    (tmp_path / "a.laz").write_text("another scan")
    with pytest.raises(UserError, match="another input"):
        Output(tmp_path / "new/out.laz", [tmp_path / "a.laz"]).check()


@pytest.mark.parametrize("renames", range(4))
def test_after_a_kill_our_files_are_known_and_no_others(tmp_path, monkeypatch, renames):
    output, rename, left = Output(tmp_path / "a.bin", files=pair), Path.replace, iter(range(renames))
    write(output, "old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def dying(path, target):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return rename(path, target)

        patch.setattr(Path, "replace", dying)
        write(output, "new")
    assert output.check() == ["old", None, None, "new"][renames]
    output.path.write_text("corrected")
    with pytest.raises(UserError):
        output.check()


def test_the_list_of_0_2_0_still_vouches(tmp_path):
    (tmp_path / "deeper").mkdir()
    (path := tmp_path / "deeper/é.laz").write_text("labels")
    entry = {"format": 1, "file": "deeper/é.laz", "recipe": "abc", "content": fingerprint([path])}
    (tmp_path / ".labelled.jsonl").write_text(f"\n{json.dumps(entry)}\n{json.dumps(entry)[:-9]}")
    assert Output(path, [tmp_path / "scan.laz"]).check() == ""
    path.write_text("corrected")
    with pytest.raises(UserError):
        Output(path).check()


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(UserError, match=r"new.a\.las is wrong"), Output(tmp_path / "new/a.las").writing() as draft:
        raise UserError(f"{draft} is wrong")
    assert not list(tmp_path.iterdir())
