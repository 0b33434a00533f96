PYTHON ?= python3
BIN := .venv/bin
# The published figures were measured with this version.
TORCH := torch==2.13.0

# Fails, with a message, on an older Python than pyproject.toml requires.
CHECK_VERSION := -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"sklearn-acl needs Python 3.11 or later, but %s is %d.%d. Name another, as in: make demo PYTHON=python3.12" \
	% ((sys.executable,) + sys.version_info[:2]))'
works = { $(1)/bin/python $(CHECK_VERSION) && $(1)/bin/python -m pip --version; } >/dev/null 2>&1
# Keep an environment that works, and replace one that is half-made, too old or orphaned.
make_venv = $(call works,$(1)) || { $(PYTHON) $(CHECK_VERSION) && $(PYTHON) -m venv --clear $(1); }

.PHONY: demo test test-oldest lint docs

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

test-oldest:
	@$(call make_venv,build/oldest)
	build/oldest/bin/python -m pip install --quiet --constraint .ci/oldest.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 build/oldest/bin/python -m pytest -n 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# A stamp counts only in an environment that still works.
ifneq ($(shell $(call works,.venv) && echo yes),yes)
.PHONY: .venv/.demo
endif

.venv/.demo: pyproject.toml
	@$(call make_venv,.venv)
	@echo "Installing $(TORCH)"
	@$(BIN)/python -m pip install --quiet --only-binary torch $(TORCH) || \
		echo "$(TORCH) cannot be installed here, so pip will choose another version."
	$(BIN)/python -m pip install --quiet --editable . pandas
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
