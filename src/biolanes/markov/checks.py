"""Checks of a model's numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError

_TOLERANCE = 1e-4  # of a distribution's total, so that float32 and a table printed to five digits pass

Floats = NDArray[np.float64]


def numbers(name: str, given: Any) -> Floats:
    try:
        return np.ascontiguousarray(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None


def finite_numbers(name: str, given: Any) -> Floats:
    values = numbers(name, given)
    if not np.isfinite(values).all():
        raise InputError(f"{name} has NaN or infinity")
    return values


def distributions(name: str, given: Any, shape: tuple[int | None, ...]) -> Floats:
    """An array whose rows each add up to 1. A size of None may be any."""
    values = numbers(name, given)
    if values.ndim != len(shape) or any(size not in (None, had) for size, had in zip(shape, values.shape, strict=True)):
        wanted = " x ".join(str(size or ("symbols" if axis else "states")) for axis, size in enumerate(shape))
        raise InputError(f"{name} must have the shape {wanted}, not {values.shape}")
    if not values.min(initial=0) >= 0:
        hint = "; give probabilities, not their logarithms" if values.max() <= 0 else ""
        where = np.argwhere(~(values >= 0))[0]
        raise InputError(f"{name}{where.tolist()} is {values[*where]}, which is not a probability{hint}")
    _check_totals(name, values)
    return values


def sparse_distributions(name: str, given: Any, states: int) -> Any:
    """Like `distributions`, for a square matrix of SciPy's. It returns a copy in CSR form that stores no zeros."""
    from scipy.sparse import csr_array

    values = csr_array(given, dtype=np.float64, copy=True)
    if values.shape != (states, states):
        raise InputError(f"{name} must have the shape {states} x {states}, not {values.shape}")
    values.sum_duplicates()
    values.eliminate_zeros()
    if not values.data.min(initial=0) >= 0:
        raise InputError(f"{name} has {values.data.min()}, which is not a probability")
    _check_totals(name, values)
    return values


def _check_totals(name: str, values: Any) -> None:
    totals = np.atleast_1d(values.sum(axis=values.ndim - 1))
    if (is_wrong := np.abs(totals - 1) > _TOLERANCE).any():
        *step, row = np.argwhere(is_wrong)[0].tolist()
        subject = name if values.ndim == 1 else f"row {row} of {name}{step or ''}"
        hint = (
            "; is it transposed?"
            if values.ndim > 1 and abs(values.sum(axis=values.ndim - 2) - 1).max() <= _TOLERANCE
            else ""
        )
        raise InputError(f"{subject} adds up to {totals[*step, row]:.6g}, not 1{hint}")
