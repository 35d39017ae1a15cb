PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# The oldest and the newest that pyproject.toml allows.
TRITONS := 3.6.0 3.9.0

.PHONY: demo test test-compile lint

# The benchmark on a GPU. Without one, a check of small cases in Triton's interpreter.
demo: $(VENV)/requirements.installed
	$(BIN)/tritongemm bench $(ARGS)

# On the GPU if there is one, and in the interpreter if not.
test: $(VENV)/requirements-dev.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

# Compiles the kernels for real GPUs and inspects the code, then interprets a case of each regime. Needs no GPU.
test-compile: $(VENV)/requirements-dev.installed $(TRITONS:%=$(VENV)/triton-%)
	for version in $(TRITONS); do \
		export PYTHONPATH=$(abspath $(VENV))/triton-$$version; \
		TRITON_INTERPRET=0 $(BIN)/pytest --numprocesses auto --maxprocesses 4 tests/compile $(ARGS) || exit; \
		$(BIN)/pytest tests/benchmark/test_commands.py -k every_regime || exit; \
	done

lint: $(VENV)/requirements-dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: %.txt requirements.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --requirement $< --editable .
	touch $@

$(VENV)/triton-%: | $(BIN)/pip
	$(INSTALL) --no-deps --target $@ triton==$*
