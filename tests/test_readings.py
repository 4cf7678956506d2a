"""A file with one reading is read, and one with two gets a line that shows both and names the option."""

import shutil

import laspy
import numpy as np
import pyproj
import pytest
from plyfile import PlyData, PlyElement

from penet_pct.core.errors import UserError
from penet_pct.core.ownership import Output
from penet_pct.data.cloud import COLOUR, Cloud
from penet_pct.data.folder import open_folder
from penet_pct.data.io import Reading, files_of, find_scans, is_prediction, read_cloud, write_cloud, write_labelled
from penet_pct.data.synthetic.airborne import tile
from penet_pct.data.synthetic.rooms import room
from penet_pct.data.synthetic.streets import street
from penet_pct.data.units import metres

N, RNG = 4000, np.random.default_rng(0)


def village():
    """Ground (2), roofs (6) and trees (5) on 40 x 40 m."""
    ground = np.c_[RNG.uniform(0, 40, (2400, 2)), RNG.normal(0, 0.03, 2400)]
    roofs = np.c_[RNG.uniform(0, 10, (600, 2)), RNG.normal(6, 0.03, 600)] + np.repeat([[3, 4, 0], [24, 26, 1]], 300, 0)
    crowns = np.repeat([[20, 8, 6], [32, 10, 7], [8, 24, 6], [12, 34, 5], [34, 18, 6]], 200, 0)
    order = RNG.permutation(N)
    xyz = np.r_[ground, roofs, crowns + RNG.normal(0, 1.2, (1000, 3))]
    return xyz[order].round(3), np.repeat([2, 6, 5], [2400, 600, 1000])[order]


XYZ, TRUTH = village()
RGB, ECHO, ROW = RNG.integers(0, 256, (N, 3)), RNG.integers(300, 40_000, N), np.arange(N)
NORMALS = (vectors := RNG.normal(size=(N, 3))) / np.linalg.norm(vectors, axis=1, keepdims=True)


def text(folder, *columns, header="", name="a.txt"):
    np.savetxt(folder / name, np.column_stack(columns), "%.10g", header=header, comments="")
    return folder / name


def ply(path, xyz=XYZ, comments=(), **fields):
    rows = np.rec.fromarrays([*xyz.T, *(np.asarray(v, "f4") for v in fields.values())], names=[*"xyz", *fields])
    path.parent.mkdir(parents=True, exist_ok=True)
    PlyData([PlyElement.describe(rows, "vertex")], comments=list(comments)).write(path)
    return path


def las(path, codes=TRUTH, xyz=XYZ, **fields):
    write_cloud(path, Cloud(xyz, {"label": codes, **fields}))
    return path


def assert_reads(cloud, **wanted):
    np.testing.assert_allclose(cloud.xyz, XYZ, atol=1e-5)
    assert cloud.fields.keys() & {"label", "intensity", "red"} == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_allclose(cloud.fields[name], values, atol=1e-6, err_msg=name)


# Columns

