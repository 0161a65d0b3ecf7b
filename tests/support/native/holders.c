/* A module that finds addresses inside objects: in an attribute, and in a field of its own class. */
#include <Python.h>

typedef struct {
  PyObject_HEAD float *data;
  Py_ssize_t rows, columns, down, across;
} Matrix;

static PyObject *matrix_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
  Matrix *self = (Matrix *)type->tp_alloc(type, 0);
  PyArg_ParseTuple(args, "Knn|nn", &self->data, &self->rows, &self->columns, &self->down, &self->across);
  return (PyObject *)self;
}

static PyTypeObject matrix_type = {PyVarObject_HEAD_INIT(NULL, 0) "holders.Matrix", sizeof(Matrix), .tp_new = matrix_new};

static void add_rows(const Matrix *x, float *sums) {
  Py_ssize_t down = x->down ? x->down : x->columns, across = x->across ? x->across : 1;
  for (Py_ssize_t i = 0; i < x->rows; i++)
    for (Py_ssize_t j = 0; j < x->columns; j++) sums[i] += x->data[i * down + j * across];
}

static Py_ssize_t number(PyObject *object, const char *name) {
  PyObject *value = PyObject_GetAttrString(object, name);
  Py_ssize_t result = value ? PyLong_AsSsize_t(value) : 0;
  PyErr_Clear();
  Py_XDECREF(value);
  return result;
}

/* Takes a dict of descriptions, and the address of the sums. */
static PyObject *row_sums(PyObject *module, PyObject *args) {
  PyObject *all, *x;
  float *sums;
  if (!PyArg_ParseTuple(args, "O!K", &PyDict_Type, &all, &sums)) return NULL;
  for (Py_ssize_t at = 0; PyDict_Next(all, &at, NULL, &x);) {
    Matrix read = {.data = (float *)number(x, "data"), number(x, "rows"), number(x, "columns"), number(x, "down"), number(x, "across")};
    add_rows(Py_IS_TYPE(x, &matrix_type) ? (Matrix *)x : &read, sums);
  }
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"row_sums", row_sums, METH_VARARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "holders", .m_methods = functions};

static int add_type(PyObject *module) { return PyModule_AddType(module, &matrix_type); }
static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_type}, {0}};

PyMODINIT_FUNC PyInit_holders(void) {
  definition.m_slots = slots;
  return PyModuleDef_Init(&definition);
}
