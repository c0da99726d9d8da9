PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
PARALLEL := -n 2 --dist loadfile

.PHONY: demo test test-fast test-faults lint hooks lock system-packages

demo: .venv/installed
	$(BIN)/monitor demo

# The test targets pass ARGS to pytest. pyproject.toml describes the markers.
test: .venv/installed-dev system-packages
	$(PYTEST) $(PARALLEL) $(ARGS)

test-fast: .venv/installed-dev
	$(PYTEST) $(PARALLEL) -m "not (postgres or mariadb or browser or broker or slow or soak)" $(ARGS)

test-faults: .venv/installed-dev system-packages
	$(PYTEST) tests/fault_injection -m soak $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: .venv/installed-dev
	$(BIN)/pre-commit install

# Pins the latest versions that pyproject.toml allows. Run it on Linux, as CI and Docker use the result.
lock:
	$(PYTHON) scripts/write_constraints.py

# TORCH, if set, has pip's arguments for another build of torch, as in TORCH="torch --index-url URL".
.venv/installed: pyproject.toml constraints.txt
	@echo "[1/3] Creating .venv"
	@$(PYTHON) -m venv .venv
	@echo "[2/3] Selecting the build of torch"
	@$(if $(TORCH),$(INSTALL) --no-deps $(TORCH),scripts/install_torch.sh $(BIN)/pip)
	@echo "[3/3] Installing Plant Monitor and its dependencies. The first time, this takes a few minutes."
	@$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --quiet --editable ".[dev]"
	touch $@

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
MISSING_PACKAGES := $(if $(shell command -v chromium),,chromium) \
	$(if $(shell command -v mariadbd)$(wildcard /usr/sbin/mariadbd),,mariadb-server-core mariadb-client-core) \
	$(if $(shell command -v pgbouncer)$(wildcard /usr/sbin/pgbouncer),,pgbouncer) \
	$(if $(shell command -v mosquitto)$(wildcard /usr/sbin/mosquitto),,mosquitto) \
	$(if $(shell command -v pg_ctl)$(wildcard /usr/lib/postgresql/*/bin/pg_ctl),,postgresql)

system-packages:
ifneq ($(strip $(MISSING_PACKAGES)),)
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(MISSING_PACKAGES)
endif
