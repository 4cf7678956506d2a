"""Copying the tutorials, and their exercises. `make notebooks` runs the tutorials themselves."""

import re
from importlib.resources import files

import nbformat
import pytest

TUTORIALS = sorted(entry.name for entry in files("penet_pct.tutorials").iterdir() if entry.name.endswith(".ipynb"))


def cells(name):
    return nbformat.reads(files("penet_pct.tutorials").joinpath(name).read_text(encoding="utf-8"), 4).cells


def test_copies_are_made_and_an_edited_one_is_kept(cli, tmp_path):
    out = tmp_path / "my lab"
    assert cli("tutorials", "--out", out).code == 0
    assert sorted(path.name for path in out.iterdir()) == TUTORIALS and len(TUTORIALS) == 6

    (out / TUTORIALS[0]).write_text("my answers", encoding="utf-8")
    (out / TUTORIALS[1]).unlink()
    again = cli("tutorials", "--out", out)
    assert again.code == 0 and again.out.count("is kept") == 1
    assert (out / TUTORIALS[0]).read_text(encoding="utf-8") == "my answers" and (out / TUTORIALS[1]).exists()


def test_a_file_in_the_folder_s_place_is_refused(cli, tmp_path):
    (tmp_path / "notes").write_text("mine", encoding="utf-8")
    refused = cli("tutorials", "--out", tmp_path / "notes")
    assert refused.code == 2 and "is a file" in refused.err


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_reads_without_running_and_links_only_to_what_is_copied(name):
    assert any("image/png" in output.get("data", {}) for cell in cells(name) for output in cell.get("outputs", []))
    text = "\n".join(cell.source for cell in cells(name) if cell.cell_type == "markdown")
    assert set(re.findall(r"\]\(([^)]+)\)", text)) <= set(TUTORIALS)


@pytest.mark.parametrize(
    ("name", "parameters"), [(TUTORIALS[0], {}), (TUTORIALS[0], {"k_shot": 5}), (TUTORIALS[1], {})]
)
def test_each_folded_solution_is_marked_correct(name, parameters, monkeypatch, capsys):
    monkeypatch.setenv("PENET_PCT_PRESET", "smoke")
    names, marking, solutions = {}, "", 0
    for cell in cells(name):
        if cell.cell_type == "code":
            exec(marking := cell.source, names)
            if "parameters" in cell.metadata.get("tags", []):
                names |= parameters
        elif solution := re.search(r"Solution</summary>\s*```python\n(.*?)```", cell.source, re.S):
            assert capsys.readouterr().out.endswith("Not answered yet.\n")
            exec(solution[1] + marking, names)
            assert capsys.readouterr().out == "Correct.\n", solution[1]
            solutions += 1
    assert solutions >= 4
    if parameters:
        assert names["task"].mask.shape[1] == parameters["k_shot"]
