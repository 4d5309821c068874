# Each target sets up what it needs. Python 3.11 or later is the only prerequisite.

PYTHON ?= python3
# Most tests wait more than they compute, so there are more workers than a small machine has cores.
WORKERS ?= 4
PYTEST_ARGS ?=

# The commit of the last release, with which tests/release compares the working tree.
RELEASE := ed56fe5
RELEASE_STAMP := .tools/released/$(RELEASE).installed

# TLS defaults and the way that tasks start differ between Python versions, so some tests also run on the image's.
IMAGE_PYTHON := $(shell sed -n 's/^ARG BASE=.*python:\([0-9.]*\).*/\1/p' Dockerfile)
IMAGE_ENV := .tools/python-$(IMAGE_PYTHON)

CLUSTER_TESTS := tests/deploy/test_chart_install.py

BIN := .venv/bin
# The test programs that .ci/run installs from conda-forge.
export PATH := $(CURDIR)/.tools/conda/bin:$(PATH)
PATH_WITH_NODE = $(CURDIR)/.tools/node/bin:$(PATH)

.PHONY: bench help setup released npm-servers demo demo-fleet screenshot test test-browser test-cluster test-tls conformance lint format dashboards values-schema benchmark-list benchmark-memory benchmark-pages benchmark-parsers benchmark-profile overload soak fuzz constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile

setup: .venv/.installed .venv-legacy/.installed released ## Install everything that the other targets need

released: ## Install the last release for tests/release; needs git and the history
	@if test -f $(RELEASE_STAMP); then :; \
	elif test -e .git && git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null; then \
		$(MAKE) --no-print-directory $(RELEASE_STAMP); \
	else echo "tests/release will be skipped: it needs git, and a clone that has commit $(RELEASE)"; fi

npm-servers: .tools/npm-servers/.installed ## Install the real MCP servers that some tests run; needs Node

demo: .venv/.installed ## Show real MCP and A2A clients working through the gateway
	@$(BIN)/python -m examples.demo

demo-fleet: .venv/.installed ## Leave a fleet running with traffic, to open its pages; FLEET_ARGS="--seconds 600"
	@$(BIN)/python -m examples.fleet $(FLEET_ARGS)

screenshot: .venv/.installed ## Make docs/admin.png from the demo fleet; needs Chromium
	$(BIN)/python -m examples.fleet.screenshot

test: setup ## Run the tests; PYTEST_ARGS passes arguments to pytest
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder --ignore $(CLUSTER_TESTS) -m "not browser" $(PYTEST_ARGS)

test-browser: setup ## Run the tests of sign-in and the pages in a browser; needs Chromium and make npm-servers
	$(BIN)/python -m pytest -n 2 --dist loadfile -m browser $(PYTEST_ARGS)

test-cluster: .venv/.installed ## Install and upgrade the chart on a Kubernetes API server; needs it, etcd and Helm
	$(BIN)/python -m pytest $(CLUSTER_TESTS) $(PYTEST_ARGS)

test-tls: $(IMAGE_ENV)/.installed ## Run the tests of TLS and socket writes on the image's Python; needs micromamba
	$(IMAGE_ENV)/bin/python -m pytest tests/network/test_tls_*.py tests/e2e/test_tls_targets.py \
		tests/pipeline/test_write_batches.py $(PYTEST_ARGS)

conformance: .tools/conformance/.installed .tools/everything-server/.installed ## Run the official MCP suite with and without the gateway
	PATH="$(PATH_WITH_NODE)" $(BIN)/python -m tests.conformance

lint: .venv/.installed ## Check style, types and import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed ## Format the code and apply safe fixes
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

dashboards: .venv/.installed ## Build the Grafana dashboards from grafana/source
	$(BIN)/python -m grafana.build

values-schema: .venv/.installed ## Build the Helm chart's values.schema.json
	$(BIN)/python -m deploy.values_schema

bench: .venv/.installed released npm-servers .tools/traefik .tools/fastmcp/.installed ## Compare a call's cost with other proxies and between features; needs Node
	$(BIN)/python -m benchmarks.cost $(BENCH_ARGS)

