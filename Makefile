PYTHON ?= python3
BIN := .venv/bin
# Our kernels are those whose names aren't mangled C++.
SANITIZER := PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
	--target-processes all --kernel-name-exclude kns=_Z

.PHONY: run test lint sanitize

run: .venv/installed
	@$(BIN)/python scripts/profile.py $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest $(ARGS)

sanitize: .venv/installed-test
	$(SANITIZER) --tool memcheck $(BIN)/python -m pytest -m sanitize $(ARGS)
	$(SANITIZER) --tool racecheck $(BIN)/python -m pytest -m sanitize $(ARGS)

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
