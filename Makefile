PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs bench

demo: .venv/.examples
	$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/pytest -q -n 2

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.examples
	$(BIN)/python -m docs.build

# DGL is a peer to time, never a dependency. Its own requirements would replace torch.
# Its wheel for Python 3.11 also runs on later ones, by calling its library through ctypes.
.venv/peers: .venv/pyvenv.cfg
	$(INSTALL) --no-deps --python-version 3.11 --target $@ dgl==1.1.3

bench: export PYTHONPATH := .venv/peers
bench: .venv/.examples .venv/peers
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.layers --graphs pubmed facebook power-law small-graphs --widths 40 200
	$(BIN)/python -m benchmarks.products
	$(BIN)/python -m benchmarks.tasks
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.classic
	$(BIN)/python -m benchmarks.networks
	$(BIN)/python -m benchmarks.meshes --jobs building steps
	$(BIN)/python -m benchmarks.following
	$(BIN)/python -m benchmarks.messages
	$(BIN)/python -m benchmarks.lifted --memory
	$(BIN)/python -m benchmarks.survey
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.neighbours
	$(BIN)/python -m benchmarks.typed --jobs layers sampling
	$(BIN)/python -m benchmarks.data --jobs featurising batching edge_list

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/.core: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/.%: .venv/.core
	$(INSTALL) --editable ".[$*]"
	touch $@
