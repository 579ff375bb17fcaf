"""Jacobi's method on a rod that the ranks share, with mpi4py's calls for buffers and objects."""

import numpy as np
from mpi4py import MPI

STEPS, CELLS = 50, 8

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left = rank - 1 if rank else MPI.PROC_NULL
right = rank + 1 if rank + 1 < size else MPI.PROC_NULL

ends = np.array([1.0, 3.0]) if rank == 0 else np.empty(2)
world.Bcast(ends)
whole = np.zeros(size * CELLS + 2)
whole[[0, -1]] = ends
rod = whole[rank * CELLS : (rank + 1) * CELLS + 2].copy()

heat = np.empty(1)
for _ in range(STEPS):
    world.Sendrecv(rod[1:2], left, recvbuf=rod[-1:], source=right)
    receiving = world.Irecv(rod[:1], left)
    world.Send(rod[-2:-1], right)
    receiving.Wait()
    rod[1:-1] = (rod[:-2] + rod[2:]) / 2
    world.Allreduce(rod[1:-1].sum(keepdims=True), heat)
    whole[1:-1] = (whole[:-2] + whole[2:]) / 2

gathered = np.empty(size * CELLS)
world.Gather(rod[1:-1], gathered)
ranks = world.allgather(rank)
world.Barrier()
if rank == 0:
    print(MPI.get_vendor()[0], ranks)
    print(f"heat {heat[0]:.6f}, as on one rank: {np.array_equal(gathered, whole[1:-1])}")
