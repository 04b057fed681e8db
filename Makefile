# To choose an interpreter: make run PYTHON=/path/to/python3.15
SUPPORTED = import sys; sys.exit(sys.version_info < (3, 15))
PYTHON ?= $(shell for p in python3.15 python3; do $$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN = $(VENV)/bin
RUNS = $(VENV)/.runs
READY = $(VENV)/.installed
# Their marked tables follow from the committed records, so another --out leaves them alone.
PAGES = $(if $(findstring --out,$(ARGS)),,--page README.md --page docs/findings.md)

.PHONY: run test lint check boards bench install

run: $(RUNS)
	$(BIN)/bundlebench run --all $(or $(ARGS),--dataset demo)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: $(RUNS)
	$(BIN)/bundlebench leaderboard --check $(PAGES) $(ARGS)

boards: $(RUNS)
	$(BIN)/bundlebench leaderboard $(PAGES) $(ARGS)

bench: $(READY)
	$(BIN)/pytest tests/benchmarks --benchmark-only $(ARGS)

install: $(READY)

$(RUNS): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" && $(PYTHON) -c '$(SUPPORTED)' || { \
		echo "BundleBench needs Python 3.15. Install it, then: make PYTHON=/path/to/python3.15"; exit 2; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable .
	$(BIN)/bundlebench install-dgl
	touch $@

$(READY): $(RUNS)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
