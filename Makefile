# Rarefed runs on later Pythons too, but some of the tests' references have no build for them yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV := .venv
BIN := $(VENV)/bin
PLAIN := $(VENV)/.plain
READY := $(VENV)/.installed
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
PROTO_OUT ?= proto

.PHONY: help install demo test test-system test-deploy test-windows lint proto paper bench
.DEFAULT_GOAL := help

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

install: $(READY) ## Make .venv with the pinned dependencies, and all that the tests need

$(PLAIN): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(READY): $(PLAIN)
	$(INSTALL) '.[dev,paper,torch]'
	touch $@

demo: $(PLAIN) ## Federate the four UCI heart-disease hospitals
	$(BIN)/python deploy/demo/fetch_table.py out/heart.csv
	$(BIN)/rarefed simulate deploy/examples/heart-disease.yaml \
		--table out/heart.csv --site-column dataset --out out/demo

test: $(READY) ## Run the unit and service tests
	$(BIN)/pytest -n 3 --dist worksteal --ignore tests/system --ignore tests/deploy --ignore tests/windows -m "not slow"

test-system: $(READY) ## Run the slow tests: real processes, faults, a browser and real data
	$(BIN)/pytest -n 3 --dist worksteal --ignore tests/deploy --ignore tests/windows -m slow

test-deploy: $(READY) ## Build the images; run compose and the charts in containers
	$(BIN)/pytest tests/deploy

test-windows: $(READY) ## Run a node, the client and a simulation under Wine
	$(BIN)/pytest tests/windows

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

proto: $(READY) ## Regenerate the code for the .proto files
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		--python_out=$(PROTO_OUT) --mypy_out=quiet:$(PROTO_OUT) proto/rarefed_proto/v1/*.proto
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		--grpc_python_out=$(PROTO_OUT) --mypy_grpc_out=quiet:$(PROTO_OUT) \
		proto/rarefed_proto/v1/federation.proto

paper: $(PLAIN) ## Run the paper's experiments (DATA=folder of its raw files)
	$(INSTALL) '.[paper]'
	$(BIN)/rarefed paper $(if $(DATA),--data $(DATA)) --out out/paper

bench: $(READY) ## Time Rarefed against its references (ARGS="--help" lists the benchmarks)
	$(BIN)/python -m tests.benchmarks $(ARGS)
