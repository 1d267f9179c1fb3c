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

benchmark: install-dev .venv-peers/installed
	PYTHONPATH=.venv-peers $(BIN)/python benchmarks/real_work.py
	PYTHONPATH=.venv-peers OMP_NUM_THREADS=1 $(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/commands.py

# The peers use .venv's torch, but stay out of .venv: pfl asks for an older dp-accounting than the package does.
.venv-peers/installed: | install-dev
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv-peers \
		'pfl==0.6.*' 'prv-accountant==0.2.*' 'opacus==1.6.*' opt-einsum fasttext-numpy2-wheel
	touch $@
