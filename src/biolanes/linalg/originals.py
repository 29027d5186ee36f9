"""NumPy's own functions, bound before any of ours can be imported.

To speed up a library, a user may assign ours to the names in `numpy.linalg`. Looking one up there would then recurse.
"""

from numpy.linalg import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    lstsq,
    matrix_rank,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)

__all__ = [
    "cholesky",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_rank",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
]
