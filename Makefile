# Every target sets up what it needs in .venv. constraints.txt holds the torch that the figures were measured with.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet -c constraints.txt

.PHONY: install reproduce test dataset leaderboard benchmark

install: .venv/installed

reproduce: .venv/installed
	$(BIN)/rca-fab-bench reproduce

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

dataset: .venv/installed
	$(BIN)/python -m rca_fab_bench.loading_script

leaderboard: .venv/installed-dev
	$(BIN)/python benchmarks/published.py
	$(BIN)/rca-fab-bench leaderboard

benchmark: .venv/installed-dev .venv-pfl/installed
	$(BIN)/python benchmarks/peers.py --pfl-python .venv-pfl/bin/python
	$(BIN)/python benchmarks/commands.py

$(BIN)/python .venv-pfl/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -e '.[dev]'
	touch .venv/installed $@

# pfl conflicts with the dp-accounting that the package uses, so it has an environment of its own.
.venv-pfl/installed: constraints.txt | .venv-pfl/bin/python
	.venv-pfl/bin/python $(INSTALL) torch 'pfl==0.6.*'
	touch $@
