PYTHON ?= python3
BIN := .venv/bin
# Read by the recipe from the environment, so that a path with quotes or dollars in it stays a path.
export DEMO_DATA := $(value DATA)
unexport DATA
# Few of the installed modules are ever imported, so each is compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo examples test test-slow test-original test-lowest gpu-check lab lint

demo: .venv/installed
	$(BIN)/nbsupport demo $${DEMO_DATA:+--data "$$DEMO_DATA"}

# A fresh folder, so that the examples show the work being done.
examples: .venv/installed
	rm -rf outputs/for-examples
	$(BIN)/nbsupport demo --out outputs/for-examples
	$(BIN)/python docs/examples.py outputs/for-examples

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

test-slow: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# The original packages hold other libraries back, so they get an environment of their own.
test-original:
	$(PYTHON) -m venv .venv-original
	.venv-original/bin/python -m pip install --quiet --editable '.[original]' hypothesis pytest
	.venv-original/bin/pytest tests/original_packages.py

# Every dependency at its lower bound, and the tests that between them call each one. The eraser extra stays out,
# since diffusers needs a newer transformers than the rest does.
LOWEST_TESTS := tests/photos tests/recombine/test_render.py tests/store/test_fornet.py tests/train/test_train.py \
	tests/train/test_colour.py tests/measure/test_llb_analyses.py tests/measure/test_report.py \
	tests/measure/test_attribution.py tests/measure/test_explanations.py tests/show/test_explorer.py \
	tests/test_format_2.py
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable '.[onnx]'
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest grad-cam hypothesis psutil pytest
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -m 'not slow' $(LOWEST_TESTS)

# Needs no network once .venv is there, so the demo leaves out all that takes pretrained weights.
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: .venv/installed
	$(BIN)/pytest -m gpu -k 'not real_store and not first_cause and not killed_notebook'
	rm -rf outputs/gpu-check
	$(BIN)/nbsupport run params/demo/0[1-9]_*.yaml --out outputs/gpu-check \
		-p show_detector false -p evidence_model null -p sample_backbone null
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/python benchmarks/gpu_stages.py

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
