PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

test-oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install --quiet --constraint .ci/oldest.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 build/oldest/bin/pytest -n 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# torch goes in first, at the version that the published figures were measured with.
.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
