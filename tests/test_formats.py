"""Every format reads what others wrote, keeps what it is given, and refuses what is damaged."""

import csv
import struct
import sys

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr
from laspy.vlrs.vlrlist import VLRList
from plyfile import PlyData
from pypcd4 import Encoding, PointCloud

from penet_pct.core.errors import UserError
from penet_pct.data.cloud import Cloud
from penet_pct.data.formats import checks, las
from penet_pct.data.io import FORMATS, find_scans, output_name, read_cloud, write_cloud, write_labelled
from penet_pct.data.units import metres

MAP = np.array([652_000, 5_443_500, 300])


def sample(n=200, offset=0):
    rng = np.random.default_rng(0)
    fields = {"intensity": rng.integers(0, 4000, n), "label": rng.choice([2, 6], n)}
    return Cloud((rng.random((n, 3)) * 40).round(2) + offset, fields)


def las_file(path, point_format=3, version="1.2", n=200, crs=None, evlr=False):
    """Written by laspy alone, with random bits in every field."""
    rng = np.random.default_rng(1)
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.offsets = MAP
    if crs:
        header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(n, header=header))
    for dimension in header.point_format.dimensions:
        data[dimension.name] = rng.integers(max(dimension.min, -90), min(dimension.max, 5000) + 1, n)
    if evlr:
        data.evlrs = VLRList([laspy.VLR("someone", 7, "a note", bytes(range(200)) * 10)])
    data.write(path)
    return path


def patched(path, position, layout, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, position, *values)
    path.write_bytes(data)
    return path


def relabelled(source, out, code=6):
    n = len(read_cloud(source, ()))
    write_labelled(source, out, np.full(n, code), np.linspace(0, 1, n))
    return out


def assert_same_fields(source, out, changed=("classification",)):
    before, after = laspy.read(source), laspy.read(out)
    assert (before.header.scales == after.header.scales).all() and (before.header.offsets == after.header.offsets).all()
    for name in set(before.point_format.dimension_names) - set(changed):
        np.testing.assert_array_equal(np.asarray(before[name]), np.asarray(after[name]), name)


# Other programs' files


def test_public_files_give_their_count_and_mean_and_can_be_relabelled(real_data, tmp_path):
    with (real_data / "formats" / "expected.tsv").open(encoding="utf-8") as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    assert len(expected) > 50
    for row in expected:
        path = real_data / "formats" / row["file"]
        cloud = read_cloud(path)
        finite = cloud.xyz[np.isfinite(cloud.xyz).all(1)]
        assert (len(cloud), len(finite)) == (int(row["points"]), int(row["finite"])), path.name
        if len(finite):
            mean = [float(row[f"mean_{axis}"]) for axis in "xyz"]
            np.testing.assert_allclose(finite.mean(0), mean, rtol=0, atol=1e-4, err_msg=path.name)
        copy = read_cloud(relabelled(path, tmp_path / output_name(path.name)))
        assert (copy.labels == 6).all()
        np.testing.assert_array_equal(copy.xyz, cloud.xyz, path.name)
        for name in cloud.fields.keys() - {"label"}:
            np.testing.assert_array_equal(copy.fields[name], cloud.fields[name], f"{name} of {path.name}")


def test_a_table_without_z_is_refused(real_data):
    with pytest.raises(UserError, match="has no z"):
        read_cloud(real_data / "formats" / "pdal_sized_dims.ply")


def test_copc_becomes_plain_laz_and_las_1_0_becomes_1_1(real_data, tmp_path):
    source = real_data / "formats" / "laspy_simple.copc.laz"
    out = relabelled(source, tmp_path / "plain.laz")
    assert_same_fields(source, out)
    header = laspy.read(out).header
    assert all(record.user_id != "copc" for record in [*header.vlrs, *header.evlrs])
    assert header.parse_crs() == laspy.read(source).header.parse_crs()
    old = relabelled(real_data / "formats" / "pdal_1.0_0.las", tmp_path / "old.las")
    assert str(laspy.read(old).header.version) == "1.1"


def test_a_real_tile_with_three_extra_bytes_records(real_data, tmp_path):
    source = real_data / "lidar-hd" / "train" / "0919_6424.laz"
    before, after = laspy.read(source), laspy.read(relabelled(source, tmp_path / "out.laz"))
    names = ["Deviation", "source_confidence", "Distance", "Group", "Normal", "confidence"]
    assert list(after.point_format.extra_dimension_names) == names
    raw_before, raw_after = (data.points.array.view("u1").reshape(len(data), -1) for data in (before, after))
    assert (raw_before[:, -15:] == raw_after[:, -19:-4]).all() and after.confidence[-1] == 1


