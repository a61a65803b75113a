PYTHON ?= python3
PROFILE ?= default
HIMEC_DATA ?= ../shared/data
export HIMEC_DATA
# The tests start hundreds of processes, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
WITH_QGIS := $(BIN)/python -m tools.with_qgis
DEMO := build/demo
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# One thread for each worker: the OpenMP threads of several processes would spin on the same cores.
PYTEST_RUNTIME := OMP_NUM_THREADS=1 $(NICE) $(BIN)/pytest tests/runtime \
	--numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-systems test-fast test-runtime test-plugin test-windows coverage lint lock
.PHONY: schema translations package install bench bench-tuning bench-gpu model scene-model experiments

demo: .venv/runtime
ifeq ($(BEFORE)$(AFTER),)
	$(BIN)/python -m model_runtime.datasets.synthetic $(DEMO)
	$(WITH_QGIS) -m tools.demo $(DEMO)/synthetic_before.tif $(DEMO)/synthetic_after.tif $(DEMO) --synthetic
else
	$(if $(and $(BEFORE),$(AFTER)),,$(error Give both BEFORE and AFTER))
	$(WITH_QGIS) -m tools.demo "$$BEFORE" "$$AFTER" $(DEMO)
endif

# The Windows tests run while pip installs PyTorch. The plugin's tests are serial and wait on timers,
# so the other jobs run at a lower priority and use the remaining CPU time.
test:
	$(MAKE) --jobs --keep-going SYSTEMS=test-systems NICE="nice -n 5" \
		test-windows test-plugin lint test-runtime

test-systems: | $(BIN)/pip
	$(BIN)/python -m tools.install_test_systems

test-fast: .venv/dev
	$(PYTEST_RUNTIME) -m "not slow and not real_data"

test-runtime: .venv/dev
	$(PYTEST_RUNTIME) --durations 15

# Apart from `test`, since tracing slows the tests that export a network.
coverage: .venv/dev
	$(PYTEST_RUNTIME) --cov --cov-report term --cov-report html

test-plugin: .venv/dev $(SYSTEMS)
	$(BIN)/python -m tools.test_plugin

test-windows: .venv/runtime $(SYSTEMS)
	$(BIN)/python -m tools.test_windows

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(NICE) $(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/flake8 --select QGS --extend-ignore QGS105,QGS2 himec_qgis
	$(BIN)/bandit --quiet --recursive himec_qgis model_runtime

# Rebuilds .venv from the newest releases that pyproject.toml allows, and pins them.
lock:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt
	@touch .venv/dev .venv/runtime

schema: .venv/dev
	$(BIN)/python -m tools.generate_schema

translations: .venv/dev
	$(BIN)/python -m tools.translations

package:
	$(PYTHON) -m tools.package

install: .venv/runtime
	$(BIN)/python -m tools.install "$(PROFILE)"

bench: .venv/dev
	$(BIN)/python -m benchmarks "$(HIMEC_DATA)" $(if $(PARTS),--parts $(PARTS))

bench-tuning: .venv/dev
	$(BIN)/python -m benchmarks.fine_tuning "$(HIMEC_DATA)/levir_cc"

bench-gpu: .venv/dev
	$(BIN)/python -m benchmarks.gpu "$(HIMEC_DATA)"

# The recipe starts from the change model of release 0.3.0.
model: .venv/dev
	mkdir -p runs/initial
	git archive de5d7e1:resources/models/change | tar -x -C runs/initial
	$(BIN)/himec train "$(HIMEC_DATA)/levir_cc" --naip "$(HIMEC_DATA)/naip" --ucm "$(HIMEC_DATA)/ucm" \
		--world "$(HIMEC_DATA)/world_pairs" --world "$(HIMEC_DATA)/world_buildings" \
		--initial-model runs/initial -o runs/bundled
	$(BIN)/himec export runs/bundled -o resources/models/change --overwrite
	$(BIN)/python -m tools.model_card

scene-model: .venv/dev
	$(BIN)/himec train "$(HIMEC_DATA)/ucm" --preset scenes --naip "$(HIMEC_DATA)/naip" -o runs/scenes
	$(BIN)/himec export runs/scenes -o resources/models/scenes --overwrite

experiments: .venv/dev
	$(BIN)/himec experiments "$(HIMEC_DATA)/levir_cc" -o runs/experiments

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Install Python 3.11 or later, or name one with PYTHON=.')"
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@touch $@

# Most of these packages' modules are never imported, so Python compiles each on its first import.
.venv/dev: pyproject.toml constraints.txt | .venv/runtime
	$(PIP_INSTALL) --no-compile --editable ".[dev]"
	@touch $@
