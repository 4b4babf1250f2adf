PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run check test setup lint

run: setup
	$(BIN)/python sweeps/run.py --space quick

# The quick tests are those that train nothing under a Trainer, and start no other Python.
check: setup lint
	$(PYTEST) --quick -q

test: setup
	$(PYTEST)

setup: .venv/project.installed

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A path in the venv, and no import hook: a user's own folder called `sweeps` would hide that.
.venv/project.installed: pyproject.toml .venv/requirements.installed
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation \
		--config-settings editable_mode=compat --editable .
	touch $@

.venv/%.installed: %.txt requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r $<
	touch $@