# Writing and reading back

FIELDS = {
    "intensity": ["u1", "u2", "i2", "f4", "f8"],
    "red": ["u1", "u2", "f4"],
    "green": ["u1", "u2", "f4"],
    "blue": ["u1", "u2", "f4"],
    "label": ["u1"],
    "return_number": ["u1"],
    "gps_time": ["f8"],
    "Amplitude": ["i1", "u4", "i4", "f4", "f8"],
    "confidence": ["f4"],
}


@st.composite
def clouds(draw):
    n = draw(st.integers(0, 12))
    millimetres = draw(arrays(np.int32, (n, 3), elements=st.integers(-(10**6), 10**6)))
    names = draw(st.lists(st.sampled_from(list(FIELDS)), unique=True))
    fields = {name: draw(arrays(draw(st.sampled_from(FIELDS[name])), n)) for name in names}
    return Cloud(millimetres / 1000 + draw(st.sampled_from([0, 1])) * MAP, fields)


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".npy", ".csv", ".txt", ".xyz", ".pts"])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(cloud=clouds())
def test_every_field_comes_back(tmp_path_factory, suffix, cloud):
    path = tmp_path_factory.mktemp("again") / f"scan{suffix}"
    for _ in range(2):  # the second time with the header of the first
        write_cloud(path, cloud)
        again = read_cloud(path)
        np.testing.assert_allclose(again.xyz, cloud.xyz, rtol=0, atol=1e-8 if "la" in suffix else 0)
        for name, values in cloud.fields.items():
            np.testing.assert_array_equal(again.fields[name], values, name)
        cloud = again


def test_kitti_keeps_the_fields_that_it_can_hold(tmp_path):
    rng = np.random.default_rng(0)
    fields = {name: rng.random(50, np.float32) for name in ("intensity", "confidence")}
    fields |= {name: rng.integers(0, 2**16, 50) for name in ("label", "instance")}
    cloud = Cloud(rng.random((50, 3), np.float32), fields)
    write_cloud(tmp_path / "0.bin", cloud)
    again = read_cloud(tmp_path / "0.bin")
    assert (again.xyz == cloud.xyz).all() and all((again.fields[name] == fields[name]).all() for name in fields)
    write_cloud(tmp_path / "0.bin", Cloud(cloud.xyz))
    assert read_cloud(tmp_path / "0.bin").labels is None


@pytest.mark.parametrize("suffix", [".laz", ".pcd", ".npy", ".csv"])
def test_nanosecond_times_keep_every_digit(tmp_path, suffix):
    times = np.array([1_700_000_000_123_456_789, 1_700_000_000_123_456_790, 1_700_000_000_123_456_791])
    write_cloud(tmp_path / f"scan{suffix}", Cloud(np.eye(3), {"time": times}))
    assert read_cloud(tmp_path / f"scan{suffix}").fields["time"].tolist() == times.tolist()


