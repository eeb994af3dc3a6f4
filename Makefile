PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

# Tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kernels test test-system test-image check bench openapi constraints

demo: $(VENV)/.demo
	$(BIN)/shardfit demo

# Tests compile the kernels that they lack, but several processes then compile the same ones at once.
kernels: $(VENV)/.dev
	$(BIN)/shardfit compile

# Three processes on two cores, since tests of services spend a fifth of their time waiting.
test: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not system"

# The longer tests. They need PyPI and npm, Docker Compose, kubectl, Chromium, iproute2 and Linux's namespaces.
test-system: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m system

# Needs root, buildah and debootstrap.
test-image:
	scripts/check_image.sh

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

openapi: $(VENV)/.dev
	$(BIN)/python -m scripts.write_openapi

constraints: $(VENV)/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
