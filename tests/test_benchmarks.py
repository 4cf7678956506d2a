"""Each benchmark, from a small raw tree in its exact layout, through its script, to a finished experiment."""

import json
import runpy
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from penet_pct.core.errors import UserError
from penet_pct.data.catalog import SCENE_BENCHMARKS, SHAPE_BENCHMARKS, open_dataset, open_shapes

SCRIPTS = Path(__file__).parents[1] / "data_scripts"
S3DIS = [
    "ceiling",
    "floor",
    "wall",
    "beam",
    "column",
    "window",
    "door",
    "table",
    "chair",
    "sofa",
    "bookcase",
    "board",
    "clutter",
]
NYU40 = {
    **dict(
        enumerate(
            [
                "wall",
                "floor",
                "cabinet",
                "bed",
                "chair",
                "sofa",
                "table",
                "door",
                "window",
                "bookshelf",
                "picture",
                "counter",
            ],
            1,
        )
    ),
    **{14: "desk", 16: "curtain", 24: "refrigerator", 28: "shower curtain", 33: "toilet", 34: "sink"},
    **{36: "bathtub", 39: "otherfurniture"},
}
ATTMPTI = [
    "unannotated",
    "wall",
    "floor",
    "chair",
    "table",
    "desk",
    "bed",
    "bookshelf",
    "sofa",
    "sink",
    "bathtub",
    "toilet",
    "curtain",
    "counter",
    "door",
    "window",
    "shower curtain",
    "refrigerator",
    "picture",
    "cabinet",
    "otherfurniture",
]
ROOMS = ["Area_1/office_1", "Area_2/WC_1", "Area_5/office_19", "Area_5/hallway_6"]
SCANS = ["scene0000_00", "scene0000_01", "scene0001_00", "scene0002_00"]
EACH = 300


def scene(seed, codes, side=1.0):
    """Rows of x y z r g b code: each code is a slab of its own colour, two slabs to a column of this side."""
    rng, rows = np.random.default_rng(seed), []
    for at, code in enumerate(codes):
        column = [at // 2 % 3, at // 6, at % 2]
        xyz = (
            np.r_[[[0, 0, 0]], rng.uniform(0.02, 0.98, (EACH - 1, 3))] * [1, 1, 0.2] + column + 0.01 * (at > 0)
        ) * side
        colour = rng.integers(0, 20, (EACH, 3)) + [at * 10, 230 - at * 10, 100]
        rows.append(np.column_stack([xyz.round(3), colour, np.full(EACH, code)]))
    return np.concatenate(rows)


def new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def ply(path, columns, element="vertex", faces=False):
    elements = [PlyElement.describe(np.rec.fromarrays(list(columns.values()), names=list(columns)), element)]
    if faces:
        elements.append(PlyElement.describe(np.array([([0, 1, 2],)] * 4, [("vertex_indices", "i4", 3)]), "face"))
    PlyData(elements).write(new(path))


def s3dis(folder, aligned=True):
    root = folder / ("Stanford3dDataset_v1.2" + "_Aligned_Version" * aligned)
    for seed, room in enumerate(ROOMS):
        rows = scene(seed, range(14))
        rows[1, 3:6] = 103, 185, 187
        for code, name in enumerate([*S3DIS, "stairs"]):
            path = new(root / room / "Annotations" / f"{name}_1.txt")
            np.savetxt(path, rows[rows[:, 6] == code, :6], ["%.3f"] * 3 + ["%d" if aligned else "%.6f"] * 3)
        np.savetxt(root / room / f"{Path(room).name}.txt", rows[:5, :6])
        (root / room / "Annotations" / ".DS_Store").write_bytes(b"\0")
    (root / "ReadMe.txt").write_text("About the data.")
    (root / "Area_1" / "Area_1_alignmentAngle.txt").write_text("office_1 0")
    room, good, bad = (
        ("hallway_6", b"103 185 187", b"103 185\x00187") if aligned else ("office_19", b"103.000000", b"103.0\x100000")
    )
    path = root / "Area_5" / room / "Annotations" / "ceiling_1.txt"
    assert good in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(good, bad, 1))


