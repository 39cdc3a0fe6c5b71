PYTHON ?= python3
BIN := .venv/bin
INSTALL_LOG := .venv/install.log
# Installs the checkout with these extras. Pip's output is shown only if it fails.
install_extras = echo "Installing into .venv; pip's output is in $(INSTALL_LOG)"; \
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[$(1)]' \
	>$(INSTALL_LOG) 2>&1 || { cat $(INSTALL_LOG) >&2; exit 1; }

export DO_NOT_TRACK := 1
export DVC_NO_ANALYTICS := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false

.PHONY: run install test test-slow test-ipu lint bench docs constraints

run: install  ## Run the DAG as a Prefect flow, on an embedded server
	@PREFECT_HOME="$${PREFECT_HOME:-$$PWD/outputs/prefect}" $(BIN)/python flows/reproduce.py $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; name one with PYTHON=...")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(call install_extras,dev)
	@git rev-parse --git-dir >/dev/null 2>&1 || $(BIN)/dvc config --local core.no_scm true
	@touch $@

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile --durations 10

test-slow: install
	@$(call install_extras,reference)
	$(BIN)/pytest -m slow

test-ipu: install  ## On real IPUs, with the SDK's Python in REPROTRAIN_IPU_PYTHON
	@test -n "$$REPROTRAIN_IPU_PYTHON" || { echo "Set REPROTRAIN_IPU_PYTHON; see docs/ipu.md"; exit 2; }
	$(BIN)/pytest tests/ipu/test_training.py --real-ipus

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install  ## Compare with Keras and PyTorch; needs an otherwise idle machine
	@$(call install_extras,bench)
	$(BIN)/python -m bench $(ARGS)

docs: install
	$(BIN)/python -m reprotrain.recipes.reference > docs/options.md

constraints:  ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m pip list --format freeze --exclude reprotrain --exclude pip > constraints.txt
