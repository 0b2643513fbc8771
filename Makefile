# Each target makes its own virtual environment under .venvs. Most install the built wheel into it.
PYTHON ?= python3
# Folders are listed too, so that deleting a file outdates the wheel.
SOURCES := pyproject.toml meson.build meson.options tools/backend.py \
	$(shell find src structsparse_ext -name __pycache__ -prune -o -print)
JOBS ?= 2
ASAN = $(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so)
WHEEL = $$(ls build/wheel/*.whl)

# The tests' matrices are small, and BLAS threads only slow them down.
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo docs dev lint test test-arm test-windows test-free-threaded test-sanitize test-wheel wheel
.PHONY: bench bench-solvers bench-losses bench-certificates bench-packages bench-all clean

.NOTPARALLEL:

# $(call requirements,name,list) installs a list of pyproject.toml without building the package.
define requirements
	$(PYTHON) -m venv .venvs/$(1)
	$(PYTHON) tools/requirements.py $(2) > .venvs/$(1)/requirements.txt
	.venvs/$(1)/bin/pip install --quiet --no-compile --requirement .venvs/$(1)/requirements.txt
endef

# The wheel and the editable install share their tools and their build folder, so each source is compiled once.
# Cython is named by its full path, because an import rebuilds even when the environment is not activated.
BUILD_PIP = PATH="$(CURDIR)/.venvs/dev/bin:$$PATH" CYTHON="$(CURDIR)/.venvs/dev/bin/cython" .venvs/dev/bin/pip
BUILD_OPTIONS := --quiet --no-build-isolation -Cbuild-dir=build/core

.venvs/dev/.tools: pyproject.toml
	$(call requirements,dev,build)
	touch $@

build/wheel/.built: $(SOURCES) .venvs/dev/.tools
	rm -rf build/wheel
	$(BUILD_PIP) wheel $(BUILD_OPTIONS) --no-deps --wheel-dir build/wheel .
	touch $@

# This lies in the build folder, because the editable install cannot be imported without that.
build/core/.editable: meson.build .venvs/dev/.tools
	$(BUILD_PIP) install $(BUILD_OPTIONS) --no-compile -Ceditable-verbose=true --editable ".[test]"
	touch $@

# Then run, for example, .venvs/dev/bin/pytest tests/losses. Each import first recompiles what has changed.
dev: build/core/.editable
	.venvs/dev/bin/python -c 'import structsparse; structsparse.show_config()'

.venvs/lint/.tools: pyproject.toml
	$(call requirements,lint,lint)
	touch $@

lint: .venvs/lint/.tools
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	PATH="$(CURDIR)/.venvs/lint/bin:$$PATH" cython-lint structsparse_ext examples
	.venvs/lint/bin/mypy

# $(call environment,name,extras,other packages)
define environment
	$(PYTHON) -m venv .venvs/$(1)
	.venvs/$(1)/bin/pip install --quiet --no-compile --force-reinstall --no-deps $(WHEEL)
	.venvs/$(1)/bin/pip install --quiet --no-compile "$(WHEEL)[$(2)]" $(3)
endef

demo: build/wheel/.built
	$(call environment,demo,sklearn)
	.venvs/demo/bin/python examples/demo.py

# Any warning fails it. Open build/docs/index.html.
docs: build/wheel/.built
	$(call environment,docs,docs)
	.venvs/docs/bin/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# The whole suite runs on the best kernels for this processor, and the kernels' tests on all the others that it can run.
test: lint build/wheel/.built
	$(call environment,test,test)
	best=$$(.venvs/test/bin/python -I -c 'import structsparse_ext as ext; print(ext.INSTRUCTION_SET)') && \
	case $$best in avx512) others='portable avx2';; portable) others=;; *) others=portable;; esac && \
	for build in $$others; do STRUCTSPARSE_SIMD=$$build .venvs/test/bin/pytest -q -n $(JOBS) -m kernels || exit 1; done
	.venvs/test/bin/pytest -q -n $(JOBS) $(PYTEST_ARGS)

# docs/appendix/platforms.md lists what these three need. A second run compiles only what changed.
FEWER_TESTS := --skip-missing --few-cases
KERNEL_TESTS = $(shell grep -l mark.kernels tests/*/test_*.py)
# Emulated vector arithmetic is about a hundred times slower, and each of these would take minutes.
SLOW_ON_ARM := span_tasks or coverage or dual_norms_of_signed_sums or every_structure_and_layout or million_rows \
	or matrix_case or laws or too_wide or identical_bits or wide_sparse_path