@pytest.mark.parametrize(
    ("name", "cloud", "cause"),
    [
        ("a.las", Cloud(np.eye(3), {"label": [2, 6, 300]}), "300"),
        ("a.bin", Cloud(np.eye(3), {"label": [2, 6, 70_000]}), "65,535"),
        ("a.laz", Cloud(np.full((1, 3), np.nan)), "NaN"),
        ("a.bin", Cloud(np.eye(3) / 10 + MAP), "round"),
        ("a.ply", Cloud(np.eye(3), {"note": ["a", "b", "c"]}), "text"),
        ("a.e57", Cloud(np.eye(3)), "extension"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, cloud, cause):
    with pytest.raises(UserError, match=cause):
        write_cloud(tmp_path / "new" / name, cloud)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_lean_read_has_only_the_named_fields(tmp_path, suffix):
    path = tmp_path / "Été 2024" / f"Île de Ré{suffix.upper()}"
    write_cloud(path, sample())
    lean = read_cloud(path, ["label", "absent"])
    assert list(lean.fields) == ["label"] and (lean.labels == sample().labels).all()
    assert (lean.xyz == read_cloud(path).xyz).all() and find_scans(tmp_path) == [path]


# LAS


@pytest.mark.parametrize(("point_format", "version"), [(0, "1.1"), (3, "1.2"), (5, "1.3"), (6, "1.4"), (8, "1.4")])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_relabelling_in_chunks_keeps_every_other_bit(tmp_path, monkeypatch, point_format, version, suffix):
    monkeypatch.setattr(las, "CHUNK", 64)
    source = las_file(tmp_path / "in.las", point_format, version, crs=2154, evlr=version == "1.4")
    out = relabelled(relabelled(source, tmp_path / f"first{suffix}", 2), tmp_path / f"second{suffix}")
    assert_same_fields(source, out)
    result = laspy.read(out)
    assert list(result.point_format.extra_dimension_names) == ["confidence"]
    assert result.point_format.id == point_format and result.header.parse_crs().to_epsg() == 2154
    assert (np.asarray(result.classification) == 6).all() and np.allclose(result.confidence, np.linspace(0, 1, 200))
    assert [record.record_data for record in result.evlrs or []] == [
        r.record_data for r in laspy.read(source).evlrs or []
    ]
    write_cloud(tmp_path / f"copy{suffix}", read_cloud(source))
    assert_same_fields(source, tmp_path / f"copy{suffix}", changed=())


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(("narrow", "wide"), [(0, 6), (3, 7)])
def test_a_code_above_31_widens_the_point_format(tmp_path, streamed, narrow, wide):
    source, out = las_file(tmp_path / "in.las", narrow, crs=2154), tmp_path / "out.laz"
    if streamed:
        relabelled(source, out, 65)
    else:
        cloud = read_cloud(source)
        cloud.fields["label"][:] = 65
        write_cloud(out, cloud)
    assert_same_fields(source, out, changed=("classification", "scan_angle_rank"))
    result = laspy.read(out)
    assert result.point_format.id == wide and (result.classification == 65).all()
    assert (np.rint(result.scan_angle * 0.006) == laspy.read(source).scan_angle_rank).all()
    assert result.header.global_encoding.wkt
    assert result.header.vlrs.get("WktCoordinateSystemVlr")[0].parse_crs().to_epsg() == 2154


def test_an_extra_field_called_label_is_kept_apart(tmp_path):
    data = laspy.read(las_file(tmp_path / "in.las"))
    data.add_extra_dim(laspy.ExtraBytesParams("label", "i4"))
    data.label = np.arange(200)
    data.write(tmp_path / "in.las")
    assert_same_fields(tmp_path / "in.las", relabelled(tmp_path / "in.las", tmp_path / "out.las"))
    write_cloud(tmp_path / "copy.las", read_cloud(tmp_path / "in.las"))
    assert_same_fields(tmp_path / "in.las", tmp_path / "copy.las", changed=())


def test_every_extra_byte_survives_however_it_is_described(tmp_path):
    header = laspy.LasHeader(point_format=6)
    header.add_extra_dims([laspy.ExtraBytesParams(name, "u8") for name in ("first", "confidence", "a", "b")])
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(20, header=header))
    for number, name in enumerate(header.point_format.extra_dimension_names):
        data[name] = np.arange(20) * 2**40 + number
    first, second = header.vlrs.get("ExtraBytesVlr")[0], ExtraBytesVlr()
    first.extra_bytes_structs = [ExtraBytesStruct(b"first", 7, no_data=np.array([5]))]
    second.extra_bytes_structs = [ExtraBytesStruct(b"confidence", 7)]  # and 16 bytes that nothing describes
    header.vlrs.append(second)
    data.write(tmp_path / "in.las")
    result = laspy.read(relabelled(tmp_path / "in.las", tmp_path / "out.laz"))
    assert (
        result.points.array.view("u1").reshape(20, -1)[:, 30:62] == data.points.array.view("u1").reshape(20, -1)[:, 30:]
    ).all()
    assert (result.source_confidence == data.confidence).all() and result.confidence[-1] == 1
    assert result.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data == [5]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({3072: 32767, 3076: 9002}, [0.3048] * 3),  # a user-defined system
        ({3072: 26915, 3076: 9001, 4099: 9003}, [1, 1, 1200 / 3937]),
        ({3072: 26915, 3076: 9002}, [0.3048] * 3),  # the unit overrides the system's
        ({3072: 2992, 4096: 5703}, [0.3048, 0.3048, 1]),
        ({1024: 1, 2048: 4269, 3072: 32767}, [1, 1, 1]),  # projected, though it names its geographic base
    ],
)
def test_units_from_geotiff_keys_also_after_widening(tmp_path, keys, expected):
    data = laspy.read(las_file(tmp_path / "in.las"))
    words = [1, 1, 0, len(keys), *(word for key, value in keys.items() for word in (key, 0, 1, value))]
    data.header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.array(words, "<u2").tobytes()))
    data.write(tmp_path / "in.las")
    for path in (tmp_path / "in.las", relabelled(tmp_path / "in.las", tmp_path / "out.las", 65)):
        np.testing.assert_allclose(metres(read_cloud(path)), data.xyz * expected, rtol=1e-12)


