PYTHON ?= python3
# Pinned here and not in constraints.txt, because environment.yml takes them from conda-forge.
COMPILED := faiss-cpu==1.16.1 numpy==2.4.6 torch==2.13.0

# Inside the conda environment, use it. Anywhere else, make .venv.
ifeq ($(CONDA_DEFAULT_ENV),memlib)
BIN := $(CONDA_PREFIX)/bin
else
BIN := .venv/bin
INSTALLED := .venv/installed
endif

.PHONY: workbook test lint lab

workbook: $(INSTALLED)
	$(BIN)/memlib run
	$(BIN)/memlib figures

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab --notebook-dir=. notebooks/00_start_here.ipynb

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt $(COMPILED) --editable ".[test]"
	touch $@