ONE_READING = {
    "CloudCompare": ([RGB, ECHO], {"red": RGB[:, 0], "intensity": ECHO}),
    "CloudCompare with normals": ([RGB, ECHO / 65535, NORMALS], {"red": RGB[:, 0], "intensity": ECHO / 65535}),
    "Semantic3D": ([ECHO // 10 - 2048, RGB], {"red": RGB[:, 0], "intensity": ECHO // 10 - 2048}),
    "Open3D": ([RGB / 255], {"red": RGB[:, 0] / 255}),
    "colour and class": ([RGB, TRUTH], {"red": RGB[:, 0], "label": TRUTH}),
    "colour and opacity": ([RGB, np.full(N, 255)], {"red": RGB[:, 0]}),
    "intensity and class": ([ECHO, TRUTH], {"intensity": ECHO, "label": TRUTH}),
    "intensity and time": ([ECHO, 3e5 + ROW / 100], {"intensity": ECHO}),
    "twenty classes": ([XYZ[:, 0] // 2.1], {"label": XYZ[:, 0] // 2.1}),
}
TWO_READINGS = {
    "colour, class, object": ([XYZ, RGB, TRUTH, ROW % 40], "x,y,z,r,g,b,label,_"),
    "intensity of 8 bits": ([XYZ, RGB, ECHO % 256], "x,y,z,red,green,blue,_"),
    "class, confidence": ([XYZ, TRUTH, ECHO / 40_000], "x,y,z,label,confidence"),
    "lasers": ([XYZ, ROW % 32], "x,y,z,ring"),
    "returns": ([XYZ, RNG.choice([1, 2, 3], N, p=[0.7, 0.2, 0.1])], "x,y,z,return_number"),
    "time first": ([3e5 + ROW / 100, XYZ], "_,x,y,z"),
    "row and column first": ([ROW // 50, ROW % 50, XYZ, RGB], "_,_,x,y,z,red,green,blue"),
}


@pytest.mark.parametrize("form", ONE_READING)
def test_untitled_columns_with_one_reading(tmp_path, form):
    columns, wanted = ONE_READING[form]
    assert_reads(read_cloud(text(tmp_path, XYZ, *columns)), **wanted)
    np.save(tmp_path / "a.npy", np.column_stack([XYZ, *columns]))
    assert_reads(read_cloud(tmp_path / "a.npy"), **wanted)


@pytest.mark.parametrize("form", TWO_READINGS)
def test_untitled_columns_with_two_readings(tmp_path, form):
    columns, names = TWO_READINGS[form]
    with pytest.raises(UserError, match="could be .*x,y,z.* or .*x,y,z.*--columns"):
        read_cloud(path := text(tmp_path, *columns))
    wanted = {"red": RGB[:, 0]} if "r,g" in names or "red" in names else {}
    assert_reads(read_cloud(path, columns=names), **wanted, **({"label": TRUTH} if "label" in names else {}))
    write_labelled(path, tmp_path / "out.txt", TRUTH, np.ones(N), reading=Reading(columns=names))
    assert_reads(read_cloud(tmp_path / "out.txt"), **wanted, label=TRUTH)


@pytest.mark.parametrize(
    "header",
    [
        "X_m Y_m Z_m Intensity Label_ID",
        "# Columns are: x y z intensity class",
        "# x y z in metres",
        "# exported from the survey office",
        "x y z intensity label\n# x y z are local",
    ],
)
def test_titles_and_comments(tmp_path, header):
    assert_reads(read_cloud(text(tmp_path, XYZ, ECHO, TRUTH, header=header)), intensity=ECHO, label=TRUTH)


def test_unknown_titles_are_named_and_can_be_given_a_part(tmp_path):
    path = text(tmp_path, XYZ, ECHO, TRUTH, header="x y z Echo Klasse")
    assert read_cloud(path).summary.endswith("4,000 points with x, y, z; not used: Echo, Klasse")
    assert_reads(read_cloud(path, label_field="klasse"), label=TRUTH)
    path = text(tmp_path, ROW, XYZ, ECHO, header="Nr Rechts Hoch Höhe intensity")
    with pytest.raises(UserError, match="has no x .*--columns"):
        read_cloud(path)
    assert_reads(read_cloud(path, columns="_,x,y,z,_"), intensity=ECHO)
    assert "intensity from column 7" in read_cloud(text(tmp_path, XYZ, RGB, ECHO)).summary


@pytest.mark.parametrize(
    ("columns", "cause"), [("x,y,z", "has 4 columns"), ("x,y,_,_", "must name"), ("x,y,z,z", "twice")]
)
def test_wrong_columns(tmp_path, columns, cause):
    with pytest.raises(UserError, match=cause):
        read_cloud(text(tmp_path, XYZ, TRUTH), columns=columns)


def test_floats_other_than_four(tmp_path):
    def floats(name, *columns):
        np.column_stack([XYZ, *columns]).astype("<f4").tofile(tmp_path / name)
        return tmp_path / name

    assert_reads(read_cloud(floats("three.bin")))
    assert_reads(read_cloud(floats("six.bin", RGB)), red=RGB[:, 0])
    assert_reads(read_cloud(floats("nuscenes.pcd.bin", RGB[:, 0], ROW % 32)), intensity=RGB[:, 0])
    with pytest.raises(UserError, match="--columns"):
        read_cloud(path := floats("five.bin", RGB[:, 0], ROW % 32))
    reading = Reading(columns="x,y,z,intensity,_")
    write_labelled(path, tmp_path / "out.bin", TRUTH, np.ones(N), reading=reading)
    assert (tmp_path / "out.bin").read_bytes() == path.read_bytes()
    assert_reads(reading.read(tmp_path / "out.bin"), intensity=RGB[:, 0], label=TRUTH)


# Labels


@pytest.mark.parametrize("suffix", [".ply", ".las"])
def test_two_fields_that_could_be_the_label(tmp_path, suffix):
    def scan(objects):
        if suffix == ".las":
            return las(tmp_path / "a.las", objects, **{"class": TRUTH})
        return ply(tmp_path / "a.ply", label=objects, **{"class": TRUTH})

    assert (read_cloud(scan(np.zeros(N, int))).labels == TRUTH).all()
    with pytest.raises(UserError, match=r"\(46 codes\) or 'class' \(3 codes\): choose with --label-field"):
        read_cloud(path := scan(ROW % 46 + 1))
    assert len(read_cloud(path, ["intensity"])) == N
    with pytest.raises(UserError, match="no field 'clas'"):
        read_cloud(path, label_field="clas")
    reading = Reading(label_field="class")
    assert (reading.read(path, ["label"]).labels == TRUTH).all()
    for out in (tmp_path / "out.laz", tmp_path / "out.ply", tmp_path / "out.csv"):
        write_labelled(path, out, 8 - TRUTH, np.ones(N), reading=reading)
        assert (read_cloud(out).labels == 8 - TRUTH).all() and (reading.read(out).labels == 8 - TRUTH).all()


def marks(blank):
    return np.where(ROW % 20 == 0, TRUTH, blank)


def test_codes_that_are_no_class(tmp_path):
    def blanks(classes=None, complete=False, **fields):
        return Reading().blanks(read_cloud(ply(tmp_path / "a.ply", **fields)), classes, complete=complete)

    assert blanks(label=marks(0))[0] == 0 and blanks(scalar_Classification=marks(1))[:2] == (1, 0)
    assert blanks(label=np.where(ROW % 9, TRUTH - 2, np.nan), complete=True) == (-1,)
    assert 0 not in blanks({"ground": [0], "tree": [1]}, True, label=TRUTH == 5)
    for fields in ({"label": TRUTH == 5}, {"label": TRUTH - 2}, {"label": marks(1)}):
        with pytest.raises(UserError, match="may mean unlabelled, or be a class: give --unlabelled"):
            blanks(**fields)
    cloud = read_cloud(las(tmp_path / "a.las", marks(1)))
    assert set(Reading().blanks(cloud, {"other": [1], "pole": [7]})) == {0, 1, 8, 12, 18}
    assert set(Reading().blanks(cloud, complete=True)) == {0, 7, 8, 12, 18}
    assert Reading(unlabelled="none").blanks(cloud) == () and Reading(unlabelled="0, 9").blanks(cloud) == (0, 9)


def test_class_zero_in_a_folder(tmp_path):
    ply(tmp_path / "a.ply", label=TRUTH == 5)
    with pytest.raises(UserError, match="--unlabelled"):
        open_folder(tmp_path)
    assert open_folder(tmp_path, reading=Reading(unlabelled="none")).scenes[0].counts == (3000, 1000)


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".csv"])
def test_withheld_points_and_noise_are_flagged(tmp_path, suffix):
    codes = np.r_[7, 18, 8, 12, TRUTH[4:]]
    write_cloud(tmp_path / f"b{suffix}", read_cloud(las(tmp_path / "a.las", codes, withheld=ROW == 9)))
    cloud = read_cloud(tmp_path / f"b{suffix}", ())
    assert np.flatnonzero(cloud.flagged).tolist() == [0, 1, 9] and cloud[1:3].flagged.tolist() == [True, False]
    assert np.flatnonzero(Reading().flagged(cloud, {"pole": [7]})).tolist() == [1, 9]


# Axes and units


def y_up(xyz):
    return xyz[:, [0, 2, 1]] * [1, 1, -1]


@pytest.mark.parametrize(
    "make", [lambda: XYZ, lambda: room(1, 0.4).xyz, lambda: street(0, 0.4).xyz, lambda: tile(0, 0.4).xyz]
)
def test_undeclared_axes_and_units(make):
    xyz = make()
    assert metres(Cloud(xyz)) is not None
    with pytest.raises(UserError, match="--up y .*--up z"):
        metres(Cloud(y_up(xyz)))
    for factor, units in ((100, "cm"), (1000, "mm")):
        with pytest.raises(UserError, match="--units"):
            metres(Cloud(xyz * factor))
        cloud = Cloud(y_up(xyz) * factor)
        np.testing.assert_allclose(cloud.xyz @ Reading(units=units, up="Y").frame(cloud), xyz, atol=1e-9)
    with pytest.raises(UserError, match="degrees"):
        metres(Cloud(xyz * [1.3e-5, 9e-6, 1] + [7.1, 46.2, 0]))


def test_a_room_in_feet():
    with pytest.raises(UserError, match="if in ft"):
        metres(Cloud(room(2, 0.4).xyz / 0.3048))


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_every_turn_is_a_rotation(up):
    matrix = Reading(up=up).frame(Cloud(np.eye(3)))
    assert np.linalg.det(matrix) == 1 and matrix["xyz".index(up[-1]), 2] == (-1 if "-" in up else 1)


@pytest.mark.parametrize("turn", [0, 0.3, np.pi / 2])
def test_facades_and_hillsides_are_upright(turn):
    u, v = RNG.random((2, 20_000))
    facade = np.c_[30 * u, 0.3 * (30 * u % 3 < 1), 12 * v]
    hill = np.c_[80 * u, 80 * v, 70 * v + np.where(RNG.random(20_000) < 0.4, RNG.uniform(2, 20, 20_000), 0)]
    rotation = [[np.cos(turn), np.sin(turn), 0], [-np.sin(turn), np.cos(turn), 0], [0, 0, 1]]
    for xyz in (facade, np.r_[facade, np.c_[30 * u, -5 * v, 0 * v][:4000]], hill):
        assert (Reading().frame(Cloud(xyz @ rotation)) == np.eye(3)).all()


def test_real_scans_pass_as_they_are_and_not_on_their_sides(real_data):
    for path in find_scans([real_data / "lidar-hd" / "test", real_data / "kitti" / "test"]):
        xyz = metres(Cloud(read_cloud(path, ()).xyz))
        with pytest.raises(UserError, match="--up y"):
            metres(Cloud(y_up(xyz - xyz.mean(0))))


def test_units_that_are_stated_in_other_ways(tmp_path):
    feet, wkt = XYZ / 0.3048, pyproj.CRS.from_epsg(2992).to_wkt("WKT1_GDAL")
    paths = [ply(tmp_path / "a.ply", XYZ * 1000, ["units: mm"]), text(tmp_path, feet, header="# x y z in feet")]
    paths += [text(tmp_path, feet, header="x_ft y_ft z_ft", name="b.txt"), text(tmp_path, feet, name="c.xyz")]
    (tmp_path / "c.prj").write_text(wkt)
    for number, broken in enumerate([wkt[:-70], wkt.replace("PROJECTION", "PROJEKTION]"), 'PROJCS["Oregon (ft)",']):
        data = laspy.read(las(tmp_path / f"{number}.las", xyz=feet))
        data.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", broken.encode() + b"\0"))
        data.write(tmp_path / f"{number}.las")
        paths.append(tmp_path / f"{number}.las")
    for path in paths:
        np.testing.assert_allclose(metres(read_cloud(path)), XYZ, atol=1e-3, err_msg=path.name)


# Files that are not the user's scans


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".pcd", ".csv", ".npy", ".bin"])
def test_a_prediction_is_known_until_it_is_corrected(tmp_path, suffix):
    source, out = las(tmp_path / "a.las"), tmp_path / f"out{suffix}"
    with Output(out, [source], files=files_of).writing() as draft:
        write_labelled(source, draft, TRUTH, np.ones(N), height=XYZ[:, 2])
    assert is_prediction(out) and not is_prediction(source)
    if suffix in (".laz", ".ply", ".pcd"):
        assert is_prediction(shutil.copy(out, tmp_path / f"moved{suffix}"))
    cloud = read_cloud(out)
    assert suffix == ".bin" or np.allclose(cloud.fields["HeightAboveGround"], XYZ[:, 2])
    cloud.fields["label"][:10] = 9
    write_cloud(out, cloud)
    assert not is_prediction(out)


def test_a_folder_trains_on_the_users_scans_alone(tmp_path, caplog):
    for name in ("a.laz", "val/b.laz", "north/Test/c.laz"):
        las(tmp_path / name)
    shutil.copy(tmp_path / "a.laz", tmp_path / "a.copc.laz")
    write_labelled(tmp_path / "val/b.laz", tmp_path / "predicted/b.ply", TRUTH, np.ones(N))
    for name, array in {"color": RGB, "a_rgb8": RGB.astype("u1"), "n": NORMALS, "ids": TRUTH, "t": np.eye(4)}.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savetxt(tmp_path / "camera_0.txt", np.eye(4))
    (tmp_path / "dem.asc").write_text("ncols 3\nnrows 2\n1 2 3\n4 5 6\n")
    assert [scene.name for scene in open_folder(tmp_path).scenes] == ["a.laz"] and "b.ply" in caplog.text
    assert len(open_folder(tmp_path / "predicted").scenes) == 1
    las(tmp_path / "a.las")
    with pytest.raises(UserError, match="one scan in two formats"):
        open_folder(tmp_path)


def test_fields_in_files_beside_the_scan(tmp_path):
    for name, array in {
        "coord": XYZ,
        "color": RGB,
        "normal": NORMALS,
        "segment": TRUTH[:, None],
        "instance": ROW,
    }.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savetxt(text(tmp_path, XYZ, RGB, name="station.txt").with_suffix(".labels"), TRUTH, "%d")
    assert [path.name for path in find_scans(tmp_path)] == ["coord.npy", "station.txt"]
    for path in find_scans(tmp_path):
        assert_reads(read_cloud(path), red=RGB[:, 0], label=TRUTH)
        assert read_cloud(path).fields.keys() >= set(COLOUR)


@pytest.mark.parametrize(("name", "advice"), [("a.ptx", "CloudCompare"), ("a.RCP", "ReCap"), ("a.laz.gz", "unpack")])
def test_a_format_that_is_not_read_says_how_to_convert(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"points")
    for given in (tmp_path / name, tmp_path):
        with pytest.raises(UserError, match=advice):
            find_scans(given)
