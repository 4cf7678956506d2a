"""A cheap experiment whose stages log their starts, and which fails on request."""

import errno
import os
import sys
import time
from pathlib import Path

import nbformat
import numpy as np

from penet_pct.core.errors import UserError
from penet_pct.core.files import read_json, write_json
from penet_pct.training.runs import Experiment
from penet_pct.training.stages import Stage


def log(line):
    with open("log.txt", "a", encoding="utf-8") as file:
        file.write(line + "\n")


class Learner(Stage):
    fold: str

    def run(self, folder):
        log(f"learner {self.fold}")
        time.sleep(0.3)  # long enough for another job to want it too
        write_json(folder / "base.json", 0.3 + 0.1 * len(self.fold))


class Toy(Experiment):
    gain: float = 0
    fold: str = "A"
    note: str = ""

    def check(self):
        if self.data and not Path(self.data).is_dir():
            raise UserError(f"There is no folder {self.data}.")

    def shared_stages(self):
        return [Learner(fold=self.fold)]

    def score(self):
        """Meets the trouble that a file such as `gain 2.bug`, in the working folder, asks for."""
        base = read_json(self.shared_stages()[0].ensure() / "base.json")
        write_json("parent.json", os.getppid())
        log(f"cell {self.gain:g} {self.fold} {self.seed}")
        print("\r 50%|#####     | halfway", file=sys.stderr)
        while troubles := [path.suffix for path in Path().glob(f"gain {self.gain:g}.*")]:
            if ".mistake" in troubles:
                raise UserError("That gain is a mistake: lower it.")
            if ".bug" in troubles:
                raise ZeroDivisionError("a bug <b>here</b>")
            if ".full" in troubles:
                raise OSError(errno.ENOSPC, "No space left on device")
            if ".crash" in troubles:
                os._exit(1)
            time.sleep(0.1)
        iou = base + self.gain / 100 + np.random.default_rng([self.seed, int(self.gain)]).normal(0, 0.01, (30, 1))
        units = {"classes": ["a"], "intersection": iou.tolist(), "union": [[1]] * 30, "key": self.fold}
        return {"miou": 100 * iou.mean(), "units": units, "python": sys.executable, "process": os.getpid()}


PARAMETERS = """out = "runs/toy"
preset = "smoke"
seed = 0
data = ""
gain = 0  # in mIoU
fold = "A"
note = ""
processes = 1"""


def write_notebook(path):
    cells = [
        "from penet_pct.training.runs import finish_run, start_run\nfrom toy_experiment import Toy",
        PARAMETERS,
        "config = start_run(Toy, globals())",
        "assert 'scores' not in globals()\nscores = config.score()\nprint(config.note)\nfinish_run(config, scores)",
    ]
    cells = [nbformat.v4.new_code_cell(source) for source in cells]
    cells[1].metadata["tags"] = ["parameters"]
    title = nbformat.v4.new_markdown_cell("# A toy\n> It scores its gain.")
    nbformat.write(nbformat.v4.new_notebook(cells=[title, *cells]), path)
