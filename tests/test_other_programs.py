"""What we write opens in PDAL and CloudCompare, and we read what scanners write."""

import json
import shutil
import struct
import subprocess

import laspy
import numpy as np
import pye57
import pyproj
import pytest
from laspy.vlrs.vlrlist import VLRList
from pye57 import libe57

from penet_pct.core.errors import UserError
from penet_pct.data.cloud import COLOUR, Cloud
from penet_pct.data.io import output_name, read_cloud, write_cloud, write_labelled

RNG = np.random.default_rng(0)
XYZ, RGB, CODES = (RNG.random((50, 3)) * 40).round(2), RNG.integers(0, 200, (50, 3)), RNG.choice([2, 6, 65], 50)
CLOUD = Cloud(XYZ, dict(zip(COLOUR, RGB.T.astype("u1"))))
OWN_SYSTEMS = {  # GeoTIFF keys that spell out a system, and its EPSG code
    2992: {2048: 4269, 3075: 8, 3076: 9002, 3078: 43.0, 3079: 45.5, 3084: -120.5, 3085: 41.75, 3086: 4e5 / 0.3048},
    32632: {2048: 4326, 3075: 1, 3076: 9001, 3080: 9.0, 3081: 0.0, 3082: 5e5, 3083: 0.0, 3092: 0.9996},
    26915: {2048: 32767, 2050: 6269, 3074: 16015, 3076: 9001},
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH")


def labelled(source, out, codes=CODES):
    write_labelled(source, out, codes, np.linspace(0, 1, 50), height=XYZ[:, 2])
    return out


def old_las(path, keys=None, point_format=1, version="1.2", evlrs=()):
    data = laspy.LasData(laspy.LasHeader(point_format=point_format, version=version))
    data.x, data.y, data.z = XYZ.T
    data.return_number = data.number_of_returns = np.ones(50, "u1")
    data.header.global_encoding.waveform_data_packets_internal = point_format == 4
    if keys:
        keys = dict(sorted(({1024: 1, 3072: 32767} | keys).items()))
        numbers = [key for key, value in keys.items() if isinstance(value, float)]
        rows = [(k, 34736, 1, numbers.index(k)) if k in numbers else (k, 0, 1, v) for k, v in keys.items()]
        for record, content in (
            (34735, np.array([(1, 1, 0, len(keys)), *rows], "<u2")),
            (34736, np.array([keys[k] for k in numbers])),
        ):
            data.vlrs.append(laspy.VLR("LASF_Projection", record, "", content.tobytes()))
    if evlrs:
        data.evlrs = VLRList(evlrs)
    data.write(path)
    return path


def assert_system(wkt, code):
    point = pyproj.Transformer.from_crs(pyproj.CRS(wkt), code, always_xy=True).transform(400_000, 900_000)
    np.testing.assert_allclose(point, (400_000, 900_000), rtol=0, atol=1e-3)


@pytest.mark.parametrize("code", OWN_SYSTEMS)
def test_a_user_defined_system_survives_a_newer_point_format(tmp_path, code):
    header = laspy.read(labelled(old_las(tmp_path / "a.las", OWN_SYSTEMS[code]), tmp_path / "b.las")).header
    assert header.point_format.id == 6 and header.global_encoding.wkt
    assert_system(header.vlrs.get("WktCoordinateSystemVlr")[0].string, code)


def test_a_system_that_cannot_be_kept_is_not_dropped(tmp_path):
    with pytest.raises(UserError, match="own projection"):
        labelled(old_las(tmp_path / "a.las", {2048: 4269, 3075: 23}), tmp_path / "b.las")
    assert not (tmp_path / "b.las").exists()


def test_colour_of_8_bits_fills_the_16_of_las(tmp_path):
    write_cloud(tmp_path / "a.ply", CLOUD)
    write_cloud(tmp_path / "c.las", read_cloud(labelled(tmp_path / "a.ply", tmp_path / "b.las")))
    for name in ("b.las", "c.las"):
        assert (laspy.read(tmp_path / name).green == 257 * RGB[:, 1]).all()


@pytest.mark.parametrize(("codes", "counts"), [(CODES % 32, (50, 50)), (CODES, (0, 0))])
def test_legacy_counts(tmp_path, codes, counts):
    out = labelled(old_las(tmp_path / "a.las", version="1.4"), tmp_path / "b.laz", codes)
    assert struct.unpack_from("<II", out.read_bytes(), 107) == counts


def test_the_header_tells_where_waveforms_are(tmp_path):
    out = labelled(old_las(tmp_path / "a.las", None, 4, "1.3"), tmp_path / "b.las", CODES % 32)
    assert not laspy.read(out).header.global_encoding.waveform_data_packets_internal
    records = [laspy.VLR("someone", 7, "", b"note"), laspy.VLR("LASF_Spec", 65535, "", b"waves")]
    out = labelled(old_las(tmp_path / "a.las", None, 4, "1.4", records), tmp_path / "b.las")
    header = laspy.read(out).header
    assert header.global_encoding.waveform_data_packets_internal and len(read_cloud(out)) == 50
    assert out.read_bytes()[header.start_of_waveform_data_packet_record + 60 :] == b"waves"


def test_names_of_formats_that_are_not_written(tmp_path):
    assert [output_name(name).name for name in ("t.COPC.laz", "a/t.e57", "t.ply")] == ["t.laz", "t.laz", "t.ply"]
    for name in ("t.copc.laz", "t.e57"):
        with pytest.raises(UserError, match="name it t.laz"):
            labelled(old_las(tmp_path / "a.las"), tmp_path / name)


def test_the_oldest_laz_gets_one_line_and_no_panic(tmp_path, capfd):
    data = bytearray(old_las(tmp_path / "a.laz").read_bytes())
    data[data.index(b"laszip encoded") + 52] = 1  # compressed point by point, without chunks
    (tmp_path / "a.laz").write_bytes(data)
    with pytest.raises(UserError, match="oldest kind of LAZ"):
        read_cloud(tmp_path / "a.laz")
    assert not capfd.readouterr().err


def test_e57_stations_are_put_in_place(tmp_path):
    turned = np.c_[XYZ[:, 1], -XYZ[:, 0], XYZ[:, 2]]  # as a station sees them that is turned a quarter to the left
    with pye57.E57(str(tmp_path / "a.e57"), "w") as site:
        for xyz, rotation, shift in ((XYZ, [1, 0, 0, 0], 5_443_400), (turned, [0.5**0.5, 0, 0, 0.5**0.5], 5_443_500)):
            fields = dict(
                zip(
                    ("cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue"),
                    (*xyz.T.copy(), *RGB.T.astype("u1")),
                )
            )
            fields["cartesianInvalidState"] = np.repeat([0, 2], 25).astype("i1")
            site.write_scan_raw(fields, rotation=np.array(rotation), translation=np.array([0, shift, 0]))
    for cloud in (read_cloud(tmp_path / "a.e57"), read_cloud(labelled(tmp_path / "a.e57", tmp_path / "a.laz"))):
        np.testing.assert_allclose(
            cloud.xyz, np.r_[XYZ[:25] + [0, 5_443_400, 0], XYZ[:25] + [0, 5_443_500, 0]], rtol=0, atol=1e-4
        )
        assert (cloud.fields["blue"] == np.tile(RGB[:25, 2], 2)).all()
        assert (cloud.fields["point_source_id"] == np.repeat([1, 2], 25)).all()
    (tmp_path / "a.e57").write_bytes((tmp_path / "a.e57").read_bytes()[:-1500])
    with pytest.raises(UserError, match="a.e57 is damaged"):
        read_cloud(tmp_path / "a.e57")
    assert (tmp_path / "a.e57").exists()


def test_e57_in_spherical_coordinates_with_deep_colour(tmp_path):
    columns = {"sphericalRange": [2.0, 3], "sphericalAzimuth": [np.pi / 2, 0], "sphericalElevation": [0, np.pi / 2]}
    columns = {name: np.array(values, float) for name, values in (columns | {"colorRed": [300, 65535]}).items()}
    with pye57.E57(str(tmp_path / "a.e57"), "w") as site:
        file, buffers = site.image_file, libe57.VectorSourceDestBuffer()
        scan, prototype = libe57.StructureNode(file), libe57.StructureNode(file)
        for name, values in columns.items():
            prototype.set(
                name, libe57.IntegerNode(file, 0, 0, 65535) if "color" in name else libe57.FloatNode(file, 0.0)
            )
            buffers.append(libe57.SourceDestBuffer(file, name, values, 2, True, True))
        scan.set("points", points := libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True)))
        site.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(2)
        writer.close()
    cloud = read_cloud(tmp_path / "a.e57")
    assert np.allclose(cloud.xyz, [[0, 2, 0], [0, 0, 3]]) and cloud.fields["red"].tolist() == [300, 65535]


