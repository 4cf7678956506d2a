"""`run` as an engine, on a toy experiment in a user's own folder."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import papermill
import pytest
import toy_experiment

from penet_pct.core.errors import UserError
from penet_pct.core.files import read_json, write_json
from penet_pct.core.locks import exclusive
from penet_pct.jobs import execution
from penet_pct.jobs.notebooks import ExperimentNotebook, parameters_cell, shipped
from penet_pct.jobs.run import Run, notebook_parts


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A working folder with the toy's module, notebook and sweep, and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PENET_PCT_CACHE", str(tmp_path / "cache"))
    shutil.copy(toy_experiment.__file__, tmp_path)
    toy_experiment.write_notebook(tmp_path / "toy.ipynb")
    Path("toy.yaml").write_text("experiment: toy.ipynb", encoding="utf-8")


@pytest.fixture
def no_kernel(monkeypatch):
    monkeypatch.setattr(execution.Kernel, "execute", lambda *_: pytest.fail("a kernel was started"))


def test_run_uses_this_python_and_keeps_text_as_text(cli, tmp_path, monkeypatch):
    stray = {"argv": ["no-such-python", "{connection_file}"], "display_name": "stray", "language": "python"}
    write_json(tmp_path / "jupyter/kernels/python3/kernel.json", stray)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    Path("1e3").mkdir()
    note = '<script>alert("é {x} \\n")</script>'
    outcome = cli("run", "toy.ipynb", "--out", "007", "-p", "data", "1e3", "-p", "gain", "1e1", "-p", "note", note)
    assert outcome.code == 0 and "halfway" in outcome.err
    config = read_json("007/config.json")
    assert (config["out"], config["data"], config["gain"], config["note"]) == ("007", "1e3", 10, note)
    assert read_json("007/metrics.json")["python"] == sys.executable
    assert all(cell.execution_count for cell in nbformat.read("007/toy.ipynb", 4).cells[1:])
    report = Path("007/report.html").read_text(encoding="utf-8")
    assert "<h1>A toy</h1>" in report and "&lt;script&gt;alert" in report
    assert "<script" not in report and "halfway" not in report and "http://" not in report and "https://" not in report


def test_a_mistake_inside_the_notebook_is_one_line(cli):
    Path("gain 0.mistake").touch()
    outcome = cli("run", "toy.ipynb", "--out", "run")
    assert outcome.code == 2 and outcome.err.splitlines()[-1] == "penet-pct: That gain is a mistake: lower it."
    assert "Traceback" not in outcome.err and os.listdir("run") == ["config.json"]


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["run", "fewshot"], "did you mean 'few_shot'"),
        (["run", "absent.ipynb"], "no file absent.ipynb"),
        (["run", "toy.yaml"], "not valid JSON"),
        (["run", "toy.ipynb", "-p", "gian", "1"], "did you mean 'gain'"),
        (["run", "toy.ipynb", "-p", "gain", "lots"], "'lots' for gain"),
        (["run", "toy.ipynb", "-p", "data", "nowhere"], "no folder nowhere"),
        (["run", "toy.ipynb", "-p", "out", "other"], "--out"),
    ],
)
def test_mistakes_stop_before_a_kernel_and_leave_nothing(cli, no_kernel, arguments, words):
    outcome = cli(*arguments, "--out", "out")
    assert outcome.code == 2 and words in outcome.err and outcome.err.count("\n") == 1
    assert not Path("out").exists()


def test_the_source_notebook_is_never_replaced(cli, no_kernel):
    assert cli("run", "toy.ipynb", "--out", ".").code == 2


def test_the_catalogue_needs_no_torch():
    code = "import sys; from penet_pct.jobs.catalogue import catalogue; print(catalogue(), 'torch' in sys.modules)"
    listed = subprocess.run([sys.executable, "-X", "utf8", "-c", code], capture_output=True, encoding="utf-8").stdout
    assert listed.endswith("False\n") and "k_shot = 1" in listed and "push only, pull only, both" in listed


@pytest.mark.parametrize(
    "name",
    [
        "few_shot",
        "benchmark_audit",
        "pretrain_intrinsic",
        "pretrain_diffusion",
        "scene_segmentation",
        "part_segmentation",
        "label_dabs",
        "pretrain_learner",
        "pretrain_airborne",
    ],
)
def test_a_parameters_cell_is_what_its_class_declares(name):
    cells = nbformat.read(shipped("experiment", ".ipynb")[name], 4).cells
    [cell] = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    assert cell.source == parameters_cell(name), "Call penet_pct.jobs.notebooks.write_parameters()"


def test_a_kernel_calls_a_function_and_reports_its_mistake():
    def work(kernel):
        kernel.call(write_json, Path("it's.json"), {"a": 'quo"ted\n'})
        kernel.call(read_json, "absent.json")

    with pytest.raises(UserError, match="Cannot read absent.json"):
        execution.in_kernel(work)
    assert read_json("it's.json") == {"a": 'quo"ted\n'}


def test_a_folder_that_another_command_has_is_refused(cli, no_kernel):
    with exclusive("out"), ThreadPoolExecutor() as another:
        for command in (["run", "toy.ipynb"], ["demo"]):
            outcome = another.submit(cli, *command, "--out", "out").result()
            assert outcome.code == 2 and "Another command" in outcome.err
        with pytest.raises(papermill.PapermillExecutionError, match="Another command"):
            papermill.execute_notebook("toy.ipynb", None, {"out": "out"}, kernel_name="python3", language="python")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "command, name",
    [
        (["run", "toy.ipynb"], "report.html"),
        (["run", "toy.ipynb"], "toy.ipynb"),
        (["run", "toy.ipynb"], "metrics.json"),
        (["run", "few_shot"], "head.safetensors"),
        (["run", "part_segmentation"], "model.safetensors"),
        (["run", "scene_segmentation"], "model/model.json"),
        (["demo"], "report.html"),
        (["demo"], "pct_prompt/report.html"),
    ],
)
def test_a_users_file_stops_the_work_before_it_starts(cli, no_kernel, command, name):
    write_json(Path("out", name), "mine")
    outcome = cli(*command, "--out", "out")
    assert outcome.code == 2 and str(Path(name)) in outcome.err and outcome.err.count("\n") == 1
    assert [read_json(path) for path in Path("out").rglob("*") if path.is_file()] == ["mine"]


def test_a_run_replaces_only_its_own_untouched_files():
    job, report = Run(ExperimentNotebook.open("toy.ipynb"), Path("out"), {}), Path("out/report.html")

    def work(kernel):
        job(kernel)
        job(kernel)
        shutil.rmtree("out/.penet-pct")  # as 0.2.0 left its runs
        Path("out/toy.ipynb").write_bytes(edited := Path("out/toy.ipynb").read_bytes().replace(b"A toy", b"Notes"))
        job(kernel)
        assert Path("out/toy-0.2.0.ipynb").read_bytes() == edited
        for records in ("kept", "removed"):
            report.write_text("my notes")
            if records == "removed":
                shutil.rmtree("out/.penet-pct")
            with pytest.raises(UserError, match="report.html"):
                job(kernel)
            assert report.read_text() == "my notes"
        job.check(overwrite=True)
        job(kernel)

    execution.in_kernel(work)
    assert "A toy" in report.read_text(encoding="utf-8") and not list(Path().rglob(".penet-pct-*"))


def test_a_users_notebook_may_have_variables_of_its_own_but_no_mistyped_parameter():
    notebook = nbformat.read("toy.ipynb", 4)
    notebook.cells[3:3] = [nbformat.v4.new_code_cell(source) for source in ("LIMIT = 3", "%pwd", "a = 1", "b = 2")]

    def work(kernel):
        kernel.execute(notebook, {"out": "out"})
        with pytest.raises(UserError, match="did you mean 'gain'"):
            kernel.execute(notebook, {"out": "other", "gian": 1})

    execution.in_kernel(work)
    assert Path("out/metrics.json").exists() and not Path("other").exists()


@pytest.mark.parametrize("name", sorted(shipped("experiment", ".ipynb").keys() - {"speed"}))
def test_an_experiment_opens_with_a_command_and_a_picture_that_travels_with_it(name):
    notebook = nbformat.read(shipped("experiment", ".ipynb")[name], 4)
    cell = notebook.cells[1]
    assert f"penet-pct run {name} " in cell.source and f"(attachment:{name}.png)" in cell.source
    assert cell.attachments[f"{name}.png"]["image/png"] and "attachment:" not in "".join(notebook_parts(notebook))
