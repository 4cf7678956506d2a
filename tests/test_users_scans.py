"""What people really bring, through the commands. `predict` and `label` must both cope with each."""

import json
from dataclasses import replace

import laspy
import numpy as np
import pyproj
import pytest
from plyfile import PlyData

from penet_pct.data.cloud import COLOUR, Cloud
from penet_pct.data.io import FORMATS, read_cloud, write_cloud

CODES = [2, 6, 65]
MAP = np.array([652_000, 5_443_500, 300])


def yard(seed=0, n=1000):
    """Ground (2), a roof (6) and a tree (65), with `n` points each and their own colour and intensity."""
    rng = np.random.default_rng(seed)
    ground = rng.random((n, 3)) * [16, 16, 0.05]
    roof = rng.random((n, 3)) * [6, 9, 0.05] + [1, 2, 4]
    tree = rng.normal(size=(n, 3)) + [12, 9, 5]
    kind = np.repeat([0, 1, 2], n)
    looks = np.array([[60, 120, 100, 80], [180, 190, 70, 60], [110, 50, 150, 40]])[kind] + rng.integers(
        0, 60, (3 * n, 4)
    )
    fields = dict(zip(("intensity", *COLOUR), looks.T)) | {"label": np.array(CODES)[kind]}
    return Cloud(np.r_[ground, roof, tree].round(2), fields)


def changed(cloud, xyz=None, without=(), **fields):
    kept = {name: values for name, values in (cloud.fields | fields).items() if name not in without}
    return replace(cloud, xyz=cloud.xyz if xyz is None else xyz, fields=kept)


TRUTH = yard(seed=5)
SCAN = changed(TRUTH, label=np.where(np.arange(len(TRUTH)) % 25 == 0, TRUTH.labels, 0))  # a few points are marked


def in_crs(cloud, epsg, point_format=7, scale=0.001):
    header = laspy.LasHeader(point_format=point_format)
    header.add_crs(pyproj.CRS.from_epsg(epsg))
    header.offsets, header.scales = cloud.xyz.min(0).round(), np.array([scale, scale, 0.001])
    return replace(cloud, layout=header)


@pytest.fixture(scope="module")
def network(cli, tmp_path_factory):
    """A model from `train`."""
    folder = tmp_path_factory.mktemp("network")
    for seed in range(2):
        write_cloud(folder / "tiles" / f"{seed}.laz", yard(seed))
    result = cli("train", folder / "tiles", "--out", folder / "model", "--steps", 20)
    assert result.code == 0, result.err
    return folder / "model"


@pytest.fixture(scope="module")
def saved(cli, tmp_path_factory):
    """A model from `label --save`."""
    folder = tmp_path_factory.mktemp("saved")
    Command(cli, ["label"], folder)(SCAN, ".laz", "--save", folder / "model")
    return folder / "model"


