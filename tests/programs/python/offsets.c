/* Prints struct ts_python_layout as the headers of one CPython give it, a name and a value on each line. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#if PY_MINOR_VERSION >= 14
#include "internal/pycore_interpframe.h"
#elif PY_MINOR_VERSION >= 11
#include "internal/pycore_frame.h"
#endif

#define VALUE(name, value) printf(#name " %ld\n", (long)(value))
#define OFFSET(name, type, field) VALUE(name, offsetof(type, field))

static void print_threads(void)
{
	OFFSET(runtime_interpreters, _PyRuntimeState, interpreters.head);
	OFFSET(interpreter_next, PyInterpreterState, next);
	OFFSET(thread_next, PyThreadState, next);
	OFFSET(thread_pthread, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 11
	OFFSET(interpreter_threads, PyInterpreterState, threads.head);
	OFFSET(thread_tid, PyThreadState, native_thread_id);
#else
	OFFSET(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if PY_MINOR_VERSION >= 13
	OFFSET(thread_frame, PyThreadState, current_frame);
#elif PY_MINOR_VERSION >= 11
	OFFSET(thread_frame, PyThreadState, cframe);
	OFFSET(cframe_frame, _PyCFrame, current_frame);
	OFFSET(cframe_previous, _PyCFrame, previous);
#else
	OFFSET(thread_frame, PyThreadState, frame);
#endif
}

static void print_frames(void)
{
#if PY_MINOR_VERSION >= 13
	OFFSET(frame_code, _PyInterpreterFrame, f_executable);
	OFFSET(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
	OFFSET(frame_code, _PyInterpreterFrame, f_code);
	OFFSET(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
	OFFSET(frame_code, PyFrameObject, f_code);
	OFFSET(frame_instruction, PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION >= 14
	OFFSET(frame_top, _PyInterpreterFrame, stackpointer);
#elif PY_MINOR_VERSION >= 11
	OFFSET(frame_top, _PyInterpreterFrame, stacktop);
#elif PY_MINOR_VERSION == 10
	OFFSET(frame_top, PyFrameObject, f_stackdepth);
#endif
#if PY_MINOR_VERSION >= 12
	OFFSET(frame_function, _PyInterpreterFrame, f_funcobj);
#elif PY_MINOR_VERSION >= 11
	OFFSET(frame_function, _PyInterpreterFrame, f_func);
#endif
#if PY_MINOR_VERSION >= 11
	OFFSET(frame_previous, _PyInterpreterFrame, previous);
	OFFSET(frame_owner, _PyInterpreterFrame, owner);
	VALUE(frame_size, offsetof(_PyInterpreterFrame, owner) + 1);
	VALUE(OWNED_BY_GENERATOR, FRAME_OWNED_BY_GENERATOR);
	VALUE(OWNED_BY_FRAME_OBJECT, FRAME_OWNED_BY_FRAME_OBJECT);
#else
	OFFSET(frame_previous, PyFrameObject, f_back);
	OFFSET(frame_generator, PyFrameObject, f_gen);
	VALUE(frame_size, offsetof(PyFrameObject, f_lasti) + sizeof(int));
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
	OFFSET(frame_copy_index, _PyInterpreterFrame, tlbc_index);
	OFFSET(code_copies, PyCodeObject, co_tlbc);
#endif
}

static void print_code(void)
{
	OFFSET(code_first_line, PyCodeObject, co_firstlineno);
	OFFSET(code_file, PyCodeObject, co_filename);
#if PY_MINOR_VERSION >= 11
	OFFSET(code_name, PyCodeObject, co_qualname);
	OFFSET(code_size, PyCodeObject, co_code_adaptive);
	OFFSET(code_first_traceable, PyCodeObject, _co_firsttraceable);
#else
	OFFSET(code_name, PyCodeObject, co_name);
	OFFSET(code_bytecode, PyCodeObject, co_code);
	VALUE(code_size, sizeof(PyCodeObject));
#endif
#if PY_MINOR_VERSION >= 10
	OFFSET(code_table, PyCodeObject, co_linetable);
#else
	OFFSET(code_table, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 12
	OFFSET(code_version, PyCodeObject, co_version);
#endif
}

static void print_objects(void)
{
	PyASCIIObject text = {0};
	unsigned state;

	OFFSET(object_type, PyObject, ob_type);
	OFFSET(object_length, PyVarObject, ob_size);
	OFFSET(TEXT_LENGTH, PyASCIIObject, length);
	OFFSET(TYPE_BASIC_SIZE, PyTypeObject, tp_basicsize);
	OFFSET(bytes_data, PyBytesObject, ob_sval);
	OFFSET(text_state, PyASCIIObject, state);
	VALUE(text_ascii_data, sizeof(PyASCIIObject));
	VALUE(text_compact_data, sizeof(PyCompactUnicodeObject));
	text.state.kind = 1;
	memcpy(&state, &text.state, sizeof(state));
	VALUE(text_kind_shift, __builtin_ctz(state));
	text.state.kind = 0;
	text.state.compact = text.state.ascii = 1;
	memcpy(&state, &text.state, sizeof(state));
	VALUE(COMPACT_AND_ASCII, state);
}

int main(void)
{
	VALUE(version, PY_MAJOR_VERSION << 8 | PY_MINOR_VERSION);
#ifdef Py_GIL_DISABLED
	VALUE(is_free_threaded, 1);
#endif
	print_threads();
	print_frames();
	print_code();
	print_objects();
	return 0;
}
