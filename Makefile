# Each target sets up what it needs in .venv. TORCH chooses the version there.
TORCH ?= torch==2.13.0
PYTHON := .venv/bin/python
PIP := $(PYTHON) -m pip install --quiet
INSTALLED := .venv/installed
READY := .venv/ready
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/tensorsan/native/*.[ch] src/tensorsan/native/*/*)

.PHONY: demo test transparency lint bench clean

demo: $(INSTALLED) ## Run three faulty programs, plainly and under tensorsan
	@$(PYTHON) examples/demo/run.py

test: $(READY) ## Run the tests that need no CUDA
	$(PYTHON) -m pytest -n 2 --ignore tests/cuda

transparency: $(READY) ## Compare all of torch's operator samples, and more models, with plain torch
	TRANSPARENCY_SHARE=1 $(PYTHON) -m pytest -n 2 tests/transparency

lint: $(READY) ## Check style and types
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

bench: $(READY) ## Measure time and peak memory against plain torch
	$(PYTHON) benchmarks/overhead.py
	$(PYTHON) benchmarks/memory.py
	if command -v valgrind >/dev/null; then $(PYTHON) benchmarks/overhead.py tiny_mlp --with valgrind --no-start-up; fi

clean:
	rm -rf .venv* build src/*.egg-info src/tensorsan/watch/*.so

$(PYTHON):
	python3 -m venv .venv

$(INSTALLED): $(BUILD_INPUTS) | $(PYTHON)
	$(PIP) '$(TORCH)' numpy --editable .
	@touch $@

$(READY): $(BUILD_INPUTS) | $(PYTHON)
	$(PIP) '$(TORCH)' --editable '.[dev]'
	$(PYTHON) -m compileall -q src
	@touch $(INSTALLED) $@

include $(wildcard make/*.mk)
