# An environment with every package that the faults in published software need. x86-64 only; about 8 GB.
.PHONY: field-env

field-env: ## Set up .venv-field
	test -x .venv-field/bin/python || python3 -m venv .venv-field
	.venv-field/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 numba onnx onnxruntime \
		monotonic-align tensorflow-cpu==2.21.0 setuptools wheel .
	FORCE_ONLY_CPU=1 .venv-field/bin/python -m pip install --quiet --no-build-isolation torch-scatter
