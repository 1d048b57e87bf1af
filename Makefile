PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-demo lint bench

install: .venv/installed

.venv/installed: pyproject.toml deploy/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint deploy/constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/contourd demo

# Three tests at a time, since many wait. Each has one thread: threads that share a core spin.
# Bytecode is kept, or each node that a test starts would compile the source again.
test: install
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal -m "not demo"

test-demo: install
	$(BIN)/pytest --quiet -m demo tests/agent/cli

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# rt-utils and dicompyler-core are peers for benchmarks, so they stay out of the environment itself.
.venv/peers: install
	test -d $@/dicompylercore || $(BIN)/pip install --quiet --no-deps --upgrade --target $@ \
		rt-utils==1.2.7 opencv-python-headless==5.1.0.95 dicompyler-core==0.5.6 six==1.17.0
	rm -rf $@/tests  # its own, which would hide ours

# `make bench ONLY="ct_speed receiving"` runs some of them.
bench: .venv/peers
	PYTHONPATH=$(CURDIR)/.venv/peers $(BIN)/python -m tests.benchmarks $(ONLY)
