import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from biolanes import InputError, imaging
from tests.imaging.phantoms import relative_error

pytestmark = [pytest.mark.parametrize("recover", [imaging.iht, imaging.cosamp]), pytest.mark.filterwarnings("error")]


def problem(seed, rows=100, columns=300, count=12):
    random = np.random.default_rng(seed)
    signal = np.zeros(columns)
    signal[random.choice(columns, count, replace=False)] = (
        random.normal(size=count) if seed % 2 else random.choice([-1, 1], count)
    )
    return random.normal(size=(rows, columns)), signal


@pytest.mark.parametrize("count", [1, 12, 20])
def test_sparse_signals_are_recovered_exactly(recover, count):
    for seed in range(10):
        matrix, signal = problem(seed, count=count)
        found = recover(matrix, matrix @ signal, count)
        assert relative_error(found, signal) < 1e-10
        np.testing.assert_array_equal(found != 0, signal != 0)


@pytest.mark.parametrize(
    "form",
    [
        lambda matrix: matrix * 1e-9,
        lambda matrix: matrix * np.logspace(-2, 2, 300),
        lambda matrix: matrix + 1j * matrix[::-1],
        lambda matrix: np.sign(matrix).astype(np.int8),
        lambda matrix: scipy.sparse.csr_array(matrix * (abs(matrix) > 1)),
        lambda matrix: scipy.sparse.csc_matrix(matrix),
        lambda matrix: aslinearoperator(matrix * 1e4),
    ],
)
def test_any_kind_of_matrix_serves(recover, form):
    matrix, signal = problem(1)
    matrix = form(matrix)
    assert relative_error(recover(matrix, matrix @ signal, 12), signal) < 1e-9


def test_a_complex_signal_comes_from_a_partial_fourier_operator(recover):
    signal, rows = (
        problem(3, columns=512)[1] * np.exp(1j * np.arange(512)),
        np.random.default_rng(0).permutation(512)[:100],
    )

    def adjoint(values):
        spectrum = np.zeros(512, complex)
        spectrum[rows] = values
        return np.fft.ifft(spectrum, norm="ortho")

    operator = LinearOperator((100, 512), lambda x: np.fft.fft(x, norm="ortho")[rows], adjoint, dtype=complex)
    assert relative_error(recover(operator, operator @ signal, 12), signal) < 1e-10


def test_too_high_a_sparsity_and_noise_do_little_harm(recover):
    matrix, signal = problem(2)
    assert relative_error(recover(matrix, matrix @ signal, 18), signal) < 1e-9
    assert (
        relative_error(recover(matrix, matrix @ signal + np.random.default_rng(0).normal(0, 0.05, 100), 12), signal)
        < 0.02
    )


def test_nothing_measured_gives_nothing(recover):
    assert not recover(problem(0)[0], np.zeros(100), 5).any()


def test_an_early_stop_is_reported(recover):
    matrix, signal = problem(0)
    with pytest.warns(RuntimeWarning, match="not converged after 1 "):
        recover(matrix, matrix @ signal, 12, iterations=1)


@pytest.mark.parametrize(
    ("measurements", "sparsity", "cause"),
    [(np.ones(99), 3, "can't give 99"), (np.ones(100), 301, "from 0 to 300"), (np.full(100, np.nan), 3, "NaN")],
)
def test_bad_input_is_refused(recover, measurements, sparsity, cause):
    with pytest.raises(InputError, match=cause):
        recover(problem(0)[0], measurements, sparsity)
