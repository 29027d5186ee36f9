"""Why a matrix can fail, and what `linalg` raises. Both errors derive from NumPy's `LinAlgError`."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from biolanes.errors import InputError

# A matrix's status is 0, or one of these. A DOUBTFUL one has not failed yet: LAPACK does it again.
NOT_FINITE = 1
SINGULAR = 2
INDEFINITE = 3
NOT_CONVERGED = 4
DOUBTFUL = 5

REASONS = {
    NOT_FINITE: "has NaN or infinity",
    SINGULAR: "is singular",
    INDEFINITE: "is not positive definite",
    NOT_CONVERGED: "did not converge",
}
_MOST_NAMED = 8


class ShapeError(LinAlgError, InputError):
    """Arrays whose shapes don't make a problem of this kind."""


class MatrixError(LinAlgError, InputError):
    """Some matrices failed.

    Attributes:
        indices: Where each is in the stack: an int if the stack has one axis, and otherwise a tuple.
        reasons: Why each of them failed.
    """

    def __init__(self, message: str, indices: list[Any], reasons: list[str]) -> None:
        super().__init__(message)
        self.indices = indices
        self.reasons = reasons

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.indices, self.reasons)


def failure(routine: str, status: NDArray[np.uint8] | int) -> MatrixError:
    """The error for a status that has the stack's shape, or for that of a single matrix."""
    codes = np.asarray(status)
    reasons = [REASONS[code] for code in codes[codes != 0].tolist()]
    if codes.ndim == 0:
        return MatrixError(f"{routine}: the matrix {reasons[0]}", [()], reasons)
    places = [axis.tolist() for axis in codes.nonzero()]
    indices = places[0] if codes.ndim == 1 else list(zip(*places, strict=True))
    named = "; ".join(f"{index} {reason}" for index, reason in zip(indices[:_MOST_NAMED], reasons, strict=False))
    if len(indices) > _MOST_NAMED:
        named += "; ..."
    return MatrixError(
        f"{routine}: {len(indices)} of {codes.size} matrices failed: {named}. "
        'With errors="nan" they give NaN, and the others their results.',
        indices,
        reasons,
    )
