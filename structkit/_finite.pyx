"""The scan for NaN and infinity that every input goes through: one pass, no temporary, and almost no fixed cost."""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

cdef extern from * nogil:
    """
    #include "_decoders/lanes.h"

    /* Adding one to an exponent carries into the sign bit only if the exponent is all ones. */
    #define SCAN(name, type, exponent, one) \\
        static VECTOR_VOID name(const char *bytes, size_t size, int *finite) { \\
            type carried = 0, bits; \\
            for (size_t i = 0; i < size / sizeof bits; i++) { \\
                memcpy(&bits, bytes + i * sizeof bits, sizeof bits); \\
                carried |= (bits & exponent) + one; \\
            } \\
            *finite = !(carried >> (8 * sizeof bits - 1)); \\
        }
    SCAN(scan_float32, uint32_t, 0x7f800000u, 0x00800000u)
    SCAN(scan_float64, uint64_t, 0x7ff0000000000000u, 0x0010000000000000u)
    """
    void scan_float32(const char *bytes, size_t size, int *finite)
    void scan_float64(const char *bytes, size_t size, int *finite)


def is_finite(values):
    """Whether a contiguous array of native float32 or float64 holds no NaN or infinity."""
    cdef Py_buffer view
    cdef int finite = 0
    PyObject_GetBuffer(values, &view, PyBUF_ANY_CONTIGUOUS)
    with nogil:
        if view.itemsize == 8:
            scan_float64(<const char *>view.buf, view.len, &finite)
        else:
            scan_float32(<const char *>view.buf, view.len, &finite)
    PyBuffer_Release(&view)
    return finite != 0
