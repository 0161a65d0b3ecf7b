.PHONY: dist matrix bench-merge

dist: $(READY) ## Build the sdist, and from it a manylinux wheel for this Python, in dist/
	rm -rf dist
	$(PYTHON) -m build
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

matrix: ## Run selftest and the quick tests on other versions; MATRIX="3.12:2.8.0 ..." chooses them
	python3 scripts/matrix.py $(MATRIX)

bench-merge: $(READY) ## Time the merging of 1,000 reports
	$(PYTHON) benchmarks/merge.py
