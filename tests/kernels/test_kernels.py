import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as process_kernels
from sklearn.metrics import pairwise
from sklearn.preprocessing import StandardScaler, normalize

from structkit._backend import _array
from structkit.kernels import Gaussian, Kernel, Laplacian, Linear, Matern, Polynomial, as_kernel

REFERENCES = [
    (Gaussian(0.03), lambda X, Z: pairwise.rbf_kernel(X, Z, gamma=0.03)),
    (Laplacian(0.03), lambda X, Z: pairwise.laplacian_kernel(X, Z, gamma=0.03)),
    *[(Matern(nu, 0.2), process_kernels.Matern(5.0, nu=nu)) for nu in (0.5, 1.5, 2.5, 0.8)],
    (Linear(), pairwise.linear_kernel),
    (Polynomial(3, 0.1, 2.0), lambda X, Z: pairwise.polynomial_kernel(X, Z, 3, 0.1, 2.0)),
    (
        np.float64(2) * Gaussian(0.03) * Linear() + 1 + (lambda x, z: x[0] * z[0]),
        lambda X, Z: 2 * pairwise.rbf_kernel(X, Z, gamma=0.03) * (X @ Z.T) + 1 + np.outer(X[:, 0], Z[:, 0]),
    ),
    (Gaussian(0.5, normalize="rows"), lambda X, Z: pairwise.rbf_kernel(normalize(X), normalize(Z), gamma=0.5)),
    (
        Laplacian(0.03, normalize="features"),
        lambda X, Z: pairwise.laplacian_kernel(*map(StandardScaler().fit(Z).transform, (X, Z)), gamma=0.03),
    ),
]


@pytest.mark.parametrize(("kernel", "reference"), REFERENCES)
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.coo_matrix, np.ndarray.tolist])
@pytest.mark.parametrize("density", [0.05, 1.0])
def test_values_equal_the_formula(rng, small_tiles, kernel, reference, store, density):
    X, Z = (rng.normal(size=(n, 30)) * (rng.uniform(size=(n, 30)) < density) for n in (17, 23))
    Z[0] = X[0]
    assert_allclose(kernel(store(X), store(Z)), reference(X, Z), atol=1e-12)
    assert_allclose(kernel(X, store(Z)), reference(X, Z), atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_products_of_any_shape_and_layout(seed):
    rng = np.random.default_rng(seed)
    m, n, k = (int(rng.choice([1, 3, 8, 25, 250, 530])) for _ in range(3))
    dtype = rng.choice([np.float32, np.float64])

    def laid_out(rows, columns):
        values = rng.normal(size=(rows + 1, 2 * columns)).astype(dtype)
        return [values[1:, :columns], np.asfortranarray(values)[1:, :columns], values[:0:-1, ::2]][rng.integers(3)]

    A, B, frame = laid_out(m, k), laid_out(k, n), np.ones((m + 2, n + 2), dtype)
    expected = frame.copy()
    expected[1:-1, 1:-1] -= 2 * A @ B
    _array.add_product_inplace(frame[1:-1, 1:-1], A, B, -2.0)
    assert_allclose(frame, expected, atol=1e4 * np.finfo(dtype).eps)
    for term, metric in ((_array.SQUARED, "sqeuclidean"), (_array.ABSOLUTE, "cityblock")):
        assert_allclose(_array.pair_sums(A, B.T, term), cdist(A, B.T, metric), rtol=1e-11)


def test_distances_within_far_clusters_keep_their_digits(rng):
    X = rng.normal(size=(200, 40)) + 1e7 * rng.normal(size=(50, 40))[rng.integers(50, size=200)]
    assert_allclose(_array.pair_sums(X, X, _array.SQUARED), cdist(X, X, "sqeuclidean"), rtol=1e-11)


def test_billions_of_hashed_features_take_no_memory(rng):
    columns = rng.choice(2**40, 30)[rng.integers(30, size=60)]
    X = sparse.csr_array((rng.normal(size=60), (np.arange(60) // 3, columns)), shape=(20, 2**40))
    narrow = sparse.csr_array((X.data, np.unique(X.indices, return_inverse=True)[1], X.indptr)).toarray()
    assert_allclose(Gaussian()(X), Gaussian()(narrow), atol=1e-13)


def test_the_vector_exponential_and_cosine(rng):
    x = np.concatenate([[0.0, 1e-300], rng.uniform(0, 229, 10_000)])
    assert_allclose(_array.decay_inplace(x.copy(), 1.0), np.exp(-x), rtol=1e-15)
    assert_array_equal(_array.decay_inplace(np.array([231.0, 800.0, 1e300, np.inf]), 1.0), 0)
    turns = rng.uniform(-3, 3, 10_000)
    assert_allclose(_array.cosine_inplace(turns.copy(), 2.0), 2 * np.cos(2 * np.pi * turns), atol=1e-14)


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian(), Matern(), Polynomial()])
def test_default_widths_follow_the_scale_weights_and_storage(rng, kernel):
    X, counts = rng.normal(size=(30, 5)) * (rng.uniform(size=(30, 5)) < 0.5), rng.integers(0, 3, 30)
    assert_allclose(kernel(1e5 * X), kernel(X), atol=1e-12)
    expected = as_kernel(kernel).fit(X.repeat(counts, axis=0)).gamma_
    for table in (X, sparse.csr_array(X)):
        assert_allclose(as_kernel(kernel).fit(table, 1.0 * counts).gamma_, expected)


def test_identical_samples_have_a_width():
    assert_array_equal(Gaussian()(np.full((3, 2), 0.1)), 1)


def test_a_function_may_take_pairs_or_batches(rng, small_tiles):
    class Subclass(Kernel):
        def __call__(self, X, Z=None):
            return pairwise.rbf_kernel(X, Z)

    X = rng.normal(size=(20, 3))
    for kernel in (pairwise.rbf_kernel, lambda x, z: np.exp(-((x - z) ** 2).sum() / 3), Subclass()):
        assert_allclose(as_kernel(kernel).fit(X).matrix(X, X), pairwise.rbf_kernel(X))
