"""BLAS and LAPACK on blocks, in place and without the GIL. SciPy's Python wrappers copy blocks and hold it.

Blocks are row-major with any row stride. Fortran sees each as its transpose, so sides and triangles swap.
"""

from cython cimport floating
from scipy.linalg cimport cython_blas, cython_lapack


cdef int _leading(const floating[:, :] block) except -1:
    """The row stride in entries."""
    if block.shape[1] > 1 and block.strides[1] != sizeof(floating):
        raise ValueError("A BLAS block needs contiguous rows.")
    if block.shape[0] == 1:
        return block.shape[1]
    return block.strides[0] // <Py_ssize_t>sizeof(floating)


def gemm_inplace(
    floating[:, :] out, const floating[:, :] A, const floating[:, :] B, bint transpose_a, bint transpose_b,
    double scale, bint add,
):
    """Set or add ``scale * A @ B``, with either operand transposed first."""
    cdef int m = out.shape[0], n = out.shape[1], k = A.shape[0 if transpose_a else 1]
    cdef int lda = _leading(A), ldb = _leading(B), ldc = _leading[floating](out)
    cdef char form_a = b"T" if transpose_a else b"N", form_b = b"T" if transpose_b else b"N"
    cdef floating alpha = scale, beta = add
    cdef floating *a = <floating *>&A[0, 0]
    cdef floating *b = <floating *>&B[0, 0]
    with nogil:
        if floating is double:
            cython_blas.dgemm(&form_b, &form_a, &n, &m, &k, &alpha, b, &ldb, a, &lda, &beta, &out[0, 0], &ldc)
        else:
            cython_blas.sgemm(&form_b, &form_a, &n, &m, &k, &alpha, b, &ldb, a, &lda, &beta, &out[0, 0], &ldc)


def cholesky_inplace(floating[:, :] A):
    """Overwrite the lower triangle with its Cholesky factor. Return whether the block is positive definite."""
    cdef int n = A.shape[0], lda = _leading[floating](A), info = 0
    with nogil:
        if floating is double:
            cython_lapack.dpotrf(b"U", &n, &A[0, 0], &lda, &info)
        else:
            cython_lapack.spotrf(b"U", &n, &A[0, 0], &lda, &info)
    return info == 0


def triangular_solve_inplace(floating[:, :] B, const floating[:, :] L, bint from_right, bint transpose):
    """Multiply ``B`` by the inverse of lower-triangular ``L``, or of its transpose, on the given side."""
    cdef int m = B.shape[0], n = B.shape[1], ldl = _leading(L), ldb = _leading[floating](B)
    cdef char side = b"L" if from_right else b"R", form = b"T" if transpose else b"N"
    cdef floating one = 1
    cdef floating *factor = <floating *>&L[0, 0]
    with nogil:
        if floating is double:
            cython_blas.dtrsm(&side, b"U", &form, b"N", &n, &m, &one, factor, &ldl, &B[0, 0], &ldb)
        else:
            cython_blas.strsm(&side, b"U", &form, b"N", &n, &m, &one, factor, &ldl, &B[0, 0], &ldb)


def householder_inplace(floating[::1, :] A, floating[::1, :] T, floating[::1] work):
    """QR of a column-major panel, in compact form: ``Q = I - V T V'``, with ``R`` and ``V`` left in ``A``."""
    cdef int m = A.shape[0], n = A.shape[1], k = T.shape[0], info = 0
    with nogil:
        if floating is double:
            cython_lapack.dgeqrt(&m, &n, &k, &A[0, 0], &m, &T[0, 0], &k, &work[0], &info)
        else:
            cython_lapack.sgeqrt(&m, &n, &k, &A[0, 0], &m, &T[0, 0], &k, &work[0], &info)


def secular_roots_inplace(
    double[:, ::1] gaps, double[::1] roots, const double[::1] poles, const double[::1] z, double rho, int first
):
    """Eigenvalues of ``diag(poles) + rho z z'`` from number ``first`` on, and ``poles - root`` for each.

    There must be three or more poles, strictly ascending. Return whether all roots converged.
    """
    cdef int n = poles.shape[0], number, row, info = 0
    with nogil:
        for row in range(roots.shape[0]):
            number = first + row + 1
            cython_lapack.dlaed4(
                &n, &number, <double *>&poles[0], <double *>&z[0], &gaps[row, 0], &rho, &roots[row], &info
            )
            if info:
                break
    return info == 0
