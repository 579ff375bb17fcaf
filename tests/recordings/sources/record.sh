#!/bin/bash
# The commands that made the recordings, with release 0.1.0. Run as root, in a copy of this folder.
set -e
build() { "$1" -O2 -g -pthread "$2.c" $(tausample config --cflags) "${@:3}" -o "$2"; }
build mpicc ring
build gcc team -fopenmp
build gcc archive
build gcc solver
ulimit -c 0
tausample run -o mpi -F 100 --trace -- \
	mpirun --allow-run-as-root --oversubscribe -np 3 \
	--mca btl self,vader --mca pml ob1 --mca mpi_yield_when_idle 0 ./ring
OMP_WAIT_POLICY=passive tausample run -o openmp -F 200 --probe team:prepare -- ./team
tausample run -o io -F 200 --io --memory --gauges --kernel -- ./archive
setpriv --reuid nobody --regid nogroup --clear-groups \
	tausample run -o perf -F 200 -- ./solver
tausample run -o crash -F 200 --metrics page-faults -- ./solver crash || test $? = 139
