import numpy as np
import pytest
import scipy.linalg  # noqa: F401

from biolanes.flow import blas


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture(autouse=True)
def one_blas_thread():
    """On small matrices and a busy machine, BLAS's threads spend their time waiting for each other."""
    blas.hold()
    yield
    blas.release()
