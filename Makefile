PYTHON ?= python3
BIN := .venv/bin
# `make versions` adds "oldest" and "newest" to this, for the paths of its two environments.
VENV_PREFIX ?= .venv/torch-

.PHONY: run test quick compile versions lint reference sanitize
.PRECIOUS: .venv/installed-%

run: .venv/installed
	@$(BIN)/python scripts/profile.py $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest -n auto -m 'not compiles' $(ARGS)

quick: .venv/installed-test
	$(BIN)/python -m pytest -n auto -m 'sanitize and not compiles' $(ARGS)

compile: .venv/installed-test
	$(BIN)/python -m pytest -n auto -m compiles $(ARGS)

versions: quick-oldest quick-newest

# The tests that tell one torch or Triton from another, as parts of the names of markers, files and tests.
TELLING := sanitize or main_job or test_plans or test_interface or test_model.py or test_layer.py or opcheck \
	or compiles_as or test_checkpoint.py or test_checkpoint_distributed \
	or (each_architecture and 90) or on_the_quick_path
quick-oldest: ALSO := $() or test_weight.py or test_parameter.py or test_saving.py or test_libraries.py \
	or test_transformers.py
quick-%: install-%
	$(VENV_PREFIX)$*/bin/python -m pytest -n auto -k '$(TELLING)$(ALSO)' $(ARGS)

compile-%: install-%
	$(VENV_PREFIX)$*/bin/python -m pytest -n auto -m compiles $(ARGS)

# Each end of the supported range is a dependency group, and its torch brings its own Triton. This runs every
# time, so as to find a new release.
install-%:
	test -x $(VENV_PREFIX)$*/bin/pip || $(PYTHON) -m venv $(VENV_PREFIX)$*
	$(VENV_PREFIX)$*/bin/pip install 'pip>=25.1'
	$(VENV_PREFIX)$*/bin/pip install --upgrade --group $* -e '.[test]'

sanitize: sanitize-memcheck sanitize-racecheck

# Our kernels are those whose names aren't mangled C++. The tests run in one process, as pytest's workers
# can hang while they start under the sanitizer. Importing torch can outlast its default wait of 10 s.
sanitize-racecheck: LEFT_OUT := $() and not racy
sanitize-%: .venv/installed-test
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $* --error-exitcode 1 --report-api-errors no \
		--target-processes application-only --launch-timeout 300 --destroy-on-device-error kernel \
		--kernel-name-exclude kns=_Z $(BIN)/python -m pytest -m 'sanitize$(LEFT_OUT)' $(ARGS)

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bitwarp
	$(BIN)/mypy scripts examples

reference: .venv/installed-lint
	$(BIN)/python scripts/write_reference.py

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e . >&2
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -e '.[$*]'
	touch $@
