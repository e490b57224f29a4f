PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench model

demo: .venv/installed
	$(BIN)/roofcl demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

bench: .venv/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

model: .venv/installed
	$(BIN)/python -m roofcl.cli.build_model $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
