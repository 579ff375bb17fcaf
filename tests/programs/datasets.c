/* Writes five rows to an HDF5 file, and lists them through a callback that calls the library. */
#include <hdf5.h>
#include <stdio.h>

static herr_t visit(hid_t group, const char *name, const H5L_info_t *link, void *sum)
{
	hid_t set = H5Dopen2(group, name, H5P_DEFAULT);
	double row[100];

	H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, row);
	*(double *)sum += row[0];
	return H5Dclose(set);
}

int main(void)
{
	hid_t file = H5Fcreate("rows.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
	hid_t space = H5Screate_simple(1, (hsize_t[]){100}, NULL);
	double row[100] = {0}, sum = 0;

	for (char name[] = "a"; *name <= 'e'; ++*name) {
		hid_t set = H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);

		row[0] += 1.5;
		H5Dwrite(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, row);
		H5Dclose(set);
	}
	H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, NULL, visit, &sum);
	printf("%g\n", sum);
	return H5Fclose(file);
}