def test_units_in_titles_and_undeclared_degrees(tmp_path):
    (tmp_path / "feet.csv").write_text("X (ft),Y (ft),Z (m)\n10,20,30\n")
    np.testing.assert_allclose(metres(read_cloud(tmp_path / "feet.csv")), [[3.048, 6.096, 30]])
    cloud = Cloud(sample().xyz * [1e-5, 1e-5, 1] + [2.35, 48.85, 0])
    with pytest.raises(UserError, match="reproject"):
        metres(cloud)
    assert metres(cloud, "m") is cloud.xyz


# PLY, PCD and KITTI


def test_ply_keeps_names_types_faces_and_a_scanners_own_confidence(tmp_path):
    header = "ply \r\nformat binary_big_endian 1.0\r\ncomment Télécom\r\nelement face 2\r\n"
    header += "property list uchar int vertex_indices\r\nelement vertex 4\r\n"
    header += "".join(f"property float {name}\r\n" for name in ("x", "y", "z", "confidence", "scalar_Classification"))
    faces, rows = struct.pack(">B3iB4i", 3, 0, 1, 2, 4, 0, 1, 2, 3), np.arange(20, dtype=">f4")
    (tmp_path / "in.ply").write_bytes((header + "end_header\r\n").encode() + faces + rows.tobytes())
    result = PlyData.read(relabelled(tmp_path / "in.ply", tmp_path / "out.ply"))
    assert [face.tolist() for face in result["face"]["vertex_indices"]] == [[0, 1, 2], [0, 1, 2, 3]]
    assert result["vertex"]["x"].dtype == np.float32 and result["vertex"]["scalar_Classification"].tolist() == [6] * 4
    assert result["vertex"]["scalar_source_confidence"].tolist() == [3, 8, 13, 18]


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_an_organised_pcd_keeps_its_shape_gaps_and_colour(tmp_path, encoding):
    xyz = np.tile([[1.5, 2, 3], [np.nan] * 3], (30, 1))
    source = PointCloud.from_points(
        [*xyz.T, np.full(60, 0xFF804020)], ("x", "y", "z", "rgba"), ("f4", "f4", "f4", "u4")
    )
    source.metadata = source.metadata.model_copy(update={"width": 10, "height": 6})
    source.save(tmp_path / "in.pcd", encoding)
    cloud = read_cloud(tmp_path / "in.pcd")
    assert [cloud.fields[name][0] for name in ("red", "green", "blue")] == [0x80, 0x40, 0x20]
    result = PointCloud.from_path(relabelled(tmp_path / "in.pcd", tmp_path / "out.pcd"))
    assert (result.metadata.width, result.metadata.height) == (10, 6) and (result.pc_data["rgba"] == 0xFF804020).all()
    np.testing.assert_array_equal(result.numpy(("x", "y", "z")), xyz)


def test_pcls_text_files(tmp_path):
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 1\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(f"{header}1 2 3 {0xFF804021}\n")
    assert [read_cloud(tmp_path / "a.pcd").fields[name][0] for name in ("red", "blue")] == [0x80, 0x21]
    camera = b"element face 0\nelement camera 1\nproperty float view_px\nend_header\n1 2 3\n0.5\n"
    (tmp_path / "a.ply").write_bytes((TEXT_PLY % 1).replace(b"end_header\n", camera))
    assert PlyData.read(relabelled(tmp_path / "a.ply", tmp_path / "b.ply"))["camera"]["view_px"] == [0.5]


def test_an_old_pcd_header_with_loose_spacing(tmp_path):
    header = "# .PCD v.5\nVERSION .5\nFIELDS x y z _ _\nSIZE 4 4 4 1 1\nTYPE F F F U U\nWIDTH 2\nPOINTS 2\nDATA ascii\n"
    (tmp_path / "old.pcd").write_text(header + "1\t2  3 0 0 \n4 5 6 0 0 \n")
    cloud = read_cloud(tmp_path / "old.pcd")
    assert cloud.xyz.tolist() == [[1, 2, 3], [4, 5, 6]] and not cloud.fields


@pytest.mark.parametrize("out", ["velodyne/0.bin", "labels/0.bin", "velodyne/0.BIN"])
def test_a_kitti_prediction_never_touches_the_inputs_labels(tmp_path, out):
    write_cloud(tmp_path / "velodyne" / "0.bin", sample())
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(UserError, match="overwrite"):
        relabelled(tmp_path / "velodyne" / "0.bin", tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


# Damaged files


def _cut(suffix, keep):
    def make(folder):
        write_cloud(path := folder / f"scan{suffix}", sample())
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep) | 1])
        return path

    return make


