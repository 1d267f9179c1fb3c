# Every target sets up what it needs in .venv. Without make, `python make.py TARGET` does the first five.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-dev reproduce lint test dataset leaderboard benchmark

install install-dev reproduce lint test:
	$(PYTHON) make.py $@

dataset: install
	$(BIN)/python -m rca_fab_bench.loading_script

leaderboard: install-dev
	$(BIN)/python benchmarks/published.py
	$(BIN)/rca-fab-bench leaderboard

benchmark: install-dev .venv-pfl/installed
	$(BIN)/python benchmarks/peers.py --pfl-python .venv-pfl/bin/python
	$(BIN)/python benchmarks/commands.py

# pfl conflicts with the dp-accounting that the package uses, so it has an environment of its own.
.venv-pfl/installed: constraints.txt
	$(PYTHON) -m venv .venv-pfl
	.venv-pfl/bin/python -m pip install --quiet -c constraints.txt torch 'pfl==0.6.*'
	touch $@
