import json
import re
import shlex
from pathlib import Path

import numpy as np

from penet_pct import read_cloud, write_cloud
from penet_pct.data.synthetic import airborne
from penet_pct.reference.forest import dab

README = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
SMOKE = {"run": ["-p", "preset", "smoke"], "sweep": ["-p", "preset", "smoke"], "train": ["--steps", "3"]}


def test_the_readmes_commands_run_as_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, split in enumerate(["train", "train", "test"]):
        write_cloud(f"tiles/{split}/{seed}.laz", cloud := airborne.tile(seed, density=0.15))
    Path("tiles/classes.json").write_text(json.dumps(airborne.CLASSES))
    cloud.fields["label"] = dab(cloud.xyz, cloud.labels.astype(int), 2, 0, points=10).clip(0).astype(np.uint8)
    write_cloud("marked.laz", cloud)
    write_cloud("tile.laz", airborne.tile(5, density=0.1))

    commands = [shlex.split(line, comments=True) for line in re.findall(r"^penet-pct (.*)", README, re.MULTILINE)]
    assert len(commands) >= 7
    for command in commands:
        result = cli(*command, *SMOKE.get(command[0], []))
        assert result.code == 0, result.err
        assert Path(command[command.index("--out") + 1]).exists() if "--out" in command else "mIoU" in result.out
    assert read_cloud("labelled.laz").labels.min() >= 2