benchmark-memory: .venv/.installed ## Measure the gateway's growth while it relays 1 GB to a slow client
	$(BIN)/python -m benchmarks.relay_memory

benchmark-pages: .venv/.installed ## Time the admin pages with 1,000 targets and 10,000 users
	$(BIN)/python -m benchmarks.admin_pages

benchmark-parsers: .venv/.installed ## Show that the parsers' cost is linear from 3 MB to 30 MB
	MALLOC_MMAP_THRESHOLD_=131072 $(BIN)/python -m benchmarks.parser_scaling

benchmark-profile: .venv/.installed npm-servers ## Show where a call's CPU time goes; needs Node
	$(BIN)/python -m benchmarks.cost.profile

overload: .venv/.installed ## Run the overload cases beside a bystander
	$(BIN)/python -m benchmarks.overload $(OVERLOAD_ARGS)

soak: .venv/.installed ## Load three replicas for ten minutes of kills and freezes; SOAK_ARGS="--seconds 60 --seed 2"
	$(BIN)/python -m benchmarks.soak $(SOAK_ARGS)

fuzz: .venv/.installed npm-servers .tools/atheris ## Fuzz the parsers, each for FUZZ_SECONDS (60); needs Node
	PYTHONPATH=.tools/atheris $(BIN)/python -m tests.fuzz

.tools/traefik:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge traefik=3.7.1

.tools/fastmcp/.installed:
	$(call install,.tools/fastmcp,fastmcp==4.2.10 uvloop httptools)

.tools/atheris: | .venv/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --target $@ atheris==3.0.0

benchmark-list: .venv/.installed ## Time the list at /mcp over fifty servers of a hundred tools
	$(BIN)/python -m benchmarks.federated_list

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

$(IMAGE_ENV)/.installed: pyproject.toml constraints.txt
	test -x $(@D)/bin/pip || micromamba create --yes --quiet --prefix $(@D) --channel conda-forge python=$(IMAGE_PYTHON) pip
	$(call install,$(@D),--constraint constraints.txt --editable . h11 hypothesis pytest pytest-aiohttp pytest-timeout)

# The older SDKs, which cannot be installed beside the current ones.
.venv-legacy/.installed: tests/legacy-sdks/requirements.txt tests/legacy-sdks/constraints.txt
	$(call install,.venv-legacy,--constraint tests/legacy-sdks/constraints.txt --requirement $<)

$(RELEASE_STAMP):
	@rm -rf $(@D) && mkdir -p $(@D)/source
	@git archive --output $(@D)/source.tar $(RELEASE)
	@tar -xf $(@D)/source.tar -C $(@D)/source && rm $(@D)/source.tar
	$(call install,$(@D)/venv,--constraint $(@D)/source/constraints.txt './$(@D)/source[check]')

.tools/npm-servers/.installed: tests/npm-servers/package.json tests/npm-servers/package-lock.json
	@mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund
	@touch $@

.tools/uv/bin/uv:
	$(call install,.tools/uv,uv)

# The suite needs Node 22. Where the machine's is older or missing, it comes from conda-forge.
.tools/conformance/.installed: tests/conformance/package.json tests/conformance/package-lock.json
	@PATH="$(PATH_WITH_NODE)" node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null \
		|| micromamba create --yes --quiet --prefix .tools/node --channel conda-forge nodejs=22 \
		|| { echo "Install Node 22 or later, or micromamba"; exit 1; }
	@mkdir -p $(@D) && cp $^ $(@D)
	PATH="$(PATH_WITH_NODE)" npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund
	@touch $@

# The server that the suite is written for comes only in the SDK's source distribution.
.tools/everything-server/.installed: .venv/.installed
	@rm -rf $(@D)
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --constraint constraints.txt \
		--no-deps --no-binary mcp --dest $(@D) mcp
	@tar -xzf $(@D)/mcp-*.tar.gz -C $(@D) --strip-components 1
	@touch $@
