PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick test-demo lint bench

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

# The logic alone: no servers, running nodes, trained networks or real scans. Tests that step a
# `Site` are too many for that, and run where they are named: `ONLY=tests/agent/routing`.
test-quick: install
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal \
		--quick -rfE $(or $(ONLY),-m "not site")

test-demo: install
	$(BIN)/pytest --quiet -m demo tests/agent/cli

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These are peers for benchmarks, so they stay out of the environment itself.
.venv/peers: install
	test -d $@/nnunetv2 || $(BIN)/pip install --quiet --no-deps --upgrade --target $@ \
		rt-utils==1.2.7 opencv-python-headless==5.1.0.95 dicompyler-core==0.5.6 six==1.17.0 \
		nnunetv2==2.8.1 acvl_utils==0.2.6 batchgenerators==0.25.5 batchgeneratorsv2==0.3.6 \
		blosc2==4.18.0 connected-components-3d==4.1.1 dynamic_network_architectures==0.4.4 \
		einops==0.8.2 importlib_resources==7.1.0 msgpack==1.2.4 ndindex==1.10.1 nibabel==5.5.0 \
		pandas==3.1.2 seaborn==0.13.2 tqdm==4.70.2
	rm -rf $@/tests  # rt-utils' own, which would hide ours
	rm -rf $@/nnunetv2/training/nnUNetTrainer/primus  # they import torchvision

# `make bench ONLY="ct_speed receiving"` runs some of them.
bench: .venv/peers
	PYTHONPATH=$(CURDIR)/.venv/peers $(BIN)/python -m tests.benchmarks $(ONLY)
