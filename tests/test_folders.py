"""A folder of scans becomes the same data set, whatever the files' scale, order and origin."""

import json
import pickle
import shutil

import numpy as np
import pytest

from penet_pct.core.errors import UserError
from penet_pct.data import folder as folder_module
from penet_pct.data.attributes import attributes, varying_fields
from penet_pct.data.catalog import open_dataset, open_shapes
from penet_pct.data.cloud import COLOUR, Cloud
from penet_pct.data.folder import open_folder
from penet_pct.data.io import Reading, read_cloud, write_cloud


def tile(seed=0, n=600, **changes):
    rng = np.random.default_rng(seed)
    fields = {"label": np.sort(rng.choice([0, 2, 6, 65], n)), "intensity": rng.integers(0, 256, n)}
    fields |= {name: rng.integers(0, 256, n) for name in COLOUR}
    return Cloud((rng.random((n, 3)) * 20).round(2), fields | changes)


def make(folder, scans):
    for name, cloud in scans.items():
        write_cloud(folder / name, cloud)
    return folder


def test_layout_classes_and_folds(tmp_path):
    make(tmp_path, {"Train/a.LAZ": tile(0), "Train/more/b.ply": tile(1), "test/c.csv": tile(2), "val/d.laz": tile(3)})
    dataset = open_folder(tmp_path, reading=Reading(unlabelled=[0]))
    assert [scene.name for scene in dataset.split("train")] == ["Train/a.LAZ", "Train/more/b.ply"]
    assert dataset.codes == {"2": [2], "6": [6], "65": [65]} and len(dataset.split("test")) == 1
    (tmp_path / "classes.json").write_text(json.dumps({"roof": [65, 6], "ground": [2]}))
    (tmp_path / "folds.json").write_text(json.dumps({"A": ["roof"]}))
    named = open_folder(tmp_path)
    assert named.classes == ["roof", "ground"] and named.folds == {"A": ["roof"]}
    points = pickle.loads(pickle.dumps(named.scenes[0])).load()
    codes = tile(0).labels
    assert np.bincount(points.labels + 1).tolist() == [sum(codes == 0), sum(codes > 2), sum(codes == 2)]
    assert named.scenes[0].counts == (sum(codes > 2), sum(codes == 2)) and named.fingerprint != dataset.fingerprint


def test_training_never_opens_the_test_split(tmp_path):
    make(tmp_path, {"a.laz": tile()})
    (tmp_path / "test").mkdir()
    (tmp_path / "test" / "broken.laz").write_bytes(b"not a scan")
    assert [scene.name for scene in open_folder(tmp_path, splits=("train",)).scenes] == ["a.laz"]


def test_the_same_points_give_the_same_data_set(tmp_path):
    plain = tile()
    other = Cloud(plain.xyz + [652_000, 5_443_500, 300], plain.fields | {c: plain.fields[c] * 257 for c in COLOUR})
    other.fields["intensity"] = other.fields["intensity"] * 16
    other = other[np.random.default_rng(0).permutation(len(other))]
    first, second = (
        open_folder(make(tmp_path / name, {"a.laz": cloud})) for name, cloud in (("x", plain), ("y", other))
    )
    assert first.fingerprint == second.fingerprint
    points = first.scenes[0].load()
    assert abs(np.corrcoef(points.labels, np.arange(len(plain)))[0, 1]) < 0.15  # the file was sorted by label
    rows = np.lexsort(points.xyz.T), np.lexsort(plain.xyz.T)
    assert (np.array([2, 6, 65, 0])[points.labels[rows[0]]] == plain.labels[rows[1]]).all()
    np.testing.assert_allclose(points.attributes[rows[0], 1], plain.fields["red"][rows[1]] / 255, atol=1e-6)


def test_a_changed_label_is_never_stale(tmp_path):
    before = open_folder(make(tmp_path, {"0.bin": tile()}))
    np.full(600, 2, "<u4").tofile(tmp_path / "0.label")
    assert open_folder(tmp_path).classes == ["2"] != before.classes


def test_only_fields_that_vary_in_every_tile_are_used(tmp_path):
    black = dict.fromkeys(COLOUR, np.zeros(600, int))
    make(tmp_path, {"a.laz": tile(0), "b.laz": tile(1, **black), "sliver.laz": tile(2, 1), "none.laz": tile(3, 0)})
    dataset = open_folder(tmp_path)
    assert dataset.attributes == ["intensity"]
    assert [scene.load().attributes.shape for scene in dataset.scenes] == [(600, 1), (600, 1), (1, 1)]


