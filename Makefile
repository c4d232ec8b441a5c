PYTHON ?= python3
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
LAB_PYTHON_TESTS := $(foreach name,reading server session truth undo,tests/lab/test_$(name).py)
# Chromium needs the cores to itself.
BROWSER_TESTS := $(filter-out $(LAB_PYTHON_TESTS),$(wildcard tests/lab/test_*.py))
BROWSER_TESTS += tests/report/test_pages.py
# Without a GPU, its kernels are tested in Triton's interpreter. Triton is built for Linux only.
GPU_EXTRA := $(if $(filter Linux,$(shell uname)),.venv/gpu)

.PHONY: demo install-dev test lint docs notebooks check-reading bench bench-gpu

demo: .venv/core
	mkdir -p out
	$(BIN)/glassnet train examples/data/penguins.csv --target species --out out/penguins.glassnet
	$(BIN)/glassnet predict out/penguins.glassnet examples/data/penguins.csv --out out/predictions.csv
	head -n 4 out/predictions.csv
	@echo "Now open the report in a browser: out/penguins.html"

install-dev: .venv/dev $(GPU_EXTRA)

# The files run in the order that tests/conftest.py gives them.
test: install-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		$(addprefix --ignore ,$(BROWSER_TESTS))
	$(BIN)/pytest $(BROWSER_TESTS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A warning, such as for a broken link, is an error.
docs: .venv/docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site \
		--doctree-dir build/docs/doctrees . build/docs/html
	@echo "Now open the manual in a browser: build/docs/html/index.html"

notebooks: .venv/dev
	$(BIN)/python docs/site/execute_notebooks.py examples/*.ipynb

# Too slow for CI.
check-reading: .venv/dev .venv/bench
	$(BIN)/python tests/io/fuzz_reading.py 300
	$(BIN)/python tests/io/sweep_rdatasets.py

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ONLY)

bench-gpu: .venv/bench .venv/gpu
	$(INSTALL) 'jax[cuda13]'
	$(BIN)/python -m benchmarks gpu

# Another Python version replaces the environment.
.venv/python-$(PYTHON_VERSION):
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/core: .venv/python-$(PYTHON_VERSION) pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/dev .venv/docs .venv/bench .venv/gpu: .venv/core
	$(INSTALL) --editable '.[$(@F)]'
	touch $@
