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
	chromium fonts-dejavu-core golang-go iproute2 otf2-tools slurm-client slurmctld slurmd \
	$(if $(shell command -v node),,nodejs)
KERNEL_PACKAGES := $(BASE_PACKAGES) busybox-static kmod python3-bpfcc qemu-system-x86
FUZZ_PACKAGES := $(BASE_PACKAGES) clang
BENCH_PACKAGES := $(TEST_PACKAGES) gromacs heaptrack uftrace

C_SOURCES := $(shell find tausample -name '*.[chs]') $(wildcard tausample/runtime/apis/*.txt)
NATIVE := tausample/bpf/tausample.bpf.o

export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1

.NOTPARALLEL:
.PHONY: demo test kernels test-kernels lint bench fuzz clean
.PHONY: base-packages demo-packages test-packages kernel-packages bench-packages fuzz-packages

demo: demo-packages $(NATIVE)
	mkdir -p build && rm -rf build/heat.tausample
	mpicc -O2 -g examples/heat.c -o build/heat -lm
	$(BIN)/tausample run -o build/heat.tausample --probe heat:relax --probe heat:disturb \
		-- mpirun --oversubscribe -np 2 build/heat
	$(BIN)/tausample report build/heat.tausample --view tree --collapse libmpi --min-percent 1

test: test-packages .venv/developing $(NATIVE)
	$(BIN)/python -m compileall -q tausample
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup $(PYTEST_FLAGS)

kernels: kernel-packages
	$(PYTHON) tests/kernels/guest.py

test-kernels: kernel-packages .venv/developing $(NATIVE)
	$(BIN)/python -m pytest tests/kernels/test_guests.py $(PYTEST_FLAGS)

lint: base-packages .venv/developing
	$(BIN)/python build_native.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bench-packages $(NATIVE)
	$(BIN)/python -m benchmarks $(BENCHMARKS)

fuzz: fuzz-packages .venv/fuzzing $(NATIVE)
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

base-packages:
	@tools/install-packages $(BASE_PACKAGES)
demo-packages:
	@tools/install-packages $(DEMO_PACKAGES)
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

.venv/fuzzing: .venv/running
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	touch $@

$(NATIVE): $(C_SOURCES) build_native.py | .venv/running
	$(BIN)/python build_native.py

clean:
	rm -rf .venv build dist tausample/*/*.o tausample/*/*/*.o tausample/*/*.so tausample/*/*/*.so
