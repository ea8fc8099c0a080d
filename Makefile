# Every target first installs and builds what it needs, and does nothing that is already done.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
UNITY ?= ON
JOBS ?= $(shell env -u OMP_NUM_THREADS nproc)
CXX_FILES = $(shell find benchmarks examples fuzz include python src tests tools -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cuh' 2>/dev/null)
CONFIGURE = cmake --log-level=WARNING $(if $(shell command -v ccache),-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)

.PHONY: help demo test lint format setup engine build test-engine test-python test-sanitized wheel clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 22

demo: engine ## Optimize an example, and export it to build/demo
	warpsmith optimize examples/add_rmsnorm.py -o build/demo

test: lint test-engine test-sanitized test-python ## Run all linters and tests

lint: build ## Run clang-format, ruff, mypy, the check of layers and clang-tidy
	@echo clang-format && clang-format --dry-run --Werror $(CXX_FILES)
	ruff check --quiet
	ruff format --check --quiet
	mypy
	tools/layers
	tools/tidy build $(JOBS)

format: setup ## Format all source
	@clang-format -i $(CXX_FILES)
	ruff check --quiet --fix-only
	ruff format --quiet

setup: ## Install system packages, and Python's in .venv
	@tools/setup

engine: setup build/python.stamp ## Build what .venv/bin/warpsmith needs
	cmake --build build -j $(JOBS) --target _engine

build: setup build/python.stamp ## Build everything
	cmake --build build -j $(JOBS)

build/python.stamp: CMakePresets.json .venv/installed
	$(CONFIGURE) --preset dev -DWARPSMITH_UNITY=$(UNITY) -DWARPSMITH_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
	@touch $@

# With no CUDA toolkit, the C++ tests use the NVRTC and the headers that came with PyTorch.
test-engine test-sanitized: export CUDA_PATH ?= $(if $(wildcard /usr/local/cuda),/usr/local/cuda,$(wildcard $(CURDIR)/.venv/lib/*/site-packages/nvidia/cu13))
test-engine: build ## Run the C++ tests
	ctest --test-dir build -j $(JOBS) --output-on-failure

test-sanitized: setup ## Run the tests of the PTX parser and the simulator under ASan and UBSan
	$(CONFIGURE) --preset sanitize
	cmake --build build-sanitize -j $(JOBS) --target test_ptx test_sim
	ctest --test-dir build-sanitize -R '^(ptx|sim)$$' --output-on-failure

test-python: build ## Run the Python tests
	OMP_NUM_THREADS=1 pytest --quiet -n $(JOBS) --maxprocesses 4

wheel: setup ## Build a wheel in dist/
	pip wheel --no-deps --wheel-dir dist .

clean: ## Remove what was built, and keep .venv
	rm -rf build build-* dist python/warpsmith/_engine.* python/warpsmith/warpsmith-worker
