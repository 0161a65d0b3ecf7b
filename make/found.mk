.PHONY: found

# The other cases need their packages installed in .venv.
FOUND ?= $(shell grep -l '^NEEDS = \[\]' examples/found/cases/*.py)

found: $(INSTALLED) ## Run faults in published packages, plainly and under tensorsan
	@set -e; for case in $(FOUND); do \
		echo "== $$case"; \
		$(PYTHON) $$case || true; \
		$(PYTHON) -m tensorsan run $$case || [ $$? = 66 ]; \
	done
