"""`mark` without a browser: its labels, its files and its refusals."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from penet_pct import UserError, label, mark, predict, read_cloud, write_cloud
from penet_pct.data.cloud import Cloud
from penet_pct.data.synthetic.airborne import CLASSES, tile
from penet_pct.data.synthetic.rooms import room
from penet_pct.geometry import tiles
from penet_pct.tools import shown
from penet_pct.tools.launch import marking_notebook

TILE = tile(0, density=0.15)
TILE = replace(TILE, xyz=TILE.xyz + [651_000, 6_861_000, 90])
THREE = ("ground", "vegetation", "building")


@pytest.fixture
def scan(tmp_path):
    write_cloud(tmp_path / "tile.laz", TILE)
    return tmp_path / "tile.laz"


def click(marking, names, count=3):
    for name in names:
        if name not in marking.marks.classes:
            marking.add_class(name, CLASSES[name][0])
        for point in np.flatnonzero(TILE.labels[marking.shown.rows] == CLASSES[name][0])[:count]:
            marking.click(point, name)
    return marking


def assert_saved_as_shown(marking, scan, **options):
    """Returns the saved labels, which `predict` gives too, except at the marks."""
    result, rows = marking.save(), marking.shown.rows
    saved = read_cloud(result.written[0])
    assert (saved.labels[rows] == marking.labels).mean() > 0.9999
    assert np.abs(saved.fields["confidence"][rows] - marking.confidence()).mean() < 1e-4
    predict(result.saved, scan, scan.with_name("predicted.laz"), **options)
    differ = np.flatnonzero(read_cloud(scan.with_name("predicted.laz")).labels != saved.labels)
    assert set(differ) <= set(rows[marking.points])
    return saved.labels


@pytest.mark.parametrize("start", ["none", "airborne"])
@pytest.mark.parametrize("size", ["whole", "a sample, in tiles"])
def test_what_is_saved_is_what_was_shown(scan, monkeypatch, start, size):
    if size != "whole":
        monkeypatch.setattr(shown, "MOST_POINTS", 6000)
        monkeypatch.setattr(tiles, "TILE_POINTS", 5000)
    marking = click(mark(scan, start=start, voxel=None if size == "whole" else 0.2).marking, [*THREE, "car"])
    saved = assert_saved_as_shown(marking, scan)
    assert (saved == TILE.labels).mean() > 0.85 and (len(marking.labels) < 6000) == (size != "whole")
    again = mark(scan, voxel=marking.tiling.voxel).marking
    assert again.marks == marking.marks and np.array_equal(again.labels, marking.labels)


@pytest.mark.parametrize("start", ["none", "airborne"])
def test_kept_ground_stays_as_it_is(scan, start):
    marking = click(mark(scan, start=start, keep=[2]).marking, THREE[1:])
    assert np.array_equal(assert_saved_as_shown(marking, scan, keep=[2]) == 2, TILE.labels == 2)
    with pytest.raises(UserError, match="is kept"):
        marking.click(np.flatnonzero(marking.labels == 2)[0], "building")


def test_an_airborne_tile_starts_labelled_and_a_correction_stays_in_bounds(scan):
    marking = mark(scan).marking
    predict("airborne", scan, scan.with_name("plain.laz"))
    before, truth = marking.labels, TILE.labels[marking.shown.rows]
    assert (read_cloud(scan.with_name("plain.laz")).labels[marking.shown.rows] == before).mean() > 0.999
    assert_saved_as_shown(marking, scan)

    marking.click(np.flatnonzero((truth == 2) & (before == 2))[0], "building")  # a slip
    assert 0 < (marking.labels != before).mean() < 0.02
    marking.undo()
    assert np.array_equal(marking.labels, before)
    click(marking, ["car"])
    assert (marking.labels[truth == 64] == 64).mean() > 0.5 and (marking.labels != before)[truth != 64].mean() < 0.02


@pytest.mark.parametrize("start", ["none", "airborne"])
def test_label_reads_the_marks(cli, tmp_path, start):
    write_cloud(scan := tmp_path / "tile.laz", replace(TILE, fields=TILE.fields | {"label": 0 * TILE.labels}))
    marking = click(mark(scan, start=start).marking, THREE if start == "none" else ["car"])
    done = cli("label", scan, "--examples", tmp_path / "tile.marks.json", "--out", tmp_path / "out.laz")
    assert done.code == 0 and "held-out spots" in done.out, done.err
    assert (read_cloud(tmp_path / "out.laz").labels[marking.shown.rows] == marking.labels).mean() > 0.98


def test_marks_are_in_the_file_s_own_units_and_axes(tmp_path):
    cloud = room(0, density=0.02)
    write_cloud(scan := tmp_path / "room.ply", Cloud(cloud.xyz[:, [1, 2, 0]] * 100))
    marking = mark(scan, units="cm", up="y", classes={"floor": [3]}).marking
    marking.add(place := read_cloud(scan).xyz[7], "floor")
    assert marking.start is None and marking.shown.rows[marking.points].tolist() == [7]
    np.testing.assert_allclose(json.loads((tmp_path / "room.marks.json").read_bytes())["marks"][0]["xyz"], place)
    with pytest.raises(UserError, match="two classes"):
        marking.save()


def test_every_change_can_be_undone_also_after_reopening(scan):
    marking = click(mark(scan, start="none").marking, THREE, count=1)
    marks, labels = marking.marks, marking.labels
    marking.rename_class("ground", "lawn")
    marking.click(marking.points[0], "building")
    marking.remove_class("vegetation")
    assert list(marking.marks.classes) == ["lawn", "building"] and len(marking.marks.marks) == 2
    for _ in range(3):
        marking.undo()
    assert marking.marks == marks and np.array_equal(marking.labels, labels)
    again = mark(scan).marking
    again.undo()
    again.undo()
    assert again.marks.marks == marks.marks[:1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tile.marks.json", '{"ground": [2]}', "not a file of marks"),
        ("tile.marks.json", "my notes", "not valid JSON"),
        ("tile.marks.json", '{"penet_pct_marks": 2}', "upgrade"),
        ("tile.marks.json", '{"penet_pct_marks": 1, "marks": [{"xyz": [1, 2], "code": 2}]}', "damaged at marks 0"),
        (
            "tile.marks.json",
            '{"penet_pct_marks": 1, "classes": {"a": 2}, "marks": [{"xyz": [1, 2, 3], "code": 2}]}',
            "another scan",
        ),
        ("tile_labelled.laz", "a day's work", "no record"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(scan, name, content, message):
    scan.with_name(name).write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        mark(scan, start="none")
    assert scan.with_name(name).read_text(encoding="utf-8") == content and len(list(scan.parent.iterdir())) == 2


def test_work_done_elsewhere_meanwhile_is_not_lost(scan):
    one, other = (mark(scan, start="none").marking for _ in range(2))
    click(one, THREE, count=1)
    with pytest.raises(UserError, match="changed elsewhere"):
        other.add_class("wire")
    assert not other.marks.classes and mark(scan).marking.marks == one.marks
    write_cloud(scan, TILE[::-1])
    with pytest.raises(UserError, match="has changed since"):
        one.save()


def test_a_bad_request_is_answered_in_the_widget(scan, monkeypatch):
    widget, sent = mark(scan, start="none"), []
    monkeypatch.setattr(widget, "send", lambda content, buffers: sent.append(content))
    for name, code in [("roof", None), ("roof", None), (" ", None), ("noise", 7), ("wall", 64)]:
        widget._handle_custom_msg({"action": "add_class", "name": name, "code": code}, [])
    assert [each["kind"] for each in sent] == ["labels"] + ["note"] * 4 and widget.marking.marks.classes == {"roof": 64}


@pytest.mark.parametrize("arguments", ["missing.laz", ".", "tile.laz --marks notes.txt", "tile.laz --up w"])
def test_the_command_refuses_before_it_starts_jupyter(cli, scan, monkeypatch, arguments):
    monkeypatch.chdir(scan.parent)
    done = cli("mark", *arguments.split())
    assert done.code == 2 and done.err.count("\n") == 1 and list(scan.parent.iterdir()) == [scan]


def test_the_notebook_quotes_its_path_and_replaces_none(scan):
    odd = scan.rename(scan.with_name("it's a tile.laz"))
    (mine := scan.with_name("it's a tile_mark.ipynb")).write_text("mine", encoding="utf-8")
    source = "".join(json.loads(marking_notebook(odd, {"keep": [2]}).read_bytes())["cells"][0]["source"])
    assert eval(source.splitlines()[-1], {"mark": lambda scan, keep: (Path(scan), keep)}) == (odd, [2])
    assert mine.read_text(encoding="utf-8") == "mine"


def test_stored_marks_of_format_1_open(tmp_path):
    stored = Path(__file__).parent / "stored"
    write_cloud(tmp_path / "tile.laz", Cloud((then := read_cloud(stored / "by_marks.laz")).xyz))
    shutil.copy(stored / "tile.marks.json", tmp_path)
    assert list(mark(tmp_path / "tile.laz").marking.marks.classes) == list(THREE)
    label(tmp_path / "tile.laz", tmp_path / "out.laz", examples=tmp_path / "tile.marks.json")
    assert (read_cloud(tmp_path / "out.laz").labels == then.labels).mean() > 0.8
