PYTHON ?= python3
BIN = .venv/bin

# For two cores, since many tests wait for a server.
JOBS = 3
PYTEST = $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder

# Several tests run at once, so BLAS's and PyTorch's idle threads would only spin.
test test-all: export OMP_NUM_THREADS = 1

# Tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# The newest Python for which every dependency has a wheel, and the tests that need no extra.
NEWEST = 3.15
CORE = $(patsubst %,tests/readings/test_%.py,bad_rows calendar dates exports tables) tests/model/test_core.py tests/api/test_forecaster.py

.PHONY: demo test test-all test-lowest test-newest test-beside test-sktime lint bench pretrain

demo: .venv/core
	$(BIN)/flockcast demo

test: .venv/dev
	$(PYTEST) -m 'not slow'

test-all: .venv/dev
	$(PYTEST)

# The core at the lowest versions that pyproject.toml allows.
test-lowest: .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(call core,.venv/lowest,--resolution lowest-direct)

test-newest: .venv/dev .venv/python$(NEWEST)
	$(BIN)/uv venv --quiet --clear --python .venv/python$(NEWEST)/bin/python .venv/newest
	$(call core,.venv/newest)

# statsforecast's users must be able to add flockcast to what they have.
test-beside: .venv/dev
	echo 'statsforecast>=2.1.1' | $(BIN)/uv pip compile --quiet --python $(BIN)/python pyproject.toml - >/dev/null

# All of sktime's checks, of which `make test-all` has the shorter ones.
test-sktime: .venv/dev
	$(BIN)/python -c 'from flockcast.compat.sktime import Forecaster; from sktime.utils import check_estimator; \
		check_estimator(Forecaster, raise_exceptions=True)'

# Install a wheel into the environment $(1), and try it there, with a kernel cache of its own.
define core
$(BIN)/uv pip install --quiet --python $(1) $(2) --requirements pyproject.toml --extra test --refresh-package flockcast .
NUMBA_CACHE_DIR=$(1)/kernels $(1)/bin/pytest -q -p no:cacheprovider -W error::DeprecationWarning -W error::FutureWarning $(CORE)
NUMBA_CACHE_DIR=$(1)/kernels $(1)/bin/flockcast demo --no-particles --out $(1)/demo >/dev/null
endef

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/shops.py
	$(BIN)/python benchmarks/jobs.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/board.py
	$(BIN)/python benchmarks/retail.py
	$(BIN)/python benchmarks/cross_validation.py
	$(BIN)/python benchmarks/cases.py
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/newcomers.py
	$(BIN)/python benchmarks/parts.py
	$(BIN)/python benchmarks/sums.py
	$(BIN)/python benchmarks/paths.py
	$(BIN)/python benchmarks/alerts.py
	$(BIN)/python benchmarks/sharing.py
	$(BIN)/python benchmarks/regression.py
	$(BIN)/python benchmarks/remaining_life.py
	$(BIN)/python benchmarks/intake.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/serve.py

pretrain: .venv/pretrain
	$(BIN)/python -m pretrain

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/python$(NEWEST): | $(BIN)/python
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge python=$(NEWEST)

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# For the tests of --foundation and of pre-training, which are skipped without it.
.venv/foundation: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[foundation,pretrain]'
	touch $@

.venv/dev .venv/bench .venv/pretrain: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@
