"""A model's probabilities: checked, and laid out for the kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.markov.kernels.layout import PADDING, take_logs

MOST_STATES = 2**15
_TOLERANCE = 1e-4  # of a distribution's total, so that float32 and a table printed to five digits pass
_SECONDS_PER_TRANSITION = 1.5e-10
_EMISSION_COST = 16  # a state's other work at each step, in transitions

Floats = NDArray[np.float64]


class Model(NamedTuple):
    """A hidden Markov model, as probabilities."""

    start: Floats  # (states,)
    transitions: Floats  # (states, states): row i has the probabilities of the state after i
    emissions: Floats | None  # (states, symbols)


def estimated_seconds(states: int, steps: int) -> float:
    """About how long one core takes for one pass over so many steps."""
    return steps * states * (states + _EMISSION_COST) * _SECONDS_PER_TRANSITION


def checked_model(start: ArrayLike, transitions: ArrayLike, emissions: ArrayLike | None) -> Model:
    """Raises `InputError` unless the shapes agree and every row is a probability distribution."""
    start = _distributions("start", start, (None,))
    if (states := len(start)) > MOST_STATES:
        raise InputError(f"the model has {states:,} states, and the limit is {MOST_STATES:,}")
    transitions = _distributions("transitions", transitions, (states, states))
    if emissions is None:
        return Model(start, transitions, None)
    return Model(start, transitions, _distributions("emissions", emissions, (states, None)))


def _distributions(name: str, given: Any, shape: tuple[int | None, ...]) -> Floats:
    """An array whose rows each add up to 1. A size of None may be any."""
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
    """Natural logarithms, in which zero becomes minus infinity."""
    logs = np.empty(linear.shape)
    rows = logs.reshape(-1, linear.shape[-1])
    take_logs(len(rows), linear.reshape(rows.shape), rows)
    return logs


def emission_table(emissions: Floats) -> Floats:
    """Lays out an array of (states, symbols) as `Sequences.emissions`."""
    table = np.zeros(emissions.size + PADDING)
    table[:-PADDING].reshape(emissions.shape[::-1])[:] = emissions.T
    return table


def padded(logs: Floats, width: int) -> Floats:
    """The array with its last axis filled up to a multiple of `width` with minus infinity."""
    out = ln.full((*logs.shape[:-1], -(-logs.shape[-1] // width) * width), -np.inf, np.float64)
    out[..., : logs.shape[-1]] = logs
    return out


def tiled(matrix: Floats, width: int) -> Floats:
    """A square matrix as (tiles, rows, width): tiles of `width` columns, the last filled up with minus infinity."""
    tiles = ln.empty((-(-len(matrix) // width), len(matrix), width), np.float64)
    whole, rest = divmod(len(matrix), width)
    tiles[:whole] = matrix[:, : whole * width].reshape(len(matrix), whole, width).swapaxes(0, 1)
    tiles[whole:, :, :rest] = matrix[:, whole * width :]
    tiles[whole:, :, rest:] = -np.inf
    return tiles
