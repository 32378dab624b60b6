PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/installed
	@$(BIN)/python scripts/profile.py $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bitwarp
	$(BIN)/mypy scripts examples

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e . >&2
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -e '.[$*]'
	touch $@