def _holding(suffix, content):
    def make(folder):
        (folder / f"scan{suffix}").write_bytes(content)
        return folder / f"scan{suffix}"

    return make


def _claiming(suffix, count):
    def make(folder):
        write_cloud(path := folder / f"scan{suffix}", sample())
        head, body = path.read_bytes()[:200], path.read_bytes()[200:]
        for word in (b"vertex %d", b"WIDTH %d", b"POINTS %d", b"(%d,), }", b"%d\n"):
            head = head.replace(word % 200, word % count, 1)
        path.write_bytes(head + body)
        return path

    return make


def _las_claiming(suffix, version, count):
    def make(folder):
        new = version == "1.4"
        path = las_file(folder / f"scan{suffix}", 6 if new else 3, version, evlr=new)
        return patched(path, 247, "<Q", count) if new else patched(path, 107, "<I", count)

    return make


def _short_labels(folder):
    write_cloud(folder / "scan.bin", sample())
    (folder / "scan.label").write_bytes(bytes(400))
    return folder / "scan.bin"


SUFFIXES = [".las", ".laz", ".ply", ".pcd", ".npy", ".bin", ".csv", ".pts"]
NOISE, PAGE = np.random.default_rng(0).bytes(4096), b"<html><body>404 Not Found</body></html>\n" * 8
TEXT_PLY = (
    b"ply\nformat ascii 1.0\nelement vertex %d\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)
DAMAGED = {
    **{f"empty{suffix}": _holding(suffix, b"") for suffix in SUFFIXES},
    **{f"noise{suffix}": _holding(suffix, NOISE) for suffix in SUFFIXES},
    **{f"web page{suffix}": _holding(suffix, PAGE) for suffix in SUFFIXES},
    **{f"cut at {keep}{suffix}": _cut(suffix, keep) for suffix in SUFFIXES for keep in (0.004, 0.5)},
    **{f"claims {n}{s}": _claiming(s, n) for s in (".ply", ".pcd", ".npy", ".pts") for n in (201, 10**12)},
    **{f"claims 150{suffix}": _claiming(suffix, 150) for suffix in (".ply", ".pcd", ".pts")},
    **{
        f"{version} claims {count}{suffix}": _las_claiming(suffix, version, count)
        for suffix in (".las", ".laz")
        for version in ("1.2", "1.4")
        for count in (0, 201, 4 * 10**9)
    },
    "text ply claims more": _holding(".ply", TEXT_PLY % 10**12 + b"1 2 3\n"),
    "text ply ends in a row": _holding(".ply", TEXT_PLY % 2 + b"1 2 3\n4 5"),
    "endless records": lambda folder: patched(las_file(folder / "scan.las"), 100, "<I", 2**32 - 1),
    "endless extended records": lambda folder: patched(
        las_file(folder / "scan.las", 6, "1.4", evlr=True), 243, "<I", 2**32 - 1
    ),
    "short labels": _short_labels,
    "missing": lambda folder: folder / "scan.las",
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_gets_one_line_and_leaves_nothing(cli, tmp_path, damage):
    path = DAMAGED[damage](tmp_path)
    before = set(tmp_path.iterdir())
    result = cli("view", path, "--out", tmp_path / "new" / "page.html")
    assert result.code == 2 and len(result.err.strip().splitlines()) == 1 and path.name in result.err, result
    assert set(tmp_path.iterdir()) == before


def test_a_failure_in_mid_copy_leaves_no_output(tmp_path):
    source = patched(las_file(tmp_path / "in.laz"), 107, "<I", 300)
    with pytest.raises(UserError, match="in.laz is damaged"):
        write_labelled(source, tmp_path / "out" / "out.laz", np.full(300, 2), np.ones(300))
    assert list(tmp_path.iterdir()) == [source]


def test_the_size_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MAX_POINTS", 100)
    with pytest.raises(UserError, match="over the limit of 100"):
        read_cloud(las_file(tmp_path / "in.las"))


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "scan.npy", np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(UserError, match="no array of numbers"):
        read_cloud(tmp_path / "scan.npy")


@pytest.mark.parametrize("suffix, library", [("e57", "pye57"), ("pcd", "pypcd4")])
def test_a_reader_that_is_not_installed_is_named(tmp_path, monkeypatch, suffix, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"penet_pct.data.formats.{suffix}", raising=False)
    (tmp_path / f"a.{suffix}").write_text("points")
    with pytest.raises(UserError, match=f"pip install {library}"):
        read_cloud(tmp_path / f"a.{suffix}")
