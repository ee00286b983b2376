# Each target makes the virtual environment that it needs. `make help` lists them.

PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder
CORE := tests/engine tests/events tests/metrics tests/model tests/settings tests/storage
# The tests start many processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo quick test lowest lint docs kafka bench

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-6s %s\n", $$1, $$2 }'
	@echo 'Pass arguments as in: make demo ARGS="--drift --stay"'

demo: .venv/runtime.installed ## Watch the worker learn, on an embedded broker
	@$(BIN)/stream-nb demo $(ARGS)

quick: .venv/dev.installed ## Run the tests of the core, without Kafka
	$(BIN)/python -m pytest --numprocesses 2 -m "not kafka" $(CORE) $(ARGS)

test: .venv/dev.installed ## Run all the tests
	$(BIN)/python -m $(PYTEST) $(ARGS)

lowest: .venv/dev.installed ## Run them on the lowest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable '.[dev]'
	NUMBA_CACHE_DIR=build/lowest/kernels build/lowest/bin/python -m $(PYTEST) $(ARGS)

lint: .venv/dev.installed ## Check style, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev.installed ## Build the manual as a site, in build/site
	$(BIN)/mkdocs build

kafka: .venv/runtime.installed ## Start Apache Kafka on port 9092 (needs Java 17 and Maven)
	$(BIN)/python -m tests.support.kafka $(ARGS)

bench: .venv/bench.installed ## Measure speed and quality beside the peers
	$(BIN)/python -m benchmarks $(ARGS)

# Pip comes last, so an environment that was left half made is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "stream-nb needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)."; \
		echo "Install a newer one and name it, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
		exit 1; } >&2
	@$(PYTHON) -m venv .venv

.venv/runtime.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing stream-nb into .venv; the first time, this takes a minute or two." >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable . >&2
	@touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	@touch $@ .venv/runtime.installed

.venv/bench.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev,bench]'
	@touch $@ .venv/dev.installed .venv/runtime.installed
