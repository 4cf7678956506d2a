"""With this folder on PYTHONPATH, every process finds the simulated GPU as soon as it looks for a device."""

import os
import sys
from importlib.machinery import PathFinder


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name not in ("torch", "penet_pct.training.devices"):
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            from simulated_gpu import prefer, register

            register() if name == "torch" else prefer(module)

        spec.loader.exec_module = execute_and_install
        return spec


if "LOCAL_RANK" not in os.environ:  # several processes share the CPU
    sys.meta_path.insert(0, _Finder())
