"""`view`: what the page draws, what its table counts, and what it refuses."""

import re

import numpy as np
import pytest

from penet_pct.core.errors import UserError
from penet_pct.data.cloud import Cloud
from penet_pct.data.io import write_cloud
from penet_pct.data.synthetic import airborne, rooms
from penet_pct.tools import view as viewing
from penet_pct.tools.view import view


@pytest.fixture
def page_of(tmp_path, monkeypatch):
    """The page of a cloud (or of a path) as its text without scripts, and the figure in it."""
    figures, draw = [], viewing.colourings
    monkeypatch.setattr(viewing, "colourings", lambda *given: figures.append(draw(*given)) or figures[-1])

    def make(scan, name="scan.laz", **options):
        if isinstance(scan, Cloud):
            write_cloud(tmp_path / name, scan)
            scan = tmp_path / name
        text = view(scan, tmp_path / "page.html", overwrite=True, **options).read_text(encoding="utf-8")
        return re.sub(r"<script.*?</script>| class=.short.", "", text, flags=re.S), figures[-1]

    return make


def modes(figure):
    return [frame.name for frame in figure.frames]


def test_a_button_for_each_field_that_the_scan_has(page_of):
    room = rooms.room(0, density=0.02)
    sure = Cloud(room.xyz, room.fields | {"confidence": np.linspace(0, 1, len(room), dtype=np.float32)})
    assert modes(page_of(sure, "room.ply")[1]) == ["class", "colour", "height", "confidence"]
    assert modes(page_of(airborne.tile(0, density=0.02))[1]) == ["class", "height", "intensity"]
    text, figure = page_of(Cloud(room.xyz), "bare.xyz")
    assert modes(figure) == ["height"] and figure.data[0].visible and "<table" not in text


def test_a_large_scan_is_thinned_but_counted_whole_and_keeps_its_rare_classes(page_of, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_POINTS", 5000)
    cloud = airborne.tile(0)
    text, figure = page_of(cloud, classes=airborne.CLASSES)
    drawn = {trace.name: len(trace.x) for trace in figure.data if trace.name}
    assert 4500 < sum(drawn.values()) < 5600
    assert drawn["pole"] > 3 * 5000 * (cloud.labels == 15).mean()
    for name, (code,) in airborne.CLASSES.items():
        assert f"<td>{name}</td><td>{code}</td><td>{(cloud.labels == code).sum():,}</td>" in text


def test_codes_are_named_by_the_user_or_by_the_las_standard_and_never_hidden(page_of):
    cloud = airborne.tile(0, density=0.05)
    text, _ = page_of(cloud)
    assert "<td>building</td><td>6</td>" in text and "<td>code 64</td>" in text and "LAS standard" in text
    text, figure = page_of(cloud, classes={"<b>roof</b>": [6]})
    assert "&lt;b&gt;roof" in text and "<b>" not in text + figure.data[0].name
    assert "<td>code 2</td>" in text and "LAS standard" not in text


def test_outliers_and_missing_coordinates_do_not_shrink_the_scene(page_of):
    xyz = np.random.default_rng(0).uniform(0, 10, (1000, 3)) + (650_000, 5_443_500, 0)
    xyz[0, 2], xyz[1] = 3000, np.nan
    text, figure = page_of(Cloud(xyz), "scan.npy")
    assert "998 of 1,000 points" in text and "outliers" in text
    assert np.ptp(figure.layout.scene.zaxis.range) < 11 and len(np.unique(figure.data[0].y)) > 990


def test_a_folder_is_one_scene(page_of, tmp_path):
    cloud = airborne.tile(0, density=0.02)
    for index in range(2):
        write_cloud(tmp_path / "tiles" / f"{index}.laz", Cloud(cloud.xyz + (60 * index, 0, 0), cloud.fields))
    text, figure = page_of(tmp_path / "tiles")
    assert f"of {2 * len(cloud):,} points" in text and np.ptp(figure.layout.scene.xaxis.range) > 115


def test_one_point_is_drawn_and_none_is_refused(page_of, tmp_path):
    with pytest.raises(UserError, match="nothing to draw"):
        page_of(Cloud(np.zeros((0, 3))))
    assert not (tmp_path / "page.html").exists()
    assert "1 of 1 points" in page_of(Cloud(np.ones((1, 3))))[0]


def test_a_scan_is_never_the_output(tmp_path):
    scan = tmp_path / "scan.laz"
    write_cloud(scan, Cloud(np.eye(3)))
    before = scan.read_bytes()
    with pytest.raises(UserError, match=r"\.html"):
        view(scan, scan)
    assert scan.read_bytes() == before
