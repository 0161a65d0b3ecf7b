/* A user's extension whose name is like that of torch's compiler. */
#include <Python.h>

static PyObject *clear(PyObject *module, PyObject *args) {
  unsigned long long address, bytes;
  if (!PyArg_ParseTuple(args, "KK", &address, &bytes)) return NULL;
  memset((void *)address, 0, bytes);
  Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_my_inductor(void) {
  static PyMethodDef functions[] = {{"clear", clear, METH_VARARGS, NULL}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "my_inductor", NULL, -1, functions};
  return PyModule_Create(&definition);
}
