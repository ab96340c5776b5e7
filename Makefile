PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bundle java

demo: java .venv/installed
	@$(BIN)/klnp demo

test: java .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# What spark-submit ships to a cluster: see docs/cluster.md.
bundle: .venv/installed
	$(BIN)/python scripts/bundle.py dist

# Run as a file, so that a missing Java is reported before anything is downloaded.
java:
	@$(PYTHON) -I klnp_spark/java.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "klnp-spark needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
