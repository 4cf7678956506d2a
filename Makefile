PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-ci test-all test-simulated-gpu lint notebooks export lab docs

demo: .venv/installed  ## run both methods on built-in scenes, and write runs/demo/report.html
	$(BIN)/penet-pct demo --out runs/demo

# Each worker gets one thread, and the notebooks a cache of their own.
test test-ci test-all notebooks: export OMP_NUM_THREADS := 1

test: lint notebooks  ## every quick check
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-ci: lint notebooks  ## and an install, a killed sweep, and the accuracy on real scans
	$(BIN)/pytest -q -n auto --dist worksteal -m "ci or not slow"

test-all: lint notebooks  ## every slow one too
	$(BIN)/pytest -q -n auto --dist worksteal

test-simulated-gpu:  ## the quick checks, on a device that computes on the CPU but keeps a GPU's rules
	PYTHONPATH="$(CURDIR)/tests/simulated_gpu" $(MAKE) test

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

notebooks: .venv/installed-dev
	rm -rf build/cache
	PENET_PCT_CACHE="$(CURDIR)/build/cache" PENET_PCT_PRESET=smoke $(BIN)/nbdev-test

export: .venv/installed-dev  ## after editing a notebook: format it, clean it, and regenerate the library
	$(BIN)/ruff format
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python -c "from penet_pct.jobs.notebooks import write_parameters; write_parameters()"

lab: .venv/installed  ## open the reading path in JupyterLab
	$(BIN)/jupyter lab nbs/index.ipynb

docs: .venv/installed-dev  ## build the site into _docs/
	@command -v quarto >/dev/null || { echo "make docs needs Quarto on the PATH: see https://quarto.org"; exit 2; }
	$(BIN)/nbdev-docs

# With no NVIDIA GPU, PyTorch is asked for by version, so that a CPU build is taken where pip has one.
.venv/installed: settings.ini setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -c "import torch" 2>/dev/null || command -v nvidia-smi || $(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e ".[dev,slurm,tensorboard]"
	touch $@
