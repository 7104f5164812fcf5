# `make demo`, `make test`, `make wheel` and `make bench` do all their own set-up.
PYTHON ?= python3
VENV ?= .venv
OLDEST_VENV ?= .venv-oldest
BIN := $(VENV)/bin
GO := $(BIN)/python -m pybuild
PARALLEL := --numprocesses 2 --dist loadfile
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: demo test test-go test-python test-numpy test-oldest stress soak lint lint-go lint-python cross
.PHONY: wheel bench bench-compare toolchain test-windows test-arm64 test-cluster

demo: install-examples
	$(BIN)/python examples/cartpole_dqn.py

test: test-python test-go

test-go: lint-go
	$(GO) test ./...
	$(GO) test -race -short ./...

test-python: lint-python
	$(BIN)/python -m pytest $(PARALLEL) --expect-skips dev

# NumPy is the one required dependency. Tests that need more skip themselves.
test-numpy:
	rm -rf build
	$(PYTHON) -m venv build/venv
	build/venv/bin/pip install --quiet . pytest pytest-timeout pytest-xdist
	build/venv/bin/python -m pytest $(PARALLEL) --expect-skips numpy

# The oldest NumPy, PyTorch and Gymnasium that pyproject.toml allows, in the tests that depend on them.
# That PyTorch needs PYTHON=python3.10. ARGS="-k name" goes to pytest.
oldest = $(subst >=,==,$(shell grep -o '$(1)>=[0-9.]*' pyproject.toml | head -n 1))
test-oldest:
	test -x $(OLDEST_VENV)/bin/pip || $(PYTHON) -m venv $(OLDEST_VENV)
	rm -rf build
	$(OLDEST_VENV)/bin/pip install --quiet . hypothesis pytest pytest-timeout pytest-xdist \
		$(call oldest,numpy) $(call oldest,torch) $(call oldest,gymnasium)
	$(OLDEST_VENV)/bin/python -m pytest $(PARALLEL) --expect-skips oldest $(ARGS) \
		tests/behaviour tests/buffer tests/compat tests/containers tests/stored tests/parity/test_parity_traces.py \
		tests/checkpoints/test_checkpoint_use.py tests/integrations/test_cleanrl_loop.py \
		$(addprefix --ignore=tests/,buffer/test_buffer_examples.py buffer/test_buffer_simulation.py \
			containers/test_container_memory.py)

# The same tests on another platform's wheel, under Wine or qemu. ARGS="-k name" goes to pytest.
test-windows test-arm64: test-%: $(BIN)/pip
	$(BIN)/python -m pybuild.emulated $* --expect-skips numpy $(ARGS)

# Ray on three hosts that are cut off and killed. It needs root. ARGS="-k name" goes to pytest.
test-cluster: install-dev
	$(BIN)/python benchmarks/support/network.py $(BIN)/python -m pytest tests/cluster $(ARGS)

# The tests that kill processes, at full length, and the fuzzing of the checkpoint reader.
stress: install-dev
	GOREPLAY_STRESS=1 $(BIN)/python -m pytest --timeout=1800 -m stress
	$(GO) test -run '^$$' -fuzz FuzzLoad -fuzztime 2m ./goreplay/internal/checkpoint

# 100 million operations against a model, and 17 rounds of three tests that each kill 200 processes.
soak: install-dev
	$(GO) test -count 1 -timeout 0 ./goreplay/internal/soak -buffers 5000 -operations 20000
	GOREPLAY_STRESS=1 GOREPLAY_ROUNDS=17 $(BIN)/python -m pytest --numprocesses 2 --timeout=1800 -m stress -k kill

lint: lint-go lint-python

lint-go: cross
	$(GO) run $(GOLANGCI_LINT) run

lint-python: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# A benchmark that gets wrong data fails the run, but only after the others have reported.
bench: install-bench
	status=0; for name in containers arrays originals buffer algorithms frames inputs ways adapters survival peers learner scaling training sharded imports; do \
		$(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

# Times the main paths beside those of the commit BASE. ARGS="--only shared" passes options.
bench-compare:
	$(if $(BASE),,$(error Name the commit to compare with, as in `make bench-compare BASE=main`))
	@git rev-parse --quiet --verify '$(BASE)^{commit}' >/dev/null || \
		{ echo "BASE=$(BASE) names no commit of this repository." >&2; exit 1; }
	$(MAKE) install-dev
	$(BIN)/python benchmarks/compare.py '$(BASE)' $(ARGS)

# The Go code and its tests compile for the other platforms. Nothing is run.
cross: toolchain
	GOOS=linux GOARCH=arm64 $(GO) vet ./...
	GOOS=darwin GOARCH=arm64 $(GO) vet ./...
	GOOS=windows GOARCH=amd64 $(GO) vet ./...

wheel: $(BIN)/pip
	$(BIN)/pip install --quiet abi3audit auditwheel build patchelf ziglang==0.17.1
	$(BIN)/python -m pybuild.wheel

# pip builds a folder anew each time, so what runs is always this checkout.
install-%: toolchain
	@echo "Building goreplay into $(VENV). The first time, this also downloads PyTorch."
	rm -rf build
	$(BIN)/pip install --quiet ".[$*]"

# Fetches Go and a C compiler, if the machine lacks them.
toolchain: $(BIN)/pip
	$(GO) version

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
