PYTHON ?= python3
BIN := .venv/bin
# Python compiles and caches the few modules that are used, so pip need not compile all.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The published figures were measured with this version.
TORCH := torch==2.13.0

# Fails, with a message, on an older Python than pyproject.toml requires.
CHECK_VERSION := -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"sklearn-acl needs Python 3.11 or later, but %s is %d.%d. Name another, as in: make demo PYTHON=python3.12" \
	% ((sys.executable,) + sys.version_info[:2]))'
works = { $(1)/bin/python $(CHECK_VERSION) && $(1)/bin/python -m pip --version; } >/dev/null 2>&1
# Keep an environment that works, and replace one that is half-made, too old or orphaned.
make_venv = $(call works,$(1)) || { $(PYTHON) $(CHECK_VERSION) && $(PYTHON) -m venv --clear $(1); }

# One file or two for each layer, on a raw table where there is one.
QUICK := sklearn_acl tests/table/test_raw_frames.py tests/threat/test_model.py \
	tests/threat/test_gaps.py tests/translate/test_steps.py tests/translate/test_trees.py \
	tests/estimators/test_input_types.py tests/models/test_certify.py \
	tests/models/test_other_models.py tests/evaluation/test_report.py \
	tests/model_selection/test_scored_rows.py tests/export/test_torch.py

.PHONY: demo quick test test-oldest lint docs

demo: .venv/.demo
	$(BIN)/python examples/demo.py

quick: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 $(QUICK)

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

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
	@$(INSTALL) --only-binary torch $(TORCH) || \
		echo "$(TORCH) cannot be installed here, so pip will choose another version."
	$(INSTALL) --editable . pandas
	touch $@

.venv/.dev: .venv/.demo
	$(INSTALL) --editable ".[dev]"
	touch $@
