PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test compile tritons lint sanitize
.PRECIOUS: .venv/installed-%

run: .venv/installed
	@$(BIN)/python scripts/profile.py $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest -m 'not compiles' $(ARGS)

compile: .venv/installed-test
	$(BIN)/python -m pytest -m compiles $(ARGS)

tritons: triton-oldest triton-newest

# What tells one Triton from another, under each end of the supported range. torch pins its own Triton, so
# these go in folders that come before it.
triton-oldest: TRITON := triton==3.6.*
triton-newest: TRITON := triton
triton-%: .venv/installed-test
	rm -rf .venv/$@
	$(BIN)/pip install --no-deps --target .venv/$@ '$(TRITON)'
	PYTHONPATH=$(CURDIR)/.venv/$@ $(BIN)/python -m pytest -m 'compiles or main_job or sanitize' $(ARGS)

sanitize: sanitize-memcheck sanitize-racecheck

# Our kernels are those whose names aren't mangled C++. The tests run in one process, as pytest's workers
# can hang while they start under the sanitizer. Importing torch can outlast its default wait of 10 s.
sanitize-racecheck: LEFT_OUT := $() and not racy
sanitize-%: .venv/installed-test
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $* --error-exitcode 1 --report-api-errors no \
		--target-processes application-only --launch-timeout 300 --destroy-on-device-error kernel \
		--kernel-name-exclude kns=_Z $(BIN)/python -m pytest -m 'sanitize$(LEFT_OUT)' -n0 $(ARGS)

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
