# Every target sets up its own environment in .venv, except gpu-check, which uses the Python it is given.
PYTHON ?= python3
BIN := .venv/bin
# A whole file goes to one worker. Otherwise all workers would meet each kernel at once, and each would compile it.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

.PHONY: demo test test-slow lint benchmark gpu-check

demo: .venv/.all
	$(BIN)/python examples/demo.py

test: .venv/.dev .venv/.authors
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev .venv/.authors
	$(PYTEST) -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.peers
	$(BIN)/python -m benchmarks --seconds 10 --save benchmarks/results/cpu.json
	$(BIN)/python -m benchmarks.publish

gpu-check:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'gpu-check needs a CUDA device'"
	$(PYTHON) -m pytest -q -m cuda tests
	$(PYTHON) -m benchmarks --device cuda --seconds 2 --save benchmarks/results/cuda.json
	$(PYTHON) -m benchmarks.publish --no-chart

# The tests compare losses with their authors' code. Its pins conflict with each other, so it comes without dependencies.
.venv/.authors: .venv/.dev
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python --upgrade --target .venv/authors \
		msst==0.1.0 espnet==202511 deepfilternet==0.5.6 \
		beartype==0.22.9 einops==0.8.1 rotary-embedding-torch==0.8.9 torch-complex==0.4.4 typeguard==4.4.4
	touch $@

.venv/.all .venv/.dev .venv/.peers: .venv/.%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