class Command:
    """Runs `predict` or `label` on a cloud."""

    def __init__(self, cli, words, folder):
        self.cli, self.words, self.folder, self.runs = cli, words, folder, 0

    def attempt(self, scan, suffix=".laz", *options, out=None):
        self.runs += 1
        self.source, self.out = self.folder / f"in {self.runs}{suffix}", self.folder / f"out {self.runs}{out or suffix}"
        self.source.write_bytes(scan) if isinstance(scan, bytes) else write_cloud(self.source, scan)
        return self.cli(*self.words, self.source, "--out", self.out, *options)

    def __call__(self, scan, suffix=".laz", *options):
        result = self.attempt(scan, suffix, *options)
        assert result.code == 0, result.err
        cloud = read_cloud(self.out)
        np.testing.assert_array_equal(cloud.xyz, read_cloud(self.source).xyz)
        assert ((cloud.fields["confidence"] >= 0) & (cloud.fields["confidence"] <= 1)).all()
        return cloud.labels

    def refuses(self, cause, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.code == 2 and cause in result.err and len(result.err.strip().splitlines()) == 1, result
        assert not self.out.exists()


@pytest.fixture(scope="module", params=["predict", "label"])
def command(request, cli, tmp_path_factory):
    words = ["predict", request.getfixturevalue("network")] if request.param == "predict" else ["label"]
    return Command(cli, words, tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module", params=["network", "saved"])
def stored(request, cli, tmp_path_factory):
    return Command(cli, ["predict", request.getfixturevalue(request.param)], tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module")
def plain(command):
    """The labels of the scan in its simplest form."""
    return command(SCAN)


def agree(labels, others):
    return np.mean(labels == others)


def test_sparse_codes_are_kept_both_ways(plain):
    assert sorted(set(plain)) == CODES and agree(plain, TRUTH.labels) > 0.9


def test_map_coordinates(command, plain):
    assert agree(command(in_crs(changed(SCAN, SCAN.xyz + MAP), 32632)), plain) > 0.998
    before, after = laspy.read(command.source), laspy.read(command.out)
    assert all((before[axis] == after[axis]).all() for axis in "XYZ") and after.header.parse_crs().to_epsg() == 32632


def test_any_scale_of_colour_and_intensity(command, plain):
    wide = {name: SCAN.fields[name] * 257 for name in ("intensity", *COLOUR)}
    assert agree(command(changed(SCAN, **wide)), plain) == 1
    fractions = {name: SCAN.fields[name] / 255 for name in COLOUR}
    assert agree(command(changed(SCAN, **fractions, intensity=SCAN.fields["intensity"] / 9 - 2048), ".ply"), plain) == 1


def test_nan_intensity(command, plain):
    holes = np.where(np.arange(len(SCAN)) % 101 == 3, np.nan, SCAN.fields["intensity"])
    assert agree(command(changed(SCAN, intensity=holes), ".pcd"), plain) > 0.99
    assert agree(command(changed(SCAN, intensity=np.full(len(SCAN), np.nan)), ".pcd"), plain) > 0.8


@pytest.mark.parametrize("suffix", [suffix for suffix in FORMATS if suffix not in (".asc", ".tsv", ".bin")])
def test_every_format(cli, command, plain, suffix):
    assert agree(command(SCAN, suffix.upper()), plain) > 0.998
    write_cloud(truth := command.folder / f"truth{suffix}", TRUTH)
    scored, viewed = (
        cli("score", command.out, truth),
        cli("view", command.out, "--out", command.folder / f"{suffix}.html"),
    )
    assert scored.code == viewed.code == 0 and "3,000 labelled points" in scored.out


def test_cloudcompare_exports(command, plain):
    rows = np.column_stack([SCAN.xyz, *(SCAN.fields[name] for name in (*COLOUR, "intensity", "label"))])
    rows[rows[:, -1] == 0, -1] = np.nan  # how it marks a point that a scalar field does not cover
    text = "//X,Y,Z,R,G,B,Intensity,Classification\n" + "".join(
        ",".join(f"{v:.6f}" for v in row) + "\n" for row in rows
    )
    assert agree(command(text.encode(), ".txt"), plain) > 0.998
    assert command.out.read_text().startswith("//X,Y,Z,R,G,B,Intensity,Classification,confidence\n")
    names = ["x", "y", "z", *COLOUR, "scalar_Intensity", "scalar_Classification"]
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n"
    header += "".join(f"property double {name}\n" for name in names) + "end_header\n"
    labels = command(header.encode() + rows.astype("<f8").tobytes(), ".ply")
    assert (
        agree(labels, plain) > 0.998 and (PlyData.read(command.out)["vertex"]["scalar_Classification"] == labels).all()
    )


def test_nan_rows_and_far_outliers_stay_in_the_output(command, plain):
    strays = np.array([[np.nan] * 3, [1, np.inf, 2], [90_000, -70_000, 0], [5, 5, 3000]])
    scan = changed(SCAN[np.r_[1:5, : len(SCAN)]], np.r_[strays, SCAN.xyz])
    labels = command(scan, ".pcd")
    assert labels[:4].tolist() == [0] * 4 and agree(labels[4:], plain) > 0.98


def test_thousands_of_duplicates(command, plain):
    labels = command(SCAN[np.r_[: len(SCAN), np.full(5000, 1501)]])
    assert agree(labels[: len(SCAN)], plain) > 0.98 and (labels[len(SCAN) :] == labels[1501]).all()


def test_feet_degrees_and_a_wrong_crs(command, plain):
    feet = in_crs(changed(SCAN, SCAN.xyz / 0.3048), 2992)
    assert agree(command(feet), plain) > 0.98
    assert agree(command(in_crs(SCAN, 2992), ".laz", "--units", "m"), plain) > 0.998
    command.refuses("reproject", in_crs(changed(SCAN, SCAN.xyz * [1e-5, 1e-5, 1] + [2, 48, 0]), 4326, scale=1e-8))


def test_a_flat_plane_and_a_handful_of_points(command):
    assert set(command(changed(SCAN, SCAN.xyz * [1, 1, 0]))) <= set(CODES)
    assert set(command(SCAN[[0, 1, 1000, 1001, 2000]])) <= set(CODES)


@pytest.mark.parametrize("rows", [[], [7], [7] * 3000], ids=["no point", "one point", "one point many times"])
@pytest.mark.parametrize("suffix", [".laz", ".ply"])
def test_next_to_nothing(stored, rows, suffix):
    labels = stored(SCAN[np.array(rows, int)], suffix)
    assert len(labels) == len(rows) and len(set(labels)) <= 1 and set(labels) <= set(CODES)


def test_a_scan_without_labels_works_and_a_missing_field_is_named(stored):
    assert agree(stored(changed(SCAN, without=["label"]), ".ply"), TRUTH.labels) > 0.9
    stored.refuses("has no intensity", changed(SCAN, without=["intensity"]), ".ply")
    stored.refuses("has no red, green, blue", changed(SCAN, without=COLOUR))
    stored.refuses("has no red, green, blue", changed(SCAN, **dict.fromkeys(COLOUR, np.zeros(len(SCAN), int))))


def test_a_code_above_31_is_never_truncated(stored):
    labels = stored(in_crs(changed(SCAN, without=["label"]), 2154, point_format=3), ".las")
    assert sorted(set(labels)) == CODES == sorted(set(laspy.read(stored.out).classification))


def test_another_density_and_extent(stored):
    dense = yard(seed=6, n=4000)
    wide = changed(dense[np.tile(np.arange(len(dense)), 2)], np.r_[dense.xyz, dense.xyz + [400, 900, 0]])
    wide = wide[np.random.default_rng(0).permutation(len(wide))]
    labels = stored(changed(wide, without=["label"]))
    assert set(labels) == set(CODES) and agree(labels, wide.labels) > 0.85


def test_a_truncated_scan_leaves_no_output(command):
    write_cloud(command.folder / "whole.laz", SCAN)
    command.refuses("cut short", (command.folder / "whole.laz").read_bytes()[:-2000])


def test_coordinates_alone_are_enough(cli, tmp_path):
    bare = ["intensity", *COLOUR]
    write_cloud(tmp_path / "tiles" / "0.xyz", changed(TRUTH, without=bare))
    assert cli("train", tmp_path / "tiles", "--out", tmp_path / "model", "--steps", 2).code == 0
    assert set(Command(cli, ["predict", tmp_path / "model"], tmp_path)(Cloud(SCAN.xyz), ".xyz")) <= set(CODES)
    assert agree(Command(cli, ["label"], tmp_path)(changed(SCAN, without=bare), ".ply"), TRUTH.labels) > 0.95


def test_kitti_scans_keep_their_own_labels(cli, tmp_path):
    write_cloud(scan := tmp_path / "00" / "velodyne" / "0.bin", SCAN)
    before = (tmp_path / "00" / "labels" / "0.label").read_bytes()
    assert cli("label", scan, "--out", tmp_path / "00" / "labels").code == 2
    assert cli("label", tmp_path / "00", "--out", tmp_path / "out").code == 0
    assert agree(np.fromfile(tmp_path / "out" / "labels" / "0.label", "<u4"), TRUTH.labels) > 0.95
    assert (tmp_path / "00" / "labels" / "0.label").read_bytes() == before


def test_training_says_which_fields_it_uses_and_works_in_metres(cli, tmp_path):
    black = dict.fromkeys(COLOUR, np.zeros(len(TRUTH), int))
    for name, to_file in (
        ("metres", lambda cloud: cloud),
        ("feet", lambda c: in_crs(changed(c, c.xyz / 0.3048), 2992)),
    ):
        write_cloud(tmp_path / name / "coloured.laz", to_file(TRUTH))
        write_cloud(tmp_path / name / "black.laz", to_file(changed(yard(1), **black)))
    results = [
        cli("train", tmp_path / name, "--out", tmp_path / f"{name} model", "--steps", 1) for name in ("metres", "feet")
    ]
    assert all("x, y, z, intensity (" in result.out for result in results)
    assert len({line for result in results for line in result.out.splitlines() if "voxels of" in line}) == 1
    write_cloud(tmp_path / "degrees" / "0.laz", in_crs(TRUTH, 4326))
    result = cli("train", tmp_path / "degrees", "--out", tmp_path / "model")
    assert result.code == 2 and "reproject" in result.err and not (tmp_path / "model").exists()


def test_a_wrong_folder_and_a_class_with_no_block(cli, tmp_path):
    (tmp_path / "data").mkdir()
    result = cli("train", tmp_path / "data", "--out", tmp_path / "model")
    assert result.code == 2 and str(tmp_path / "data") in result.err and "looked for" in result.err
    for seed in range(2):
        write_cloud(tmp_path / "data" / f"{seed}.laz", yard(seed))
    (tmp_path / "data" / "classes.json").write_text(
        json.dumps({"ground": [2], "roof": [6], "tree": [65], "wire": [14]})
    )
    parameters = ["-p", "preset", "smoke", "-p", "data", tmp_path / "data", "-p", "fold", "S1"]
    result = cli("run", "few_shot", "--out", tmp_path / "run", *parameters)
    assert result.code == 2 and "'wire'" in result.err and "Traceback" not in result.err
