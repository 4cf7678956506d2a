"""Text scans and class lists as people save them give the clean file's result, or a message."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penet_pct.core.errors import UserError
from penet_pct.data.classes import read_classes, read_folds
from penet_pct.data.formats import text as text_format
from penet_pct.data.io import find_scans, read_cloud, write_labelled

HEADER = "x,y,z,intensity,label\n"
ROWS = "652000.25,5443500.5,-1.125,0.5,2\n652001,5443501.75,2.5,0.25,6\n652002.5,5443502,3,1,65\n"
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + ROWS,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "decimal commas, no header": EUROPEAN.replace(";", " ").partition("\n")[2],
    "quoted decimal commas": '"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"\n',
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n") + " \n",
    "empty rows": CLEAN.replace("\n", "\n,,,,\n"),
    "title": "Survey of the bridge, 3 May 2024\n\n" + CLEAN,
    "title, no header": "Site 12 scan 3\n" + ROWS.replace(",", " "),
    "spreadsheet title": "sep=;\nPont d'Iéna;;;;\n" + EUROPEAN,
    "comments": "# made by a scanner\n" + CLEAN + "# 3 points\n",
    "upper case": CLEAN.upper(),
    "units in the titles": "X (m) Y (m) Z (m) Intensity Class\n" + ROWS.replace(",", " "),
    "CloudCompare": "//X,Y,Z,Intensity,scalar_Classification\n3\n" + ROWS.replace("\n", ".000000\n"),
    "savetxt": "# x y z intensity label\n"
    + "".join(" ".join(f"{float(v):.18e}" for v in row.split(",")) + "\n" for row in ROWS.split()),
    "other order": "".join(",".join(row.split(",")[::-1]) + "\n" for row in CLEAN.split()),
    "point names": "id," + HEADER + "".join(f"P{n},{row}\n" for n, row in enumerate(ROWS.split())),
}


def read_text(folder, text, name="scan.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_cloud(folder / name)


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_result_and_can_be_written_back(tmp_path, form):
    expected = np.array([row.split(",") for row in ROWS.split()], float)
    cloud = read_text(tmp_path, SAME[form])
    assert (np.column_stack([cloud.xyz, cloud.fields["intensity"], cloud.labels]) == expected).all()
    assert find_scans(tmp_path) == [tmp_path / "scan.csv"]
    write_labelled(tmp_path / "scan.csv", tmp_path / "out.csv", [6, 6, 2], [1, 0.5, 0])
    copy = read_cloud(tmp_path / "out.csv")
    assert (copy.xyz == cloud.xyz).all() and copy.labels.tolist() == [6, 6, 2]
    assert copy.fields["confidence"].tolist() == [1, 0.5, 0]
    assert all((copy.fields[name] == cloud.fields[name]).all() for name in cloud.fields.keys() - {"label"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "652003,54435", "line 5: 2 values"),
        (CLEAN.replace("2.5,0.25", "2.5 m,0.25"), "line 3: '2.5 m' is not a number"),
        (CLEAN.replace("652000.25", "oops"), "line 2: 'oops'"),
        (CLEAN.replace("652001", "#DIV/0!"), "line 3: '#DIV/0!'"),
        (EUROPEAN.replace("652001", "652.001"), "line 3: '652.001' is not a number"),
        (CLEAN.replace("652001", '"652,001"'), "thousands separator"),
        (HEADER + "1,5,2,5,3,5,0,5,2\n", "commas both within numbers and between them"),
        ("Rechtswert;Hochwert;Höhe\n1;2;3\n", "has no x among its columns"),
        ("".join(f"{n} {n * 1.1:.2f} 5.5 0.25\n" for n in range(1, 20)), "could be _,x,y,z or x,y,z,intensity"),
        ("1 2\n3 4\n", "at least three numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_text(tmp_path, text)


def test_a_pts_file_of_several_scans(tmp_path):
    cloud = read_text(tmp_path, "2\n0 0 0 -9 1 2 3\n1 0 0 7 1 2 3\n1\n2 0 0 5 1 2 3\n", "two.pts")
    assert cloud.xyz[:, 0].tolist() == [0, 1, 2] and list(cloud.fields) == ["intensity", "red", "green", "blue"]


def test_missing_values_are_nan_and_a_header_alone_is_no_points(tmp_path):
    cloud = read_text(tmp_path, HEADER + "1,2,3,,2\n4,5,6,NA,\nnan,nan,nan,1,6\n")
    assert np.isnan(cloud.fields["intensity"][:2]).all() and cloud.labels.tolist() == [2, -1, 6]
    assert len(read_text(tmp_path, HEADER)) == 0


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(), st.sampled_from(["r", ".0f", ".3f", ".9f", "+.4f", ".6e"])), min_size=1))
def test_the_parser_agrees_with_python_to_the_last_bit(values):
    words = [repr(value) if style == "r" else format(value, style) for value, style in values]
    (column,) = text_format.parse_rows("\n".join(words).encode(), text_format.Dialect(1), Path("scan.txt"))
    np.testing.assert_array_equal(column.astype(float), [float(word) for word in words])


def test_pieces_join_up_and_a_late_mistake_gets_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text_format, "_PIECE", 100)
    text = "".join(f"{n} 0.5 -1\n" for n in range(500))
    assert read_text(tmp_path, text + "# half way\n" + text).xyz[:, 0].tolist() == list(range(500)) * 2
    with pytest.raises(UserError, match="line 501: '1.2.3'"):
        read_text(tmp_path, text + "1 1.2.3 3\n" + text)


def test_notes_in_a_folder_are_not_scans(tmp_path):
    (tmp_path / "README.txt").write_text("Flown on 3 May 2024.\nTiles 1 2 3 are labelled.\nAsk at the office.\n")
    (tmp_path / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n")
    (tmp_path / "._scan.csv").write_bytes(b"\0\5")
    (tmp_path / "scan.csv").write_text(CLEAN)
    assert find_scans(tmp_path) == [tmp_path / "scan.csv"]


CLASSES = {"ground": [2], "végétation": [5, 4, 3]}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(CLASSES, indent=2, ensure_ascii=False).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        json.dumps(CLASSES).encode("utf-16"),
        '{" ground ": 2, "végétation": ["5", 4.0, 3, 3]}'.encode(),
    ],
)
def test_class_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "classes.json").write_bytes(content)
    assert list(read_classes(tmp_path / "classes.json").items()) == list(CLASSES.items())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": [1]; "b": [2]}', "line 1 column 10"),
        ('{"a": [1], "a": [2]}', "'a' twice"),
        ('{"a": [1], "b": [2, 1]}', "code 1 is in both"),
        ('{"2": "ground"}', "'ground' where a whole number belongs"),
        ('{"a": [1.5]}', "1.5"),
        ('{"a": []}', "whole number"),
        ('["ground"]', "a list for each name"),
    ],
)
def test_a_wrong_class_list_is_explained(tmp_path, content, cause):
    (tmp_path / "classes.json").write_text(content)
    with pytest.raises(UserError, match=cause):
        read_classes(tmp_path / "classes.json")


def test_folds_ignore_letter_case_but_not_a_wrong_name(tmp_path):
    (tmp_path / "folds.json").write_text('{"S0": ["Ground"]}')
    assert read_folds(tmp_path / "folds.json", list(CLASSES)) == {"S0": ["ground"]}
    with pytest.raises(UserError, match="'Ground', but the classes are road"):
        read_folds(tmp_path / "folds.json", ["road"])
