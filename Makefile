# Each target sets up what it needs. Python 3.11 or later is the only prerequisite.

PYTHON ?= python3
# Most tests wait more than they compute, so there are more workers than a small machine has cores.
WORKERS ?= 4
PYTEST_ARGS ?=

BIN := .venv/bin
# The test programs that .ci/run installs from conda-forge.
export PATH := $(CURDIR)/.tools/conda/bin:$(PATH)

.PHONY: help setup demo test lint format benchmark-memory constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile

setup: .venv/.installed .venv-legacy/.installed ## Install everything that the other targets need

demo: .venv/.installed ## Show real MCP and A2A clients working through the gateway
	@$(BIN)/python -m examples.demo

test: setup ## Run the tests; PYTEST_ARGS passes arguments to pytest
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadfile $(PYTEST_ARGS)

lint: .venv/.installed ## Check style, types and import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed ## Format the code and apply safe fixes
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

benchmark-memory: .venv/.installed ## Measure the gateway's growth while it relays 1 GB to a slow client
	$(BIN)/python -m benchmarks.relay_memory

# uv resolves for every supported Python and platform at once, which pip cannot.
PIN := .tools/uv/bin/uv pip compile --quiet --universal --python-version 3.11 --system-certs \
	--no-annotate --custom-compile-command "make constraints" $(PIN_ARGS)

constraints: .tools/uv/bin/uv ## Pin the dependencies again; PIN_ARGS=--upgrade takes the newest
	$(PIN) pyproject.toml --all-extras --output-file constraints.txt
	$(PIN) tests/legacy-sdks/requirements.txt --output-file tests/legacy-sdks/constraints.txt

clean: ## Remove the environments, tools and caches
	rm -rf .venv .venv-legacy .tools .hypothesis .*_cache build dist

# $(call install,ENVIRONMENT,PIP ARGUMENTS)
define install
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=/path/to/it")'
	@echo "Setting up $(1), which takes a minute the first time"
	@test -x $(1)/bin/pip || $(PYTHON) -m venv $(1)
	@$(1)/bin/python -m pip install --quiet --disable-pip-version-check $(2)
	@touch $@
endef

.venv/.installed: pyproject.toml constraints.txt
	$(call install,.venv,--constraint constraints.txt --editable '.[dev]')

# The older SDKs, which cannot be installed beside the current ones.
.venv-legacy/.installed: tests/legacy-sdks/requirements.txt tests/legacy-sdks/constraints.txt
	$(call install,.venv-legacy,--constraint tests/legacy-sdks/constraints.txt --requirement $<)

.tools/uv/bin/uv:
	$(call install,.tools/uv,uv)
