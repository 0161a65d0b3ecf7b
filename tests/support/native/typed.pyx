# cython: boundscheck=False, wraparound=False
def differences(float[::1] x, float[::1] out, Py_ssize_t first):
    for i in range(first, x.shape[0]):
        out[i] = x[i] - x[i - 1]


def row_sums(float[:, :] x, float[::1] out):
    for i in range(x.shape[0]):
        out[i] = 0
        for j in range(x.shape[1]):
            out[i] += x[i, j]


def row_sums_from_pointer(float[:, :] x, float[::1] out):
    cdef float *data = &x[0, 0]
    for i in range(x.shape[0]):
        out[i] = 0
        for j in range(x.shape[1]):
            out[i] += data[i * x.shape[1] + j]


cdef class Painter:
    def paint(self, double[::1] out, Py_ssize_t n):
        for i in range(n):
            out[i] = 1
