PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test test-slow lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/vqa-ray demo

test: install
	$(BIN)/pytest -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CLIPS is a folder of videos, and ANNOTATIONS is in MSR-VTT's layout.
bench: install
	$(BIN)/python -m benchmarks.decoding "$(CLIPS)"
	$(BIN)/python -m benchmarks.selection "$(CLIPS)"
	$(BIN)/python -m benchmarks.caption_training "$(ANNOTATIONS)"
	$(BIN)/python -m benchmarks.generation "$(ANNOTATIONS)"
	$(BIN)/python -m benchmarks.metrics "$(ANNOTATIONS)"
	$(BIN)/python -m benchmarks.extraction "$(CLIPS)"
