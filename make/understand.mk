.PHONY: bench-lint bench-overlap

bench-lint: $(READY) ## Time lint on the Python of torch and transformers
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target build/lint-corpus transformers
	PYTHONPATH=build/lint-corpus $(PYTHON) benchmarks/lint.py

bench-overlap: $(READY) ## Time overlap on views of a large tensor
	$(PYTHON) benchmarks/overlap.py