@needs("pdal")
@pytest.mark.parametrize("code", OWN_SYSTEMS)
def test_pdal_reads_the_labels_and_the_system(tmp_path, code):
    out = labelled(old_las(tmp_path / "a.las", OWN_SYSTEMS[code]), tmp_path / "b.laz")
    result = subprocess.run(["pdal", "info", "--all", out], capture_output=True, check=True)
    found = json.loads(result.stdout)
    means = {field["name"]: field["average"] for field in found["stats"]["statistic"]}
    expected = [CODES.mean(), 0.5, XYZ[:, 2].mean()]
    assert [means[name] for name in ("Classification", "confidence", "HeightAboveGround")] == pytest.approx(expected)
    assert_system(found["metadata"]["spatialreference"], code)


@needs("CloudCompare")
@needs("xvfb-run")
def test_cloudcompare_keeps_the_fields_of_a_ply_file(tmp_path):
    write_cloud(tmp_path / "a.csv", CLOUD)
    out = labelled(tmp_path / "a.csv", tmp_path / "b.ply")
    export = ["-C_EXPORT_FMT", "ASC", "-ADD_HEADER", "-SAVE_CLOUDS", "FILE", tmp_path / "c.asc"]
    subprocess.run(["xvfb-run", "-a", "CloudCompare", "-SILENT", "-O", out, *export], capture_output=True, check=True)
    cloud = read_cloud(tmp_path / "c.asc")
    assert (cloud.labels == CODES).all() and (cloud.fields["red"] == RGB[:, 0]).all()
    assert cloud.fields["confidence"][-1] == 1 and np.allclose(cloud.fields["HeightAboveGround"], XYZ[:, 2])
