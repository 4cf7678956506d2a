"""One command for each output."""

import os
import subprocess
import sys

import pytest

from penet_pct.core.errors import UserError
from penet_pct.core.locks import exclusive

HOLD = "import sys\nfrom penet_pct.core.locks import exclusive\nwith exclusive(sys.argv[1]): print(flush=True); input()"


def test_a_second_process_is_refused_until_the_first_is_killed(tmp_path):
    out, environment = tmp_path / "run", os.environ | {"PENET_PCT_CACHE": str(tmp_path / "another")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, out], env=environment, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match="Another command"), exclusive(tmp_path / "x" / ".." / "run"):
            pass
        holder.kill()
    with exclusive(out), exclusive(out), exclusive(out / "cell"):
        pass
    assert not list(tmp_path.iterdir())


def test_an_error_leaves_no_empty_folder(tmp_path):
    with pytest.raises(ZeroDivisionError), exclusive(out := tmp_path / "a/b/run"):
        out.mkdir()
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())