def scannet(folder, segments=False):
    for seed, name in enumerate(SCANS):
        rows, stem = scene(seed, [*NYU40, 40, 0]), folder / "scans" / name / name
        xyz, codes = dict(zip("xyz", rows.T.astype("f4"))), rows[:, 6].astype("u2")
        colours = dict(zip(("red", "green", "blue", "alpha"), rows[:, 3:].T.astype("u1")))
        ply(Path(f"{stem}_vh_clean_2.ply"), xyz | colours, faces=True)
        if segments:
            groups = [{"label": f"raw {code}", "segments": [1000 + 2 * code, 1001 + 2 * code]} for code in [*NYU40, 40]]
            indices = 1000 + 2 * codes + np.arange(len(codes)) % 2
            Path(f"{stem}_vh_clean_2.0.010000.segs.json").write_text(json.dumps({"segIndices": indices.tolist()}))
            Path(f"{stem}.aggregation.json").write_text(json.dumps({"segGroups": groups}))
        else:
            palette = dict.fromkeys(colours, codes.astype("u1"))
            ply(Path(f"{stem}_vh_clean_2.labels.ply"), xyz | palette | {"label": codes}, faces=True)
    ply(folder / "scans_test" / "scene0707_00" / "scene0707_00_vh_clean_2.ply", xyz | colours)
    if segments:
        names = NYU40 | {24: "refridgerator", 40: "otherprop"}
        table = "".join(f"{code}\traw {code}\t{code}\t{name}\n" for code, name in names.items())
        (folder / "scannetv2-labels.combined.tsv").write_text("id\traw_category\tnyu40id\tnyu40class\n" + table)