@pytest.mark.parametrize("step", ["read_scene", "array_hash"])
def test_an_interrupted_preparation_resumes(tmp_path, monkeypatch, step):
    from penet_pct.data import prepare

    make(tmp_path / "data", {f"{n}.laz": tile(n) for n in range(4)})
    expected = open_folder(shutil.copytree(tmp_path / "data", tmp_path / "copy"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    module, calls = folder_module if step == "read_scene" else prepare, []
    work = getattr(module, step)

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return work(*arguments)

    monkeypatch.setattr(module, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        open_folder(tmp_path / "data")
    assert open_folder(tmp_path / "data").fingerprint == expected.fingerprint and len(calls) == 5


def test_a_read_only_folder_is_left_alone(tmp_path):
    folder = make(tmp_path / "données 2024", {"a.ply": tile(0), "b.npy": tile(1), "velodyne/0.bin": tile(2)})
    entries = sorted(folder.rglob("*"))
    for path in (*entries, folder):
        path.chmod(0o555)
    assert (
        len(open_folder(folder, reading=Reading(unlabelled=[0])).scenes) == 3 and sorted(folder.rglob("*")) == entries
    )


@pytest.mark.parametrize(
    ("dataset", "data", "cause"),
    [
        ("folder", "absent", "absent does not exist"),
        ("folder", "empty", "No scans in .*empty .*looked for files ending in .las"),
        ("folder", "bare", "a.ply has no labels"),
        ("folder", "strange", r"label codes \[-1, 2, 6, 65\], and the classes have \[9\]"),
        ("S3DIS", "empty", r"No S3DIS in .*empty: looked for Area_\?/\*/Annotations"),
        ("s3dis", "", "needs its folder"),
        ("s3dsi", "", "did you mean 's3dis'"),
        ("rooms", "bare", "reads no folder"),
        ("shapenetpart", "bare", "does not hold scenes"),
    ],
)
def test_wrong_data_says_what_was_looked_for_and_where(tmp_path, dataset, data, cause):
    make(tmp_path, {"bare/a.ply": Cloud(tile().xyz), "strange/a.ply": tile()})
    (tmp_path / "strange" / "classes.json").write_text('{"water": [9]}')
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=cause):
        open_dataset(dataset, data and tmp_path / data, "smoke")


@pytest.mark.parametrize("kind", ["rooms", "streets", "airborne"])
def test_built_in_scenes_show_every_class_in_two_places_of_each_split(kind):
    dataset = open_dataset(kind, "", "smoke")
    for split in ("train", "test"):
        assert (np.count_nonzero([scene.counts for scene in dataset.split(split)], axis=0) >= 2).all()


def test_built_in_shapes_have_their_categorys_parts():
    shapes = open_shapes("folder", "", "smoke")
    assert set(shapes.category[shapes.split == "test"]) == set(range(len(shapes.categories)))
    for index in range(len(shapes)):
        assert set(shapes.load(index).labels) <= set(shapes.parts[shapes.categories[shapes.category[index]]])


def test_the_real_samples(real_data):
    kitti, tiles = open_folder(real_data / "kitti"), open_folder(real_data / "lidar-hd")
    assert [len({scene.place for scene in kitti.split(split)}) for split in ("train", "test")] == [6, 3]
    assert (kitti.block_size, kitti.attributes, len(kitti.classes)) == (6, ["intensity"], 8)
    assert tiles.attributes == ["intensity", "return_number", "number_of_returns"] and tiles.block_size == 10
    assert tiles.scenes[0].size == len(read_cloud(real_data / "lidar-hd" / tiles.scenes[0].name, ()))


@pytest.mark.parametrize(
    ("gain", "offset", "colour"), [(257, 0, 257), (1 / 255, 0, 1 / 255), (16, -2048, 256), (3, 1, 16)]
)
def test_attributes_do_not_depend_on_the_files_scale(gain, offset, colour):
    plain, names = tile(), ["intensity", *COLOUR]
    scaled = tile(intensity=plain.fields["intensity"] * gain + offset, **{c: plain.fields[c] * colour for c in COLOUR})
    np.testing.assert_allclose(attributes(scaled, names), attributes(plain, names), atol=1e-6)


def test_attributes_shrug_off_nan_outliers_and_duplicates():
    plain = tile(n=5000)
    intensity = plain.fields["intensity"].astype(float)
    intensity[:3] = np.nan, np.inf, 1e9
    spoilt = tile(n=5000, intensity=intensity)[np.r_[:5000, np.full(20_000, 7)]]
    result = attributes(spoilt, ["intensity"])
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result[3:5000], attributes(plain, ["intensity"])[3:], atol=0.01)
    assert varying_fields(tile(intensity=np.full(600, np.nan))) == list(COLOUR)


def test_a_dark_scene_stays_dark():
    dark = tile(**{name: tile().fields[name] // 4 for name in COLOUR})
    assert attributes(dark, COLOUR).max() < 0.26
