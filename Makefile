# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.16.0

# pip compiles nothing here, so Python must keep its bytecode, or each process compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

bin := $(VENV)/bin
install := $(bin)/python -m pip install --quiet --no-compile --disable-pip-version-check
native = $(shell find $(1) -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
sources := pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*/build.cmake) cuda/build.cmake \
	$(call native,csrc cuda)

.PHONY: demo test lint benchmark-tools gensim zoo

demo: $(VENV)/built
	$(bin)/pyopinion demo

test: lint
	OMP_WAIT_POLICY=passive $(bin)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/built-for-tests
	$(bin)/ruff check
	$(bin)/ruff format --check
	$(bin)/mypy
	@$(bin)/clang-format --dry-run --Werror $(call native,csrc cuda tests)

# Without its dependencies, OpenVINO has no telemetry.
benchmark-tools: $(VENV)/built gensim
	$(install) --no-build-isolation --editable '.[benchmark]'
	$(install) --no-deps openvino

# Other people's packages get an environment of their own.
zoo:
	$(MAKE) VENV=.venv-zoo TORCH=torch==2.14.1 .venv-zoo/built
	.venv-zoo/bin/pip install --quiet --requirement benchmarks/zoo/requirements.txt
	.venv-zoo/bin/pip install --quiet --no-deps resemblyzer
	.venv-zoo/bin/python benchmarks/zoo/race.py

gensim: $(VENV)/has-gensim

# gensim 4.4.0 has no wheel past Python 3.13, and the C that it ships generated no longer compiles.
# So Cython makes that anew, less one module of edit distances whose source is not shipped.
$(VENV)/has-gensim: | $(VENV)/ready
	rm -rf build/gensim*
	$(bin)/python -m pip download --quiet --no-deps --no-binary gensim --dest build gensim==4.4.0
	tar -C build -xzf build/gensim-4.4.0.tar.gz
	cd build/gensim-4.4.0 && find gensim -name '*.c' -delete -o -name '*.cpp' -delete && \
		sed -i /fastss/d setup.py && sed -i /levenshtein/d gensim/similarities/__init__.py
	$(install) build/gensim-4.4.0/
	@touch $@

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(install) '$(TORCH)' 'setuptools>=70.1' pybind11 cmake ninja
	@touch $@

$(VENV)/built: $(VENV)/ready $(sources)
	@echo "Compiling the kernels, which takes a few minutes"
	$(install) --no-build-isolation --editable .
	@touch $@

# The tests read only CuTe's headers from nvidia-cutlass.
$(VENV)/built-for-tests: $(VENV)/ready $(sources)
	PYOPINION_WERROR=1 $(install) --no-build-isolation --editable '.[test]'
	$(install) --no-deps nvidia-cutlass
	@touch $@ $(VENV)/built
