"""Ordinary inputs that could give a wrong result, or lose a file, without a word."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import laspy
import numpy as np
import pytest

from penet_pct import UserError, label, predict, read_cloud, score, train, view, write_cloud
from penet_pct.core.locks import exclusive
from penet_pct.data import io
from penet_pct.data.cloud import Cloud
from penet_pct.data.synthetic.rooms import room
from penet_pct.geometry import tiles
from penet_pct.tools import pieces, scans


def village(seed, scale=1):
    """4,000 points, times `scale`, on 40 x 40 m, and their codes: ground (2), trees (5) and roofs (6)."""
    rng, (g, r, t) = np.random.default_rng(seed), (np.array([2400, 600, 1000]) * scale).astype(int)
    ground = np.c_[rng.uniform(0, 40, (g, 2)), rng.normal(0, 0.03, g)]
    roofs = np.c_[rng.uniform(0, 10, (r, 2)), rng.normal(6, 0.03, r)] + np.repeat([[3, 4, 0], [24, 26, 1]], r // 2, 0)
    crowns = np.repeat([[20, 8, 6], [32, 10, 7], [8, 24, 6], [12, 34, 5], [34, 18, 6]], t // 5, 0)
    xyz, order = np.r_[ground, roofs, crowns + rng.normal(0, 1.2, (t, 3))], rng.permutation(g + r + t)
    return xyz[order].round(3), np.repeat([2, 6, 5], [g, r, t])[order]


def marks(codes, blank=0, count=60):
    marked = np.full(len(codes), blank)
    for code in np.unique(codes):
        marked[np.flatnonzero(codes == code)[:count]] = code
    return marked


def las(path, xyz, codes=0, point_format=6, **fields):
    header = laspy.LasHeader(point_format=point_format, version="1.4" if point_format > 5 else "1.2")
    header.scales, header.offsets = [0.001] * 3, np.floor(xyz.min(0))
    data = laspy.LasData(header)
    data.x, data.y, data.z = xyz.T
    for name, values in {"classification": np.broadcast_to(codes, len(xyz)), **fields}.items():
        data[name] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)
    return path


def ply(path, xyz, **fields):
    write_cloud(path, Cloud(xyz, fields))
    return path


def predicted(model, scan, **options):
    predict(model, scan, out := scan.with_name("out-" + scan.name), **options)
    return read_cloud(out).labels


def labelled(scan, **options):
    label(scan, out := scan.with_name("out-" + scan.name), **options)
    return read_cloud(out).labels


XYZ, TRUTH = village(1)
MAP = np.array([650_000, 6_000_000, 100])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, (xyz, truth) = tmp_path_factory.mktemp("marks"), village(0)
    return label(las(folder / "marked.las", xyz, marks(truth)), folder / "out.las", save=folder / "model").saved


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    las(folder / "scans/a.las", *village(0))
    return train(folder / "scans", folder / "model", steps=15).folder


@pytest.fixture(scope="module", params=["saved", "network"])
def model(request):
    return request.getfixturevalue(request.param)


# Noise and ground


def test_noise_gets_its_codes_and_changes_nothing_else(model, tmp_path):
    noisy = np.r_[XYZ, [[20, 20, -6], [5, 30, -20], [30, 5, 60], [-3, 12, 90], [4000, 0, 0]]]
    labels = predicted(model, las(tmp_path / "a.las", noisy))
    assert labels[4000:].tolist() == [7, 7, 18, 18, 18]
    assert (labels[:4000] == predicted(model, las(tmp_path / "b.las", XYZ))).mean() > 0.999
    assert not predicted(model, ply(tmp_path / "a.ply", noisy))[4000:].any()


def test_a_mark_is_never_noise_and_a_class_may_have_the_code_of_noise(tmp_path):
    codes = np.r_[marks(np.where(TRUTH == 5, 7, TRUTH)), 0, 6]
    scan = las(tmp_path / "a.las", np.r_[XYZ, [[20, 20, -9], [30, 5, 60]]], codes)
    labels = labelled(scan, unlabelled=[0, 1])
    assert labels[4000:].tolist() == [0, 6] and (labels[:4000][TRUTH == 5] == 7).mean() > 0.95


@pytest.mark.parametrize("heights", [(-9, -4), (30, 100)], ids=["low", "high"])
def test_noise_does_not_move_the_grid(network, tmp_path, heights):
    (xyz, truth), rng = village(1, scale=6), np.random.default_rng(0)
    noise = xyz[truth == 2][:24] + np.c_[rng.normal(0, 3, (24, 2)), rng.uniform(*heights, 24)]
    for name, points in {"clean": xyz, "noisy": np.r_[xyz, noise]}.items():
        predicted(network, ply(tmp_path / f"{name}.ply", points))
    clean, noisy = (read_cloud(tmp_path / f"out-{name}.ply").fields["confidence"] for name in ("clean", "noisy"))
    assert np.median(np.abs(noisy[: len(xyz)] - clean)) < 1e-4


@pytest.mark.parametrize(("code", "withheld"), [(7, False), (18, False), (2, True)])
def test_flagged_points_change_nothing_and_keep_their_codes(model, tmp_path, code, withheld):
    below, flagged = XYZ[:1500] * [1, 1, 0.01] - 3, np.arange(5500) >= 4000
    scan = las(tmp_path / "a.las", np.r_[XYZ, below], code * flagged, withheld=flagged & withheld)
    labels = predicted(model, scan, keep=[2])
    assert (labels[:4000] == predicted(model, las(tmp_path / "b.las", XYZ))).all() and (labels[4000:] == code).all()


@pytest.mark.parametrize("code", [8, 12])
def test_key_points_and_overlap_are_not_marks(tmp_path, code):
    codes = marks(TRUTH)
    coded = (codes == 0) & (np.arange(4000) % 10 == 0) & ((TRUTH == 2) | (code == 12))
    result = label(las(tmp_path / "a.las", XYZ, np.where(coded, code, codes), point_format=1), tmp_path / "out.las")
    labels = read_cloud(tmp_path / "out.las").labels
    assert (labels == TRUTH)[~coded].mean() > 0.97 and f"no marks from the codes {code}" in str(result)
    assert (labels == (8 if code == 8 else TRUTH))[coded].mean() > 0.97


def test_a_wide_low_roof(tmp_path):
    rng = np.random.default_rng(0)
    plan = rng.uniform(0, 160, (50_000, 2))
    house, hall = (np.abs(plan - 15).max(1) < 8), (np.abs(plan - 95).max(1) < 45)
    xyz = np.c_[plan, rng.normal(0, 0.03, len(plan)) + 6.0 * (house | hall)]
    codes = np.where(hall, 0, marks(np.where(hall, 0, np.where(house, 6, 2)), count=300))
    assert (labelled(las(tmp_path / "a.las", xyz, codes))[hall] == 6).mean() > 0.95


def test_heights_are_from_the_kept_ground_and_in_the_unit_of_the_file(saved, tmp_path):
    plan = np.random.default_rng(0).uniform(0, 40, (6000, 2))
    mound = np.abs(plan - 20).max(1) < 5
    xyz = np.r_[np.c_[plan, 4.0 * mound], np.c_[plan[mound], np.full(mound.sum(), 5.0)]] / 0.3048
    scan, top = las(tmp_path / "a.las", xyz, np.where(np.arange(len(xyz)) < 6000, 2, 1)), slice(6000, None)
    for keep, expected in (([], 5), ([2], 1)):
        predict(saved, scan, tmp_path / "out.las", keep=keep, height=True, units="ft")
        assert np.median(laspy.read(tmp_path / "out.las").HeightAboveGround[top]) == pytest.approx(
            expected / 0.3048, 0.05
        )


def test_marks_of_code_2_on_roofs_are_not_the_ground(tmp_path):
    codes = np.select([TRUTH == 2, TRUTH == 6], [3, 2], TRUTH)
    label(las(tmp_path / "a.las", XYZ, marks(codes)), tmp_path / "out.las", height=True)
    out = laspy.read(tmp_path / "out.las")
    assert np.abs(out.HeightAboveGround - XYZ[:, 2]).max() < 0.5 and (out.classification == codes).mean() > 0.97


def test_a_kept_code_is_finished_in_each_file_that_has_it(model, tmp_path):
    west, kept = XYZ[:, 0] < 20, (TRUTH == 2) & (XYZ[:, 1] < 20)
    las(tmp_path / "in/west.las", XYZ[west], 1 + kept[west])
    las(tmp_path / "in/east.las", XYZ[~west], 1)
    predict(model, tmp_path / "in", tmp_path / "out", keep=[2])
    assert ((read_cloud(tmp_path / "out/west.las").labels == 2) == kept[west]).all()
    assert (read_cloud(tmp_path / "out/east.las").labels[TRUTH[~west] == 2] == 2).mean() > 0.85


# Neighbours


def quarters(folder, codes=0, xyz=XYZ + MAP, name="{}.las", **fields):
    quarter = (XYZ[:, :2] > [27, 9]) @ [1, 2]
    for number in range(4):
        rows = quarter == number
        own = {key: values[rows] for key, values in fields.items()}
        las(folder / name.format(number), xyz[rows], np.broadcast_to(codes, 4000)[rows], **own)
    return np.argsort(np.argsort(quarter, kind="stable"))


def gathered(folder, order, name="{}.las"):
    return np.concatenate([read_cloud(folder / name.format(number)).labels for number in range(4)])[order]


def test_four_files_get_the_labels_of_one_and_are_decoded_once(tmp_path, monkeypatch):
    intensity = np.random.default_rng(0).integers(0, 300, 4000) + 100 * TRUTH
    order = quarters(tmp_path / "in", marks(TRUTH, count=3), intensity=intensity)
    read, original = [], io.read_cloud
    monkeypatch.setattr(io, "read_cloud", lambda path, *a, **k: read.append(path) or original(path, *a, **k))
    assert label(tmp_path / "in", tmp_path / "out", voxel=0.6).labeller.voxel == 0.6 and len(read) == 4
    whole = labelled(las(tmp_path / "a.las", XYZ + MAP, marks(TRUTH, count=3), intensity=intensity), voxel=0.6)
    assert (gathered(tmp_path / "out", order) == whole).all()


def test_files_too_large_to_join_lend_each_other_a_margin(saved, tmp_path, monkeypatch):
    order, whole = quarters(tmp_path / "in"), tmp_path / "whole.las"
    predict(saved, las(tmp_path / "a.las", XYZ + MAP), whole)
    monkeypatch.setattr(tiles, "TILE_POINTS", 100)
    monkeypatch.setattr(scans, "KEPT_POINTS", 100)
    sizes, survey = [], pieces.survey
    monkeypatch.setattr(pieces, "survey", lambda xyz, *rest: sizes.append(len(xyz)) or survey(xyz, *rest))
    predict(saved, tmp_path / "in", tmp_path / "out")
    assert set(sizes) == {4000} and (gathered(tmp_path / "out", order) == read_cloud(whole).labels).mean() > 0.99


def test_two_surveys_of_one_place_stay_apart(saved, tmp_path):
    order = quarters(tmp_path / "in", name="{}_2020.las")
    quarters(tmp_path / "in", xyz=XYZ + MAP + [0, 0, 3], name="{}_2023.las")
    predict(saved, tmp_path / "in", tmp_path / "out")
    whole = predicted(saved, las(tmp_path / "a.las", XYZ + MAP))
    assert all((gathered(tmp_path / "out", order, f"{{}}_{year}.las") == whole).all() for year in (2020, 2023))


def test_scans_in_frames_of_their_own_stay_apart(saved, tmp_path):
    frames = {"a.las": XYZ, "b.las": village(2)[0] - [9, 5, 3], "beside.las": village(3)[0] + [40, 0, 5]}
    paths = [las(tmp_path / "in" / name, xyz) for name, xyz in frames.items()]
    predict(saved, tmp_path / "in", tmp_path / "out")
    for path in paths:
        assert (read_cloud(tmp_path / "out" / path.name).labels == predicted(saved, path)).all()


def test_a_tile_is_labelled_again_when_its_neighbour_changes(saved, tmp_path):
    for number in range(6):
        las(tmp_path / f"in/{number}.las", XYZ + MAP + [40 * number, 0, 0])
    predict(saved, tmp_path / "in", tmp_path / "out")
    las(tmp_path / "in/0.las", village(2)[0] + MAP)
    again = predict(saved, tmp_path / "in", tmp_path / "out")
    assert {"0.las", "1.las"} <= {path.name for path in again.written} and tmp_path / "out/5.las" in again.skipped


def test_a_very_dense_tile_is_thinned(tmp_path, monkeypatch):
    xyz = np.repeat(XYZ, 10, axis=0) + np.random.default_rng(0).normal(0, 0.01, (40_000, 3))
    truth, sizes, survey = np.repeat(TRUTH, 10), [], pieces.survey
    given = np.where(np.arange(40_000) % 10 == 0, np.repeat(marks(TRUTH), 10), 0)
    monkeypatch.setattr(tiles, "DENSE_POINTS", 10_000)
    monkeypatch.setattr(pieces, "survey", lambda xyz, *rest: sizes.append(len(xyz)) or survey(xyz, *rest))
    assert (labelled(las(tmp_path / "a.las", xyz, given), voxel=0.7) == truth).mean() > 0.97 and max(sizes) < 10_000


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_memory_is_one_line(cli, saved, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(pieces, "survey", fail)
    result = cli("predict", saved, las(tmp_path / "a.las", XYZ), "--out", tmp_path / "out.las")
    assert result.code == 2 and "Out of memory" in result.err and result.err.count("\n") == 1


# Units, axes and marks


@pytest.mark.parametrize(("unit", "metres"), [("ft", 0.3048), ("cm", 0.01), ("mm", 0.001)])
def test_an_undeclared_unit_is_refused_until_it_is_named(model, tmp_path, unit, metres):
    with pytest.raises(UserError, match="--units"):
        predicted(model, scan := ply(tmp_path / "a.ply", XYZ / metres))
    assert (predicted(model, scan, units=unit) == predicted(model, ply(tmp_path / "b.ply", XYZ))).mean() > 0.995


@pytest.mark.parametrize("old", [False, True], ids=["new", "0.2.0"])
def test_a_room_is_refused_by_an_airborne_model_and_another_density_is_not(saved, tmp_path, old):
    model = shutil.copytree(saved, tmp_path / "model")
    if old:
        stored = json.loads((model / "model.json").read_text())
        del stored["settings"]["seen"]
        (model / "model.json").write_text(json.dumps(stored))
    for name, xyz in {"room": room(0, density=0.1).xyz, "centimetres": XYZ * 100}.items():
        with pytest.raises(UserError, match="--units m"):
            predicted(model, ply(tmp_path / f"{name}.ply", xyz))
    for scale in (0.2, 10):
        xyz, truth = village(4, scale)
        assert (predicted(model, ply(tmp_path / f"{scale}.ply", xyz)) == truth).mean() > 0.8


def test_y_up(cli, saved, tmp_path):
    scan = ply(tmp_path / "a.ply", XYZ[:, [0, 2, 1]] * [1, 1, -1], label=marks(TRUTH))
    assert (predicted(saved, scan, up="y") == predicted(saved, ply(tmp_path / "b.ply", XYZ))).all()
    doubt = label(scan, tmp_path / "out.ply", up="y").doubts[0]
    assert np.abs(read_cloud(scan).xyz - doubt.xyz).max(1).min() < 1e-9
    assert cli("view", scan, "--up", "y", "--out", tmp_path / "a.html").code == 0


@pytest.mark.parametrize(("digits", "slip"), [(1, 0), (0, 0), (3, 0.2)], ids=["decimetres", "metres", "beside"])
def test_typed_coordinates_snap_to_the_scan(tmp_path, digits, slip):
    clicks, scan = np.flatnonzero(marks(TRUTH, count=5)), las(tmp_path / "a.las", XYZ + MAP)
    rows = np.c_[(XYZ + MAP + slip)[clicks].round(digits), TRUTH[clicks]]
    np.savetxt(typed := tmp_path / "clicks.csv", rows, "%.12g", ",", header="x,y,z,label", comments="")
    assert (labelled(scan, examples=typed) == TRUTH).mean() > 0.9
    rows[3, 0] += 1000
    np.savetxt(typed, rows, "%.12g", ",", header="x,y,z,label", comments="")
    with pytest.raises(UserError, match="mark at 651.* near no point"):
        labelled(scan, examples=typed)


def test_a_marked_las_file_saved_as_ply(tmp_path):
    scan = ply(tmp_path / "a.ply", XYZ, Classification=marks(TRUTH, blank=1).astype("u1"))
    assert (labelled(scan) == TRUTH).mean() > 0.97


def test_columns_go_through_every_command(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name, codes in {"marked.txt": marks(TRUTH), "in/truth.txt": TRUTH}.items():
        np.savetxt(tmp_path / name, np.c_[np.arange(4000), codes, XYZ], "%.10g")
    columns, marked, out = ("--columns", "_,label,x,y,z"), tmp_path / "marked.txt", tmp_path / "out.txt"
    result = cli("label", marked, "--out", out, "--save", tmp_path / "model", "--height", *columns)
    assert f"Read {marked}: 4,000 points" in result.out
    assert cli("predict", tmp_path / "model", marked, "--out", tmp_path / "again.laz", *columns).code == 0
    assert cli("view", marked, "--out", tmp_path / "a.html", *columns).code == 0
    assert (
        "Read truth.txt: 4,000 labelled"
        in cli("train", tmp_path / "in", "--out", tmp_path / "net", "--steps", 1, *columns).out
    )
    assert all(
        score(path, tmp_path / "in/truth.txt", columns=columns[1]).oa > 97 for path in (out, tmp_path / "again.laz")
    )


# Scores


def test_two_fields_that_could_be_the_label(saved, tmp_path):
    scan = ply(tmp_path / "a.ply", XYZ, label=np.arange(4000) % 46 + 1, **{"class": TRUTH})
    for out in (tmp_path / "out.ply", tmp_path / "out.las"):
        predict(saved, scan, out, label_field="class")
        assert score(out, scan, label_field="class").miou > 90


def test_class_zero(cli, tmp_path):
    paths = (
        ply(tmp_path / "ones.ply", XYZ, label=np.ones(4000, "u1")),
        ply(tmp_path / "truth.ply", XYZ, label=1 * (TRUTH == 5)),
    )
    assert "--unlabelled none" in cli("score", *paths).err
    assert score(*paths, unlabelled="none").miou == pytest.approx(12.5) and score(*paths, unlabelled=[0]).miou == 100


def test_noise_key_points_and_overlap_are_not_scored(tmp_path):
    truth = las(tmp_path / "truth.las", XYZ, np.r_[7, 8, 12, 18, TRUTH[4:]], withheld=np.arange(4000) == 4)
    scores = score(las(tmp_path / "a.las", XYZ, np.r_[[9] * 5, TRUTH[5:]]), truth)
    assert scores.iou == {"2": 100, "5": 100, "6": 100}


def test_the_truth_is_not_scored_against_itself(tmp_path):
    truth = las(tmp_path / "test/a.las", XYZ, TRUTH)
    for paths in ((truth, truth), (truth.parent, truth.parent), (tmp_path, truth.parent), (truth.parent, truth)):
        with pytest.raises(UserError):
            score(*paths)
    las(tmp_path / "predicted/a.las", XYZ, 2)
    assert score(tmp_path, tmp_path / "test").miou == score(tmp_path / "predicted", tmp_path).miou == 20


# Files


@pytest.mark.parametrize("suffix", [".laz", ".ply"])
def test_predictions_are_not_scans(saved, tmp_path, suffix):
    write_cloud(scan := tmp_path / f"data/a{suffix}", Cloud(XYZ, {"label": TRUTH}))
    predict(saved, scan, tmp_path / f"data/labelled{suffix}")
    assert [path.name for path in predict(saved, tmp_path / "data", tmp_path / "out").written] == [scan.name]
    assert len(train(tmp_path / "data", tmp_path / "model", steps=1).read) == 1


def test_a_copc_name_is_true_and_a_twin_is_no_scan(saved, tmp_path):
    shutil.copy(las(tmp_path / "in/a.laz", XYZ), tmp_path / "in/a.copc.laz")
    scan = las(tmp_path / "in/b.copc.laz", XYZ)
    assert sorted(path.name for path in predict(saved, tmp_path / "in", tmp_path / "out").written) == ["a.laz", "b.laz"]
    with pytest.raises(UserError, match="COPC"):
        predict(saved, scan, tmp_path / "b.copc.laz")


COMMANDS = {
    "label": (lambda model, scan, out, **more: label(scan, out, **more), "out.las", "out.las"),
    "predict": (lambda model, scan, out, **more: predict(model, scan, out, **more), "out", "out/a.las"),
    "kitti": (lambda model, scan, out, **more: predict(model, scan, out, **more), "velodyne/0.bin", "labels/0.label"),
    "view": (lambda model, scan, out, **more: view(scan, out, **more), "page.html", "page.html"),
    "save": (
        lambda model, scan, out, **more: label(scan, scan.with_name("out.las"), save=out, **more),
        "model",
        "model/model.json",
    ),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_only_our_own_untouched_output_is_replaced(saved, tmp_path, monkeypatch, name):
    command, out, file = COMMANDS[name][0], *(tmp_path / part for part in COMMANDS[name][1:])
    scan, other = (
        las(tmp_path / f"{seed}/a.las", xyz, marks(truth)) for seed in (1, 2) for xyz, truth in [village(seed)]
    )

    def refused(scan, cause):
        before = file.read_bytes()
        with monkeypatch.context() as patch, pytest.raises(UserError, match=cause):
            patch.setattr(io, "read_cloud", None)  # before the work starts
            command(saved, scan, out)
        assert file.read_bytes() == before

    file.parent.mkdir(exist_ok=True)
    file.write_text("someone's work")
    refused(scan, "no record")
    command(saved, scan, out, overwrite=True)
    command(saved, las(scan, XYZ, marks(TRUTH, count=50)), out)
    refused(other, "another input")
    with exclusive(out), ThreadPoolExecutor() as pool:
        assert "Another command" in str(pool.submit(command, saved, scan, out).exception())
    file.write_bytes(file.read_bytes() + b" ")
    refused(scan, "was changed")


def test_train_replaces_a_model_only_when_told_to(saved, tmp_path):
    las(tmp_path / "scans/a.las", XYZ, TRUTH)
    model = shutil.copytree(saved, tmp_path / "model")
    with pytest.raises(UserError, match="--overwrite"):
        train(tmp_path / "scans", model, steps=1)
    assert train(tmp_path / "scans", model, steps=1, overwrite=True).settings and len(list(model.iterdir())) == 2


def leaves(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if len(path) < 3 and key != "training":
            yield from leaves(value[key], (*path, key))


def test_any_damage_to_a_model_gets_one_line(model, tmp_path):
    copy, text = shutil.copytree(model, tmp_path / "model"), (model / "model.json").read_text()
    scan, texts = las(tmp_path / "a.las", XYZ[:50]), ["", text[:99], "[]", "[" * 100_000]
    for *parents, key in list(leaves(json.loads(text)))[1:]:
        for value in ("wrong", [[]]):
            part = stored = json.loads(text)
            for parent in parents:
                part = part[parent]
            part[key] = value
            texts.append(json.dumps(stored))
    for name, value in {
        "fields": ["intensity"],
        "codes": [2, 5, 6, 9],
        "classes": {"a": [], "b": [5], "c": [6]},
    }.items():
        texts.append(json.dumps(json.loads(text) | {"settings": json.loads(text)["settings"] | {name: value}}))
    for damaged in texts:
        (copy / "model.json").write_text(damaged)
        with pytest.raises(UserError, match=r"^[^\n]*model[^\n]*$"):
            predict(copy, scan, tmp_path / "out.las")
