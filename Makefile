NEEDED := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(NEEDED) || echo python3)

# Inside the conda environment, use it. Anywhere else, make .venv.
ifeq ($(CONDA_DEFAULT_ENV),memlib)
BIN := $(CONDA_PREFIX)/bin
else
BIN := .venv/bin
INSTALLED := .venv/installed
endif

.PHONY: records workbook test lint lab

workbook: $(INSTALLED)
	$(BIN)/memlib run
	$(BIN)/memlib figures

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

records: workbook
	$(BIN)/pytest tests/fresh_records.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab --notebook-dir=. notebooks/00_start_here.ipynb

IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < ($(subst .,$(shell echo ,),$(NEEDED))))' 2>/dev/null
TOO_OLD = The workbook needs Python $(NEEDED), and $(PYTHON) is not that. Install it, or run: make PYTHON=/path/to/python$(NEEDED)

.venv/installed: pyproject.toml .python-version
	$(if $(shell $(PYTHON) $(IS_NEW_ENOUGH) && echo yes),,$(error $(TOO_OLD)))
	@.venv/bin/python $(IS_NEW_ENOUGH) || $(PYTHON) -m venv --clear .venv
	.venv/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
