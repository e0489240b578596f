# Each target sets up .venv by itself, and needs only Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo quick test gpu lint pins

demo: .venv/demo.installed
	$(BIN)/ensprompt compare demo --model huggingface:HuggingFaceTB/SmolLM2-135M-Instruct

# Offline and with empty caches, so that an unmarked download fails on every machine.
quick: .venv/dev.installed
	empty=$$(mktemp -d) && trap 'rm -rf "$$empty"' EXIT && \
	HF_HUB_OFFLINE=1 HF_HUB_CACHE="$$empty" PIP_NO_INDEX=1 ENSPROMPT_CACHE="$$empty" \
	$(PYTEST) -m "not (download or published or slow)"

test: .venv/dev.installed
	$(PYTEST)

# Without a GPU it runs, tiny, on the CPU. To keep the figures: make gpu ARGS="--json FILE"
gpu: .venv/dev.installed
	$(BIN)/python benchmarks/gpu.py $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# After upgrading packages in .venv, record their versions.
pins:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip \
		| sed -E 's/\+.*//; /^(uv=|.._core_|..-core-)/d' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[local,eval,embedding]"
	touch $@

.venv/dev.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@ .venv/demo.installed
