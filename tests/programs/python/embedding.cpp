// A program with Python in it: embedding SCRIPT [ARGUMENT...]. Its module `host` calls back into Python.
#include <Python.h>

#include <cstdio>
#include <ctime>

#define KEPT __attribute__((noipa))

namespace solver {

KEPT void smooth(double seconds)
{
	volatile double sum = 0;

	for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
		for (int i = 0; i < 100000; i++)
			sum = sum + i;
}

KEPT int run_script(const char *path)
{
	FILE *file = fopen(path, "r");
	int status = PyRun_SimpleFile(file, path);

	fclose(file);
	return status;
}

} // namespace solver

// As in a program written in C, only its place in the file says that this one is not Python's.
extern "C" {
static KEPT PyObject *host_step(PyObject *, PyObject *function)
{
	// Naming the type gives a program that is not position-independent the copy of it that is used.
	if (PyCode_Check(function))
		Py_RETURN_NONE;
	PyObject *seconds = PyObject_CallNoArgs(function);

	if (seconds)
		solver::smooth(PyFloat_AsDouble(seconds));
	return seconds;
}
}

static PyMethodDef methods[] = {{"step", host_step, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "host", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_host()
{
	return PyModule_Create(&module);
}

int main(int argc, char **argv)
{
	PyConfig config;

	PyImport_AppendInittab("host", PyInit_host);
	PyConfig_InitPythonConfig(&config);
	config.parse_argv = 0;
	PyConfig_SetBytesString(&config, &config.program_name, PYTHON);
	PyConfig_SetBytesArgv(&config, argc - 1, argv + 1);
	Py_InitializeFromConfig(&config);
	int status = solver::run_script(argv[1]);

	return Py_FinalizeEx() || status;
}
