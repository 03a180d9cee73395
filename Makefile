PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 8
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-faults faults lint wheel bench generated setup

demo: $(VENV)/.installed
	$(BIN)/orchestrator demo

# Most tests wait on servers, so more workers than cores pay off.
test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not (faults or deployment)" $(ARGS)

# The rest of the tests. These put real nodes under load, so fewer run at once.
test-faults: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m "faults or deployment" $(ARGS)

faults: $(VENV)/.installed-dev
	FAULTS=long $(BIN)/pytest --numprocesses 4 -rP --show-capture=stdout tests/node/test_ordeal.py tests/web/test_api.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel:
	$(PYTHON) .ci/try-wheel

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.drain
	$(BIN)/python -m benchmarks.as_deployed
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.soap_cost
	$(BIN)/python -m benchmarks.tracking
	$(BIN)/python -m benchmarks.timers
	$(BIN)/python -m benchmarks.postgres
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.backlog
	$(BIN)/python -m benchmarks.batch
	$(BIN)/python -m benchmarks.workflows
	$(BIN)/python -m benchmarks.data
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.scale --stores 3
	$(BIN)/python -m benchmarks.growth

generated: $(VENV)/.installed
	$(BIN)/python -m orchestrator.compiler.reference
	$(BIN)/python -m orchestrator.cli.reference

setup: $(VENV)/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@ $(VENV)/.installed
