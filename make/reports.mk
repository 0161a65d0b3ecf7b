.PHONY: bench-merge

bench-merge: $(READY)
	$(PYTHON) benchmarks/merge.py
