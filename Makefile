# The system's Python, because some tests run it as other users.
PYTHON ?= $(if $(wildcard /etc/debian_version),/usr/bin/python3,python3)
BIN := .venv/bin
FUZZ_SECONDS ?= 60

BASE_PACKAGES := gcc libc6-dev libbpf1 python3 python3-venv
DEMO_PACKAGES := $(BASE_PACKAGES) openmpi-bin libopenmpi-dev
TEST_PACKAGES := $(DEMO_PACKAGES) binutils clang dwz elfutils g++ gdb gfortran git lammps libc6-dbg \
	libopenblas0-pthread libpfm4 libstdc++6-12-dbg libtrilinos-kokkos-dev linux-perf lld llvm mold \
	musl-tools procps strace systemtap-sdt-dev util-linux \
	hpcc libhdf5-dev libmpich-dev libomp-dev mpich python3-mpi4py \
	cmake libclang-rt-dev python3-h5py python3-numpy valgrind xz-utils \
	chromium firefox-esr fonts-dejavu-core golang-go iproute2 otf2-tools slurm-client slurmctld slurmd \
	$(if $(shell command -v node),,nodejs)
KERNEL_PACKAGES := $(BASE_PACKAGES) busybox-static kmod python3-bpfcc qemu-system-x86
LINT_PACKAGES := $(BASE_PACKAGES) $(if $(shell command -v npx),,nodejs npm)
FUZZ_PACKAGES := $(BASE_PACKAGES) clang
BENCH_PACKAGES := $(TEST_PACKAGES) gromacs heaptrack uftrace

C_SOURCES := $(shell find tausample -name '*.[ch]' -o -name '*.map') \
	$(wildcard tausample/runtime/apis/*.txt) tausample/runtime/apis/__init__.py
# build_native.py writes this file last, so a build that has failed part way is done again.
NATIVE := tausample/bpf/kernel/syscall_names.txt

export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1

.NOTPARALLEL:
.PHONY: demo test-quick test update-golden update-captures test-conda micromamba kernels test-kernels
.PHONY: docs lint bench fuzz clean base-packages lint-packages demo-packages test-packages kernel-packages
.PHONY: conda-packages bench-packages fuzz-packages

demo: demo-packages $(NATIVE)
	mkdir -p build && rm -rf build/heat.tausample
	mpicc -O3 -march=native -ffast-math -g examples/heat.c -o build/heat -lm
	$(BIN)/tausample run -o build/heat.tausample --probe heat:relax --probe heat:disturb \
		-- mpirun --oversubscribe -np 2 build/heat
	$(BIN)/tausample report build/heat.tausample --view tree --collapse libmpi --min-percent 1
	$(BIN)/tausample report build/heat.tausample

# Needs no root, and installs no system package. See tests/README.md for the tiers.
test-quick: .venv/developing $(NATIVE)
	$(BIN)/python -m pytest tests/quick --numprocesses 2 --dist loadgroup $(PYTEST_FLAGS)

test: test-packages .venv/developing $(NATIVE)
	$(BIN)/python -m compileall -q tausample
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --durations=25 $(PYTEST_FLAGS)

update-golden: .venv/developing $(NATIVE)
	$(BIN)/python -m pytest tests/quick/golden tests/quick/cli/test_public_surface.py --update-golden

docs: .venv/developing
	$(BIN)/python tools/command-reference > docs/reference/commands.md

update-captures: base-packages .venv/developing $(NATIVE)
	PYTHONPATH=tests $(BIN)/python -m support.replay.capturing $(CAPTURES)

test-conda: micromamba conda-packages .venv/developing $(NATIVE)
	$(BIN)/python -m pytest tests/system/conda/test_*.py --numprocesses 3 --dist loadgroup \
		$(PYTEST_FLAGS)

micromamba:
	@command -v micromamba >/dev/null || { echo "make test-conda needs micromamba on the PATH, \
	to install conda-forge's Pythons. Install it, and run this again." >&2; exit 1; }

kernels: kernel-packages
	$(PYTHON) tests/system/kernels/guest.py

test-kernels: kernel-packages .venv/developing $(NATIVE)
	$(BIN)/python -m pytest tests/system/kernels/test_guests.py $(PYTEST_FLAGS)

lint: lint-packages .venv/developing
	$(BIN)/python build_native.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	tools/eslint

bench: bench-packages .venv/benchmarking $(NATIVE)
	$(BIN)/python -m benchmarks $(BENCHMARKS)

fuzz: fuzz-packages .venv/fuzzing $(NATIVE)
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

base-packages:
	@tools/install-packages $(BASE_PACKAGES)
lint-packages:
	@tools/install-packages $(LINT_PACKAGES)
demo-packages:
	@tools/install-packages $(DEMO_PACKAGES)
conda-packages:
	@tools/install-packages $(DEMO_PACKAGES) g++ python3-dev iproute2 slurm-client slurmctld slurmd
test-packages:
	@tools/install-packages $(TEST_PACKAGES)
kernel-packages:
	@tools/install-packages $(KERNEL_PACKAGES)
bench-packages:
	@tools/install-packages $(BENCH_PACKAGES)
fuzz-packages:
	@tools/install-packages $(FUZZ_PACKAGES)

.venv/running: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[build]'
	touch $@

.venv/developing: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[build,dev]'
	touch .venv/running $@

.venv/benchmarking: .venv/running
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@

.venv/fuzzing: .venv/running
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	touch $@

$(NATIVE): $(C_SOURCES) build_native.py build_plotly.py | .venv/running
	$(BIN)/python build_native.py

clean:
	rm -rf .venv build dist .*_cache $(NATIVE) tausample/runtime/preload tausample/exporters/viewer/plotly
	find tausample \( -name '*.o' -o -name '*.so' \) -delete
	find . -name __pycache__ -prune -exec rm -rf {} +
