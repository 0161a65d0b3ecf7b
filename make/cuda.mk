# The CUDA tests and benchmark need torch's CUDA build, so they have an environment of their own.
CUDA_PYTHON := .venv-cuda/bin/python
CUDA_READY := .venv-cuda/ready

$(CUDA_READY): pyproject.toml $(wildcard src/tensorsan/native/*.[ch] src/tensorsan/native/cuda/*)
	test -x $(CUDA_PYTHON) || python3 -m venv .venv-cuda
	$(CUDA_PYTHON) -m pip install --quiet --no-compile torch==2.14.1 numpy pytest pytest-xdist --editable .
	touch $@

.PHONY: test-cuda
test-cuda: $(CUDA_READY) ## Run the CUDA tests on a GPU, or on the simulator if there is none
	$(CUDA_PYTHON) -m pytest -n 2 tests/cuda
