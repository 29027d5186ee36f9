"""Dense linear algebra with `numpy.linalg`'s signatures: stacks of small matrices, one in each lane, and large ones.

Every routine for stacks takes `errors`, `method`, `threads` and `device`. docs/linalg.md is the manual.
"""

from typing import TYPE_CHECKING

from biolanes.exports import lazily

# ruff: noqa: F401
if TYPE_CHECKING:
    from biolanes.linalg.compact import Band, Packed, Reflectors, factor
    from biolanes.linalg.drivers import constrained_lstsq, glm, gsvd, polyeig, svd_subset
    from biolanes.linalg.errors import LinAlgError, MatrixError, ShapeError
    from biolanes.linalg.measuring import tune
    from biolanes.linalg.orthogonal import lstsq, qr
    from biolanes.linalg.spectral import cond, eigh, eigvalsh, pinv, svd, svdvals
    from biolanes.linalg.systems import cholesky, det, inv, ldl, lu, lu_factor, matmul, slogdet, solve, solve_triangular
    from biolanes.linalg.updating import cholesky_downdate, cholesky_update

_HOMES = {
    "compact": ("Band", "Packed", "Reflectors", "factor"),
    "drivers": ("constrained_lstsq", "glm", "gsvd", "polyeig", "svd_subset"),
    "errors": ("LinAlgError", "MatrixError", "ShapeError"),
    "measuring": ("tune",),
    "orthogonal": ("lstsq", "qr"),
    "spectral": ("cond", "eigh", "eigvalsh", "pinv", "svd", "svdvals"),
    "systems": ("cholesky", "det", "inv", "ldl", "lu", "lu_factor", "matmul", "slogdet", "solve", "solve_triangular"),
    "updating": ("cholesky_downdate", "cholesky_update"),
}

__all__ = [name for names in _HOMES.values() for name in names]

__getattr__, __dir__ = lazily(__name__, _HOMES)
