"""`sweep` as an engine, on a toy experiment in a user's own folder."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import toy_experiment

from penet_pct.core.files import read_json, write_json
from penet_pct.jobs import execution

SWEEP = """
experiment: toy.ipynb
axes:
  gain: [0, 5]
  fold: [A, BB]
  seed: [0, 1]
claims:
  - {text: Gain helps, better: {gain: 5}, than: [{gain: 0}]}
"""
COMMAND = [sys.executable, "-c", "from penet_pct.cli import main; main()"]
ONE_FOLD = ["-p", "fold", "A", "-p", "seed", "0"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A working folder with the toy's module, notebook and sweep, and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PENET_PCT_CACHE", str(tmp_path / "cache"))
    shutil.copy(toy_experiment.__file__, tmp_path)
    toy_experiment.write_notebook(tmp_path / "toy.ipynb")
    Path("toy.yaml").write_text(SWEEP, encoding="utf-8")


@pytest.fixture
def no_kernel(monkeypatch):
    monkeypatch.setattr(execution.Kernel, "execute", lambda *_: pytest.fail("a kernel was started"))


def logged(start=""):
    lines = Path("log.txt").read_text(encoding="utf-8").splitlines() if Path("log.txt").exists() else []
    return [line for line in lines if line.startswith(start)]


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def scores(folder):
    return {path.parent.name: read_json(path)["miou"] for path in Path(folder).glob("*/metrics.json")}


def pretend_finished(folder, **settings):
    config = toy_experiment.Toy.resolve({"out": folder, "preset": "smoke", **settings})
    write_json(f"{folder}/config.json", {"format": 1, "experiment": "Toy", **config.model_dump()})
    write_json(f"{folder}/metrics.json", {"format": 1, "miou": 1.0})
    Path(folder, "report.html").touch()


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["sweep", "penet_component"], "did you mean 'penet_components'"),
        (["sweep", "toy.yaml", "-p", "gain", "1,lots"], "'lots' for gain"),
        (["sweep", "toy.yaml", "-p", "sead", "1"], "did you mean 'seed'"),
        (["sweep", "toy.yaml", "-p", "data", "nowhere"], "no folder nowhere"),
        (["sweep", "toy.yaml", "--gpus", "1"], "needs --slurm"),
        (["sweep", "toy.yaml", "--slurm", "gpu", "--time", "1:30"], "HH:MM:SS"),
        (["sweep", "toy.yaml", "--slurm", "gpu", "--memory", "plenty"], "for memory"),
        (["sweep", "penet_push_pull", "-p", "push", "false"], "-p blocks"),
        (["sweep", "penet_push_pull", "-p", "blocks", "push onyl"], "did you mean 'push only'"),
        (["sweep", "pct_weights", "-p", "pretraining", "ACT"], "give a file"),
    ],
)
def test_mistakes_stop_before_a_kernel_and_leave_nothing(cli, no_kernel, arguments, words):
    outcome = cli(*arguments, "--out", "out")
    assert outcome.code == 2 and words in outcome.err and outcome.err.count("\n") == 1
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "must hold keys"),
        ("axes: [", "Mend the sweep file"),
        ("experiment: toy.ipynb\naxis: {}", "did you mean 'axes'"),
        ("experiment: toy.ipynb\nformat: 2", "for format"),
        ("experiment: toy.ipynb\naxes: {gain: []}", "at least one value"),
        ("experiment: toy.ipynb\naxes: {gian: [1]}", "did you mean 'gain'"),
        ("experiment: toy.ipynb\naxes: {gain: [1]}\nparameters: {gain: 2}", "in one place"),
        ("experiment: toy.ipynb\naxes: {kind: {big: {gain: 1}, Big: {gain: 2}}}", "share the folder"),
        ("experiment: toy.ipynb\naxes: {kind: {own: {note: $file}}}", "not among the inputs"),
        (SWEEP.replace("than: [{gain: 0}]", "than: [{gain: 1}]"), "gain: 1"),
        (SWEEP.replace("than: [{gain: 0}]", "than: [{fold: A}]"), "same axes"),
        (SWEEP.replace("than: [{gain: 0}]", "than: [{gain: 0}], where: {flod: A}"), "did you mean 'fold'"),
    ],
)
def test_a_faulty_sweep_file_is_named(cli, no_kernel, text, words):
    Path("own.yaml").write_text(text, encoding="utf-8")
    outcome = cli("sweep", "own.yaml", "--out", "out")
    assert outcome.code == 2 and words in outcome.err and outcome.err.count("\n") == 1


def test_a_dry_run_lists_cells_and_disk_and_writes_nothing(cli, no_kernel):
    pretend_finished("out/gain=0,fold=A,seed=3", seed=3)
    before = contents(".")
    outcome = cli(
        "sweep",
        "toy.yaml",
        "--out",
        "out",
        "--dry-run",
        "-p",
        "gain",
        "0.0, 2.50",
        "-p",
        "fold",
        "A",
        "-p",
        "seed",
        "3",
    )
    lines = outcome.out.splitlines()
    assert lines[:2] == ["gain=0,fold=A,seed=3: finished", "gain=2.5,fold=A,seed=3: to run"]
    assert lines[2].startswith("1 of 2 cells to run. Disk: about 0.01 GB")
    assert outcome.code == 0 and contents(".") == before


def test_labels_never_lead_out_of_the_folder(cli, no_kernel):
    Path("own.yaml").write_text("experiment: toy.ipynb\naxes: {note: [../a, ..:a], seed: [0]}", encoding="utf-8")
    names = [
        line.partition(":")[0] for line in cli("sweep", "own.yaml", "--out", "out", "--dry-run").out.splitlines()[:2]
    ]
    assert len(set(names)) == 2 and all(name.startswith("note=.._a,seed=0~") for name in names)


def test_another_config_is_refused_but_more_cells_are_not(cli, no_kernel):
    pretend_finished("out/gain=0,fold=A,seed=0")
    narrowed = ["--out", "out", "-p", "gain", "0", *ONE_FOLD]
    assert cli("sweep", "toy.yaml", *narrowed).code == 0
    before = contents("out")
    shutil.copy("toy.yaml", "other.yaml")
    refused = {
        "note is": ["sweep", "toy.yaml", *narrowed, "-p", "note", "new"],
        "preset is": ["sweep", "toy.yaml", "--out", "out", "-p", "seed", "7", "-p", "preset", "paper"],
        "the sweep toy": ["sweep", "other.yaml", *narrowed],
        "single run": ["sweep", "toy.yaml", "--out", "out/gain=0,fold=A,seed=0"],
        "gain is": ["run", "toy.ipynb", "--out", "out/gain=0,fold=A,seed=0", "-p", "gain", "1"],
        "a sweep": ["run", "toy.ipynb", "--out", "out"],
    }
    for words, arguments in refused.items():
        outcome = cli(*arguments)
        assert outcome.code == 2 and words in outcome.err
    assert contents("out") == before
    assert cli("sweep", "toy.yaml", "--out", "out", "-p", "seed", "7", "-p", "gain", "9", "--dry-run").code == 0


def test_jobs_compute_each_shared_stage_once_and_first(cli):
    outcome = cli("sweep", "toy.yaml", "--out", "out", "--jobs", "2", "-p", "seed", "0,1,2")
    assert outcome.code == 0 and sorted(logged("learner")) == ["learner A", "learner BB"]
    assert (
        outcome.err.count("shared stage Learner: done") == 2 and len(set(logged("cell"))) == len(logged("cell")) == 12
    )
    assert len({read_json(path)["process"] for path in Path("out").glob("*/metrics.json")}) <= 2
    assert "supported" in Path("out/tables/toy_verdicts.csv").read_text(encoding="utf-8")


def test_a_sweep_carries_on_past_failed_cells_and_retries_only_those(cli):
    troubles = {1: "mistake", 2: "full", 3: "bug", 4: "crash"}
    for gain, trouble in troubles.items():
        Path(f"gain {gain}.{trouble}").touch()
    command = ["sweep", "toy.yaml", "--out", "out", "-p", "gain", "0,1,2,3,4,5", *ONE_FOLD]
    outcome = cli(*command)
    assert outcome.code == 1 and "2 cells run, 0 finished before, 4 failed" in outcome.out
    for words in ("lower it", "disk is full", "ZeroDivisionError", "was killed"):
        assert words in outcome.out
    assert "a bug &lt;b&gt;here" in Path("out/report.html").read_text(encoding="utf-8")

    for gain, trouble in troubles.items():
        Path(f"gain {gain}.{trouble}").unlink()
    Path("log.txt").unlink()
    assert cli(*command).code == 0 and logged() == [f"cell {gain} A 0" for gain in troubles]
    assert not list(Path("out").glob("*/error.txt"))


def test_a_full_disk_leaves_earlier_results_intact(cli, monkeypatch):
    pretend_finished("out/gain=0,fold=A,seed=0")
    command = ["sweep", "toy.yaml", "--out", "out", *ONE_FOLD]
    assert cli(*command, "-p", "gain", "0").code == 0
    before, write_text = contents("out"), Path.write_text

    def half_written(path, text, *arguments, **options):
        if path.suffix == ".json":
            return write_text(path, text, *arguments, **options)
        write_text(path, text[: len(text) // 2], *arguments, **options)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", half_written)
        outcome = cli(*command)
    assert outcome.code != 0 and "No space left" in outcome.err.splitlines()[-1]
    assert contents("out").items() >= before.items() and not list(Path("out").rglob(".partial*"))
    assert not Path("out/gain=5,fold=A,seed=0/report.html").exists()
    assert "to run" in cli(*command, "--dry-run").out.splitlines()[1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_a_killed_sweep_resumes_without_repeating_finished_work(cli, name):
    arguments = ["sweep", "toy.yaml", "--out", "out", "-p", "gain", "0,5,9", *ONE_FOLD]
    Path("gain 5.hang").touch()
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: "cell 5 A 0" in logged())
        process.send_signal(getattr(signal, name))
    first = contents("out/gain=0,fold=A,seed=0")
    kernel = read_json("out/gain=0,fold=A,seed=0/metrics.json")["process"]
    wait_until(lambda: not alive(kernel))
    Path("gain 5.hang").unlink()

    assert process.returncode != 0 and cli(*arguments).code == 0
    assert logged() == ["learner A", "cell 0 A 0", "cell 5 A 0", "cell 5 A 0", "cell 9 A 0"]
    assert contents("out/gain=0,fold=A,seed=0") == first
    assert list(map(scores("out").get, sorted(scores("out")))) == [
        toy_experiment.Toy(out="x", gain=gain).score()["miou"] for gain in (0, 5, 9)
    ]


def alive(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.skipif(sys.platform == "win32", reason="submitit needs signals")
def test_slurm_gets_shared_stages_first_and_reports_each_cell(cli, local_cluster):
    Path("gain 5.mistake").touch()
    options = ["--slurm", "gpu", "--account", "lab", "--memory", "8gb", "--time", "1-00:30:00", "--cpus", "2"]
    outcome = cli("sweep", "toy.yaml", "--out", "out", *ONE_FOLD, *options)
    (first, stages), (second, cells) = local_cluster
    assert (len(stages), len(cells)) == (1, 2) and "slurm_dependency" not in first
    wanted = {
        "slurm_partition": "gpu",
        "slurm_account": "lab",
        "slurm_mem": "8G",
        "timeout_min": 1470,
        "cpus_per_task": 2,
    }
    assert second.items() >= (wanted | {"slurm_dependency": f"afterany:{stages[0].job_id}"}).items()
    assert outcome.code == 1 and "gain=5,fold=A,seed=0: That gain is a mistake" in outcome.out
    assert logged("learner") == ["learner A"] and list(scores("out")) == ["gain=0,fold=A,seed=0"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="submitit needs signals")
def test_a_requeued_job_finishes(cli, local_cluster):
    def time_runs_out():
        wait_until(lambda: logged("cell"))
        try:
            os.kill(read_json("parent.json"), signal.SIGUSR2)  # Slurm's warning, to the job that started the kernel
            wait_until(lambda: len(logged("cell")) == 2)
        finally:
            Path("gain 0.hang").unlink()

    Path("gain 0.hang").touch()
    with ThreadPoolExecutor() as pool:
        clock = pool.submit(time_runs_out)
        outcome = cli("sweep", "toy.yaml", "--out", "out", *ONE_FOLD, "-p", "gain", "0", "--slurm", "any")
    clock.result()
    assert outcome.code == 0 and logged() == ["learner A", "cell 0 A 0", "cell 0 A 0"]
    assert "requeue" in local_cluster[0][1][0].stdout().lower()


def test_slurm_where_there_is_none_is_one_line(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = cli("sweep", "toy.yaml", "--out", "out", "--slurm", "gpu")
    assert outcome.code == 2 and "sbatch" in outcome.err and outcome.err.count("\n") == 1
    assert not Path("out").exists()
