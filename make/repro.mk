.PHONY: bench-repro

CORPUS ?= tests/corpus

bench-repro: $(READY) ## Count the corpus's bugs that repro turns into a verified script
	$(PYTHON) benchmarks/repro.py $(CORPUS)
