# OSQP has no wheel for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow lint bundle java python

demo: java .venv/installed
	@$(BIN)/klnp demo

test: java .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow' $(ARGS)

test-slow: java .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# What spark-submit ships to a cluster: see docs/cluster.md.
bundle: .venv/installed
	$(BIN)/python scripts/bundle.py dist

# Run as a file, so that a missing Java is reported before anything is downloaded.
java: python
	@$(PYTHON) -I klnp_spark/java.py

python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
	  { echo "klnp-spark needs Python 3.14. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }

$(BIN)/python: | python
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
