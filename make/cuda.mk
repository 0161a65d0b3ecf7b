# The CUDA tests and benchmark need torch's CUDA build, so they have an environment of their own.
CUDA_PYTHON := .venv-cuda/bin/python
CUDA_READY := .venv-cuda/ready

$(CUDA_READY): make/cuda.mk pyproject.toml setup.py $(wildcard src/tensorsan/native/*.[ch] src/tensorsan/native/cuda/*)
	test -x $(CUDA_PYTHON) || python3 -m venv .venv-cuda
	$(CUDA_PYTHON) -m pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 numpy cffi pytest pytest-xdist --editable .
	@touch $@

.PHONY: test-cuda bench-cuda check-cuda-wheels cuda-ptx
test-cuda: $(CUDA_READY) ## Run the CUDA tests on a GPU, or on the simulator if there is none
	$(CUDA_PYTHON) -m pytest -n 2 --dist loadfile tests/cuda

bench-cuda: $(CUDA_READY) ## Measure the cost on a GPU, or count the extra work on the simulator
	$(CUDA_PYTHON) benchmarks/cuda_overhead.py

check-cuda-wheels: ## Look for the allocator's names in each supported torch; downloads several GB
	python3 scripts/wheels.py

cuda-ptx: ## Compile tensorsan's own kernels again, after a change to kernels.h
	python3 scripts/ptx.py > src/tensorsan/watch/cuda/kernels.ptx
