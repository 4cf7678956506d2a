"""`view`: what the page draws, what its table counts, and what it refuses."""

import json
import re
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pytest

from penet_pct.core.errors import UserError
from penet_pct.data.cloud import Cloud
from penet_pct.data.io import write_cloud
from penet_pct.data.synthetic import airborne, rooms
from penet_pct.tools import view as viewing
from penet_pct.tools.view import view


@pytest.fixture
def page_of(tmp_path):
    """The page of a cloud (or of a path) as its text without scripts, and what its viewer is given."""

    def make(scan, name="scan.laz", **options):
        if isinstance(scan, Cloud):
            write_cloud(tmp_path / name, scan)
            scan = tmp_path / name
        text = view(scan, tmp_path / "page.html", overwrite=True, **options).read_text(encoding="utf-8")
        data = json.loads(text.rsplit('getElementById("viewer"), ', 1)[1].split(");</script>")[0])
        xyz, index = (b64decode(data["arrays"][name]) for name in ("xyz", "class"))
        drawn = SimpleNamespace(
            xyz=np.frombuffer(xyz, np.float32).reshape(-1, 3),
            names=np.array([each["name"] for each in data["classes"]])[np.frombuffer(index, np.uint8)],
            modes=[each["name"] for each in data["scene"]["colourings"]],
        )
        return re.sub(r"<script.*?</script>|<style.*?</style>", "", text, flags=re.S), drawn

    return make


def test_a_button_for_each_field_that_the_scan_has(page_of):
    room = rooms.room(0, density=0.02)
    sure = Cloud(room.xyz, room.fields | {"confidence": np.linspace(0, 1, len(room), dtype=np.float32)})
    assert page_of(sure, "room.ply")[1].modes == ["class", "colour", "height", "confidence"]
    assert page_of(airborne.tile(0, density=0.02))[1].modes == ["class", "height", "intensity"]
    text, figure = page_of(Cloud(room.xyz), "bare.xyz")
    assert figure.modes == ["height"] and "<table" not in text and "Trust HTML" in text


def test_a_large_scan_is_thinned_but_counted_whole_and_keeps_its_rare_classes(page_of, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_POINTS", 5000)
    cloud = airborne.tile(0)
    text, figure = page_of(cloud, classes=airborne.CLASSES)
    drawn = dict(zip(*np.unique(figure.names, return_counts=True)))
    assert 4500 < sum(drawn.values()) < 5600
    assert drawn["pole"] > 3 * 5000 * (cloud.labels == 15).mean()
    for name, (code,) in airborne.CLASSES.items():
        assert f"<td>{name}</td><td>{code}</td><td>{(cloud.labels == code).sum():,}</td>" in text


def test_codes_are_named_by_the_user_or_by_the_las_standard_and_never_hidden(page_of):
    cloud = airborne.tile(0, density=0.05)
    text, _ = page_of(cloud)
    assert "<td>building</td><td>6</td>" in text and "<td>code 64</td>" in text and "LAS standard" in text
    text, figure = page_of(cloud, classes={"<b>roof</b>": [6]})
    assert "&lt;b&gt;roof" in text and "<b>" not in text and "<b>roof</b>" in figure.names
    assert "<td>code 2</td>" in text and "LAS standard" not in text


def test_outliers_and_missing_coordinates_do_not_shrink_the_scene(page_of):
    xyz = np.random.default_rng(0).uniform(0, 10, (1000, 3)) + (650_000, 5_443_500, 0)
    xyz[0, 2], xyz[1] = 3000, np.nan
    text, figure = page_of(Cloud(xyz), "scan.npy")
    assert "998 of 1,000 points" in text and "outliers" in text
    assert np.ptp(figure.xyz[:, 2]) < 11 and len(np.unique(figure.xyz[:, 1])) > 990


def test_points_coded_as_noise_are_counted_and_not_drawn(page_of):
    xyz, codes = np.random.default_rng(0).uniform(0, 10, (1000, 3)), np.repeat([18, 2], [100, 900])
    xyz[:100, 2] += 500
    text, figure = page_of(Cloud(xyz, {"label": codes}))
    assert np.ptp(figure.xyz[:, 2]) < 11 and "<td>noise</td><td>7, 18</td><td>100</td>" in text


def test_a_folder_is_one_scene(page_of, tmp_path):
    cloud = airborne.tile(0, density=0.02)
    for index in range(2):
        write_cloud(tmp_path / "tiles" / f"{index}.laz", Cloud(cloud.xyz + (60 * index, 0, 0), cloud.fields))
    text, figure = page_of(tmp_path / "tiles")
    assert f"of {2 * len(cloud):,} points" in text and np.ptp(figure.xyz[:, 0]) > 115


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
