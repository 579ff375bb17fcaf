"""Writes a compressed HDF5 file, and reads it back."""

import h5py
import numpy as np

with h5py.File("field.h5", "w") as file:
    field = np.arange(90_000).reshape(300, 300)
    file.create_dataset("step/field", data=field, compression="gzip", track_times=False)
    file["step"].attrs["unit"] = "kelvin"
with h5py.File("field.h5") as file:
    print(file["step/field"][:].sum(), file["step"].attrs["unit"])