def blocks(folder, rooms, codes):
    for seed, room in enumerate(rooms):
        for number, block in enumerate(np.split(scene(seed, codes), len(codes) // 2)):
            np.save(new(folder / "blocks_bs1_s1" / "data" / f"{room.replace('/', '_')}_block_{number}.npy"), block)


def semanticposs(folder):
    for seed, (sequence, number) in enumerate([("00", 0), ("00", 1), ("01", 1), ("02", 1)]):
        rows, root = scene(seed, [0, *range(4, 18), 21, 22, 1], side=6), folder / "dataset" / "sequences" / sequence
        rows[:, :4].astype("<f4").tofile(new(root / "velodyne" / f"{number:06}.bin"))
        (rows[:, 6].astype("<u4") | 9 << 16).tofile(new(root / "labels" / f"{number:06}.label"))
        (root / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n")


def dales(folder, objects=False):
    for seed, tile in enumerate(["train/5080_54435", "train/5085_54320", "test/5080_54400"]):
        rows = scene(seed, range(9), side=10)
        xyz, codes = rows[:, :3] + [508_000, 5_443_500, 60], rows[:, 6].astype("u1")
        if objects:
            fields = {"intensity": rows[:, 3].astype("i4"), "sem_class": codes, "ins_class": codes.astype("i4")}
            ply(folder / "DALESObjects" / f"{tile}_new.ply", dict(zip("xyz", xyz.T)) | fields, element="testing")
        else:
            header = laspy.LasHeader(point_format=1, version="1.2")
            header.offsets, header.scales = xyz.min(0).round(), np.full(3, 0.001)
            data = laspy.LasData(header)
            data.xyz, data.intensity, data.classification = xyz, rows[:, 3].astype("u2"), codes
            data.write(new(folder / "dales_las" / f"{tile}.las"))


def mast(seed, n):
    """A tall thin shape with y up."""
    return np.random.default_rng(seed).random((n, 3)) * [0.1, 0.7, 0.2]


def shapenetpart(folder):
    root = folder / "shapenetcore_partanno_segmentation_benchmark_v0_normal"
    new(root / "synsetoffset2category.txt").write_text("Airplane\t02691156\nLamp\t03636649\nTable\t04379243\n")
    for split, count in (("train", 4), ("val", 1), ("test", 2)):
        names = [
            (f"{synset}/{split}{n}", first)
            for synset, first in (("02691156", 0), ("03636649", 24))
            for n in range(count)
        ]
        for seed, (name, first) in enumerate(names):
            xyz = mast(seed, 500 + 37 * seed)
            rows = np.column_stack([xyz, np.tile([0, 1, 0], (len(xyz), 1)), first + xyz[:, 1] // 0.18])
            np.savetxt(new(root / f"{name}.txt"), rows, "%.6f")
        listed = json.dumps([f"shape_data/{name}" for name, _ in names])
        new(root / "train_test_split" / f"shuffled_{split}_file_list.json").write_text(listed)


def shapenet55(folder):
    for split, count in (("train", 8), ("test", 2)):
        names = [f"{('02691156', '04379243')[n % 2]}-{split}{n}.npy" for n in range(count)]
        new(folder / "ShapeNet55-34" / "ShapeNet-55" / f"{split}.txt").write_text("\n".join(names) + "\n")
        for seed, name in enumerate(names):
            np.save(new(folder / "ShapeNet55-34" / "shapenet_pc" / name), mast(seed, 8192).astype("f4"))


BENCHMARKS = {  # how to make the tree, the experiment, a line of the script's output
    "s3dis": (s3dis, "few_shot", "Area_5 rooms 2 68"),
    "scannet": (scannet, "few_shot", "scans 4 1,513"),
    "s3dis_blocks": (lambda folder: blocks(folder, ROOMS, [*range(13), 12]), "few_shot", "chair 8 600 600 4 S0"),
    "scannet_blocks": (lambda folder: blocks(folder, SCANS, [*range(21), 0]), "few_shot", "chair 3 1,200 3 S0"),
    "semanticposs": (semanticposs, "few_shot", "traffic sign 10 11 12 3,600 3 S0"),
    "dales": (dales, "scene_segmentation", "test tiles 1 11"),
    "shapenetpart": (shapenetpart, "part_segmentation", "lamp 4 4 1 2"),
    "shapenet55": (shapenet55, "pretrain_diffusion", "train shapes 8 41,952"),
}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    made = {}

    def tree(name):
        if name not in made:
            made[name] = tmp_path_factory.mktemp("raw") / "téléchargé ici"
            BENCHMARKS[name][0](made[name])
        return made[name]

    return tree


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
            code = 0
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def test_every_benchmark_has_a_script_and_a_tree_here():
    assert {path.stem for path in SCRIPTS.glob("*.py")} == {*SCENE_BENCHMARKS, *SHAPE_BENCHMARKS} == set(BENCHMARKS)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_from_the_raw_tree_through_the_script_to_a_finished_experiment(cli, script, raw, tmp_path, name):
    _, experiment, line = BENCHMARKS[name]
    code, out, _ = script(name, raw(name))
    assert code == 0 and line in [" ".join(row.split()) for row in out.splitlines()] and "counts differ" in out, out
    parameters = ["-p", "preset", "smoke", "-p", "dataset", name, "-p", "data", raw(name)]
    result = cli("run", experiment, "--out", tmp_path, *parameters)
    assert result.code == 0, result.err
    metrics = json.loads((tmp_path / "metrics.json").read_text(encoding="utf-8"))
    data = (open_shapes if name in SHAPE_BENCHMARKS else open_dataset)(name, raw(name), "smoke")
    assert metrics["fingerprint"] == data.fingerprint and data.name.endswith("(incomplete)")
    assert experiment == "pretrain_diffusion" or 0 <= metrics["miou"] <= 100
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_script_says_where_to_get_the_data_and_what_is_wrong(script, raw, tmp_path, name):
    code, out, _ = script(name)
    assert code == 0 and ("http" in out or "repository" in out)
    for arguments, cause in (([tmp_path], "looked for"), ([raw(name), "--strict"], "not the published")):
        code, _, err = script(name, *arguments)
        assert code == 2 and cause in err and err.count("\n") == 1


def test_s3dis_releases_agree_despite_their_corrupt_lines(raw, tmp_path):
    s3dis(tmp_path, aligned=False)
    aligned, original = (open_dataset("S3DIS", folder, "smoke") for folder in (raw("s3dis"), tmp_path))
    assert aligned.fingerprint == original.fingerprint and aligned.classes == S3DIS
    assert [scene.name for scene in aligned.split("test")] == ["Area_5/hallway_6", "Area_5/office_19"]
    assert aligned.scenes[0].counts == (EACH,) * 12 + (2 * EACH,)  # stairs are clutter
    s3dis(tmp_path)
    with pytest.raises(UserError, match="twice"):
        open_dataset("s3dis", tmp_path, "smoke")


def test_s3dis_does_not_keep_its_object_by_object_order(raw):
    labels = open_dataset("s3dis", raw("s3dis"), "smoke").scenes[0].load().labels
    assert np.mean(labels[1:] == labels[:-1]) < 0.5


def test_s3dis_refuses_a_file_that_ends_in_zeros(tmp_path):
    s3dis(tmp_path)
    path = next(tmp_path.rglob("beam_1.txt"))
    path.write_bytes(path.read_bytes() + bytes(100))
    with pytest.raises(UserError, match="beam_1.txt, line 301"):
        open_dataset("s3dis", tmp_path, "smoke")


def test_scannet_label_forms_agree(raw, tmp_path):
    scannet(tmp_path, segments=True)
    meshes, segments = (open_dataset("scannet", folder, "smoke") for folder in (raw("scannet"), tmp_path / "scans"))
    assert meshes.fingerprint == segments.fingerprint
    assert meshes.codes == {name: [code] for code, name in NYU40.items()}
    assert [scene.place for scene in meshes.scenes] == ["scene0000", "scene0000", "scene0001", "scene0002"]
    assert meshes.folds["S0"] == [
        "bathtub",
        "bed",
        "bookshelf",
        "cabinet",
        "chair",
        "counter",
        "curtain",
        "desk",
        "door",
        "floor",
    ]
    points = meshes.scenes[0].load()
    assert np.ptp(points.attributes[points.labels == 0], axis=0).min() > 0  # the mesh's colours, not the palette's
    (tmp_path / "scannetv2_val.txt").write_text("scene0001_00\r\n")
    assert [scene.name for scene in open_dataset("scannet", tmp_path, "smoke").split("test")] == ["scene0001_00"]


def test_attmpti_blocks_are_cut_again_where_they_were(raw):
    from penet_pct.data.blocks import Blocks

    dataset = open_dataset("scannet_blocks", raw("scannet_blocks"), "smoke")
    assert dataset.codes == {name: [code] for code, name in enumerate(ATTMPTI) if code}
    assert Blocks(dataset, dataset.block_size, 1, 64).length.tolist() == [2 * EACH] * 11 * len(SCANS)


def test_semanticposs_sequences_are_places(raw):
    dataset = open_dataset("SemanticPOSS", raw("semanticposs") / "dataset" / "sequences", "smoke")
    assert [scene.place for scene in dataset.scenes] == ["00", "00", "01", "02"]
    assert (len(dataset.classes), dataset.block_size, dataset.attributes) == (13, 6, ["intensity"])


def test_dales_as_las_and_as_ply_agree(raw, tmp_path):
    dales(tmp_path, objects=True)
    first, second = (open_dataset("dales", folder, "smoke") for folder in (raw("dales"), tmp_path))
    assert first.scenes[0].counts == (EACH,) * 8 and first.codes["vegetation"] == [2]
    for ours, theirs in zip(first.scenes, second.scenes, strict=True):
        assert ours.split == theirs.split and all(map(np.array_equal, ours.load(), theirs.load()))


@pytest.mark.parametrize("name", ["shapenetpart", "shapenet55"])
def test_shapes_stand_upright_in_the_unit_ball(raw, name):
    shapes = open_shapes("folder", raw(name), "smoke")
    assert shapes.fingerprint == open_shapes(name, raw(name), "smoke").fingerprint
    last = shapes.load(len(shapes) - 1)
    assert np.ptp(last.xyz, axis=0).argmax() == 2 and np.linalg.norm(last.xyz, axis=1).max() == pytest.approx(1)
    if name == "shapenetpart":
        assert (last.attributes == [0, 0, 1]).all() and set(last.labels) == {24, 25, 26, 27}
        assert last.xyz[last.labels == 24, 2].max() < last.xyz[last.labels == 27, 2].min()
