# Each target makes the virtual environment that it needs.
PYTHON ?= python3
# On a Jetson, TensorRT, OpenCV and GStreamer's bindings are the system's.
VENV_OPTIONS := $(if $(findstring tegra,$(shell uname -r)),--system-site-packages)
# JetPack 6's pip lets the system's old `packaging` into the build, which then fails.
PIP_INSTALL := .venv/bin/pip install --quiet --upgrade pip && .venv/bin/pip install --quiet

.PHONY: demo test lint benchmark reference docs pictures native

demo: .venv/.runtime
	.venv/bin/underglass demo

test: .venv/.dev
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

reference: .venv/.dev
	.venv/bin/python docs/reference.py

docs: .venv/.dev
	.venv/bin/mkdocs build --strict

pictures: .venv/.runtime
	.venv/bin/python docs/moving_picture.py

benchmark: .venv/.dev
	.venv/bin/python -m benchmarks.compare

# The C library and the GStreamer element. ONNXRUNTIME_ROOT names an ONNX Runtime, in place of a download.
PREFIX ?= build/install
native:
	cmake -S sdk/native -B build/native -DCMAKE_BUILD_TYPE=Release -DONNXRUNTIME_ROOT="$(ONNXRUNTIME_ROOT)"
	cmake --build build/native --parallel
	cmake --install build/native --prefix "$(PREFIX:~/%=$(HOME)/%)"

.venv/bin/python:
	$(PYTHON) -m venv $(VENV_OPTIONS) .venv

.venv/.runtime: pyproject.toml | .venv/bin/python
	$(PIP_INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml | .venv/bin/python
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@
