#!/bin/bash
# The commands that made the recordings in ../python. Run as root, in a copy of this folder that
# any user may write to.
set -e
job=(mpirun --allow-run-as-root -np 2 --mca btl self,vader --mca pml ob1 /usr/bin/python3 uneven.py)
export OPENBLAS_NUM_THREADS=1
tausample run -o python-bpf -F 100 --trace -- "${job[@]}"
rm ledger.*
setpriv --reuid nobody --regid nogroup --clear-groups tausample run -o python-perf -F 100 -- "${job[@]}"
