.PHONY: fuzz-doctor check-doctor

FUZZ_SECONDS ?= 180

fuzz-doctor: $(READY)
	$(PYTHON) -m pip install --quiet atheris
	$(PYTHON) tests/doctor/fuzz.py -max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=1024

# Downloads 1.3 GB of published wheels.
check-doctor: $(READY)
	$(PYTHON) benchmarks/doctor.py wheels build/wheels
