PYTHON ?= python3
BIN := .venv/bin
# Read by the recipe from the environment, so that a path with quotes or dollars in it stays a path.
export DEMO_DATA := $(value DATA)
unexport DATA
# Few of the installed modules are ever imported, so each is compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo examples test test-slow test-released test-original gpu-check lab lint

demo: .venv/installed
	$(BIN)/nbsupport demo $${DEMO_DATA:+--data "$$DEMO_DATA"}

# A fresh folder, so that the examples show the work being done.
examples: .venv/installed
	rm -rf outputs/for-examples
	$(BIN)/nbsupport demo --out outputs/for-examples
	$(BIN)/python docs/examples.py outputs/for-examples

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# The first release's notebooks, taken from git, on that release's package and on this one.
test-released: .venv/installed
	$(BIN)/python tests/released_notebooks.py

# The original packages hold other libraries back, so they get an environment of their own.
test-original:
	$(PYTHON) -m venv .venv-original
	.venv-original/bin/python -m pip install --quiet --editable '.[original]' hypothesis pytest
	.venv-original/bin/pytest tests/original_packages.py

# Needs no network once .venv is there.
gpu-check: .venv/installed
	$(BIN)/pytest -m gpu -k 'not real_store and not first_cause and not killed_notebook'
	$(BIN)/python benchmarks/gpu.py

lab: .venv/installed
	$(BIN)/jupyter lab

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[test]'
	touch $@
