"""A few seconds of the things that NumPy scripts do."""

import numpy as np

matrix = np.random.default_rng(0).random((900, 900))
for _ in range(40):
    np.linalg.solve(matrix @ matrix.T, matrix)
    np.fft.fft2(np.sin(matrix))
    np.sort(matrix, axis=0)
    sum(float(value) for value in matrix[:100].flat)
