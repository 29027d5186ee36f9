PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test gpu lint installs clean

# The command compiles the kernels on every core, and says so. The script then sums up the same search.
example: .venv/installed
	$(BIN)/biolanes hmmsearch --cut_ga -o /dev/null examples/models.hmm examples/proteins.fa
	$(BIN)/python examples/search.py

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile

# On a machine with an NVIDIA GPU. It installs nothing, so PYTHON needs CuPy and pytest: see docs/gpu.md.
gpu:
	$(PYTHON) .ci/gpu $(OPTIONS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every way to install, in new environments: make installs PYTHONS="python3.11 python3.15"
installs:
	$(PYTHON) .ci/installs $(PYTHONS)

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

# An editable install has no bytecode, and compiling it at every start would double the time of a short search.
.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
