"""A model's probabilities: checked, and laid out for the kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.markov.kernels.layout import PADDING, Chain, take_logs

MOST_STATES = 2**15
_TOLERANCE = 1e-4  # of a distribution's total: float32 and a table printed to five digits pass

Floats = NDArray[np.float64]


class Model(NamedTuple):
    start: Floats  # (states,)
    transitions: Floats  # (states, states): row i is where state i goes
    emissions: Floats | None  # (states, symbols)


def checked(start: ArrayLike, transitions: ArrayLike, emissions: ArrayLike | None) -> Model:
    """Every row must be a distribution."""
    first = _distributions("start", start, (None,))
    if (states := len(first)) > MOST_STATES:
        raise InputError(f"the model has {states:,} states, and the limit is {MOST_STATES:,}")
    steps = _distributions("transitions", transitions, (states, states))
    return Model(first, steps, None if emissions is None else _distributions("emissions", emissions, (states, None)))


def _distributions(name: str, given: Any, shape: tuple[int | None, ...]) -> Floats:
    try:
        values = np.ascontiguousarray(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    if values.ndim != len(shape) or any(size not in (None, had) for size, had in zip(shape, values.shape, strict=True)):
        wanted = " x ".join(str(size or ("symbols" if axis else "states")) for axis, size in enumerate(shape))
        raise InputError(f"{name} must have the shape {wanted}, not {values.shape}")
    if not values.min(initial=0) >= 0:
        hint = "; give probabilities, not their logarithms" if values.max() <= 0 else ""
        where = np.argwhere(~(values >= 0))[0]
        raise InputError(f"{name}{where.tolist()} is {values[*where]}, which is not a probability{hint}")
    totals = values.sum(axis=-1, keepdims=True).ravel().tolist()
    if wrong := [row for row, total in enumerate(totals) if abs(total - 1) > _TOLERANCE]:
        subject = name if values.ndim == 1 else f"row {wrong[0]} of {name}"
        hint = "; is it transposed?" if values.ndim == 2 and abs(values.sum(axis=0) - 1).max() <= _TOLERANCE else ""
        raise InputError(f"{subject} adds up to {totals[wrong[0]]:.6g}, not 1{hint}")
    return values


def logarithms(linear: Floats) -> Floats:
    """Zero becomes minus infinity."""
    logs = np.empty(linear.shape)
    rows = logs.reshape(-1, linear.shape[-1])
    take_logs(len(rows), linear.reshape(rows.shape), rows)
    return logs


def flattened(emissions: Floats) -> Floats:
    """As the `table` of `Sequences`."""
    table = np.zeros(emissions.size + PADDING)
    table[:-PADDING].reshape(emissions.shape[::-1])[:] = emissions.T
    return table


def padded(values: Floats, width: int, fill: float = -np.inf) -> Floats:
    """With the last axis filled up to a multiple of `width`."""
    out = ln.full((*values.shape[:-1], -(-values.shape[-1] // width) * width), fill, np.float64)
    out[..., : values.shape[-1]] = values
    return out


def tiled(matrix: Floats, width: int, fill: float = -np.inf) -> Floats:
    """The matrix as (tiles, rows, width)."""
    tiles = ln.empty((-(-len(matrix) // width), len(matrix), width), np.float64)
    whole, rest = divmod(len(matrix), width)
    tiles[:whole] = matrix[:, : whole * width].reshape(len(matrix), whole, width).swapaxes(0, 1)
    tiles[whole:, :, :rest] = matrix[:, whole * width :]
    tiles[whole:, :, rest:] = fill
    return tiles


def chain(log_start: Floats, log_steps: Floats, width: int) -> Chain:
    return Chain(len(log_start), padded(log_start, width), tiled(log_steps, width))