# Threads, files, old pickles and calls from C also depend on the system.
SYSTEM_TESTS := $(wildcard $(addprefix tests/*/test_,threads.py gmt.py released.py solver_handles.py))

test-arm:
	PYTHON=$(PYTHON) JOBS=$(JOBS) sh tools/emulate.sh arm build/arm $(FEWER_TESTS) \
		$(KERNEL_TESTS) -m kernels -k "not ($(SLOW_ON_ARM))" $(PYTEST_ARGS)

test-windows:
	PYTHON=$(PYTHON) JOBS=$(JOBS) sh tools/emulate.sh windows build/windows $(FEWER_TESTS) \
		$(sort $(KERNEL_TESTS) $(SYSTEM_TESTS)) -m "not plain_build" $(PYTEST_ARGS)

FREE_THREADED ?= python3.14t
test-free-threaded:
	$(FREE_THREADED) -m venv .venvs/free-threaded
	.venvs/free-threaded/bin/pip install --quiet --no-compile . \
		-Cbuild-dir=build/free-threaded -Ccompile-args=-j$(JOBS) -Csetup-args=-Doptimization=1
	.venvs/free-threaded/bin/python tools/install_test_extras.py
	.venvs/free-threaded/bin/pytest -q $(FEWER_TESTS) \
		$(sort $(KERNEL_TESTS) $(SYSTEM_TESTS)) -m "not plain_build" $(PYTEST_ARGS)

# Needs gcc, and about 20 minutes on two cores. Python itself leaks by design, so leaks have a test of their own.
test-sanitize:
	$(PYTHON) -m venv .venvs/sanitize
	.venvs/sanitize/bin/pip install --quiet --no-compile ".[test]" -Csetup-args=-Dboundscheck=true \
		-Csetup-args=-Dbuildtype=debug -Csetup-args=-Doptimization=1 -Csetup-args=-Dc_args="-g1 -fno-sanitize-address-use-after-scope" \
		-Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Db_lundef=false
	LD_PRELOAD="$(ASAN)" ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 \
		UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
		.venvs/sanitize/bin/pytest -q -n $(JOBS) --capture=sys -m "not plain_build" $(PYTEST_ARGS)

# The sdist holds what is committed, and the wheel is built from the sdist.
# auditwheel refuses a symbol that is newer than this tag; structsparse_ext/old_glibc.h is where to add it.
MANYLINUX = manylinux_2_17_$(shell uname -m)
wheel:
	rm -rf dist build/dist
	$(PYTHON) -m venv .venvs/wheel
	.venvs/wheel/bin/pip install --quiet --no-compile build auditwheel abi3audit patchelf twine
	.venvs/wheel/bin/python -m build --outdir build/dist -Csetup-args=-Dold_glibc=true -Ccompile-args=-j$(JOBS)
	PATH="$(CURDIR)/.venvs/wheel/bin:$$PATH" auditwheel repair --plat $(MANYLINUX) --wheel-dir dist build/dist/*.whl
	.venvs/wheel/bin/abi3audit --strict dist/*.whl
	cp build/dist/*.tar.gz dist
	.venvs/wheel/bin/twine check --strict dist/*

# After `make wheel`, for example: make test-wheel PYTHON=python3.12 NUMPY='numpy==1.26.*'
NUMPY ?= numpy
test-wheel:
	$(PYTHON) -m venv --clear .venvs/matrix
	.venvs/matrix/bin/pip install --quiet --no-compile --only-binary numpy,scipy "$$(ls dist/*.whl)[test]" '$(NUMPY)'
	.venvs/matrix/bin/pytest -q $(PYTEST_ARGS)

# DATA is an optional folder of real data sets; see docs/appendix/benchmarks.md.
WITH_DATA = $(if $(DATA),--data $(DATA))

# For example ARGS=--quick, or ARGS='--against FOLDER' to time another installed build too.
bench: build/wheel/.built
	$(call environment,bench,sklearn)
	.venvs/bench/bin/python benchmarks/kernels.py $(WITH_DATA) $(ARGS)

# For example ARGS=--quick, or ARGS='--section hard adult_lasso'. R's packages take part if Rscript, or RSCRIPT, has them.
bench-solvers: build/wheel/.built
	$(call environment,peers,bench)
	.venvs/peers/bin/python benchmarks/solvers.py $(WITH_DATA) $(ARGS)

# One section of those. For example ARGS='cox_wide_lasso poisson_tall_groups'.
bench-losses:
	$(MAKE) bench-solvers ARGS="--section losses $(ARGS)"

# For example ARGS=--quick, or ARGS='--section split credit'.
bench-certificates: build/wheel/.built
	$(call environment,certificates,sklearn,pandas optbinning)
	.venvs/certificates/bin/python benchmarks/certificates.py $(WITH_DATA) $(ARGS)

# For example ARGS='adelie glmnet'. R's packages take part if Rscript, or RSCRIPT, has them.
bench-packages: build/wheel/.built
	$(call environment,packages,sklearn,adelie celer skglm scikit-survival)
	.venvs/packages/bin/python benchmarks/other_packages.py $(ARGS)

bench-all: bench bench-solvers bench-certificates bench-packages
	$(call environment,bench,formula$(COMMA)dask)
	for name in tightness scaling accelerations noise pvalues r_fits formulas intervals; do \
		.venvs/bench/bin/python benchmarks/$$name.py $(WITH_DATA) || exit 1; done
	for name in freedom late_entry genotypes plain_routines structure_handles cluster large_indices; do \
		.venvs/bench/bin/python benchmarks/$$name.py || exit 1; done
	for name in proximal batches; do .venvs/peers/bin/python benchmarks/$$name.py || exit 1; done
COMMA := ,

clean:
	rm -rf .venvs build dist docs/api
