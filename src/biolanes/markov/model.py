"""A model's probabilities: checked, and laid out for the kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.markov.checks import Floats, distributions, numbers, sparse_distributions
from biolanes.markov.families import Family
from biolanes.markov.kernels.layout import PADDING, take_logs

MOST_STATES = 2**15
_SECONDS_PER_TRANSITION = 1.5e-10
_EMISSION_COST = 16  # a state's other work at each step, in transitions
_SPARSE_COST = 4  # the time of a transition that is stored as an edge, in dense transitions


class Model(NamedTuple):
    """A hidden Markov model, as probabilities."""

    start: Floats  # (states,)
    transitions: Any  # (states, states), dense or CSR, or (steps - 1, states, states). Row i is for the state after i.
    emissions: Floats | Family | None  # (states, symbols)


def estimated_seconds(states: int, steps: int, width: int | None = None) -> float:
    """About how long one core takes for one pass over so many steps, if a state has `width` transitions."""
    return steps * states * ((states if width is None else width) + _EMISSION_COST) * _SECONDS_PER_TRANSITION


def sparse_width(edges: int, states: int) -> int:
    """About what a state's share of so many edges costs, as a number of dense transitions."""
    return _SPARSE_COST * edges // states


def width_of(model: Model) -> int:
    """About what a state's transitions cost, as a number of dense ones."""
    states = len(model.start)
    return states if isinstance(model.transitions, np.ndarray) else sparse_width(model.transitions.nnz, states)


def checked_model(start: ArrayLike, transitions: Any, emissions: Any) -> Model:
    """Raises `InputError` unless the shapes agree and every row is a probability distribution."""
    start = distributions("start", start, (None,))
    states = len(start)
    if hasattr(transitions, "tocsr"):
        transitions = sparse_distributions("transitions", transitions, states)
    elif states > MOST_STATES:
        raise InputError(f"the model has {states:,} states, and the limit is {MOST_STATES:,} unless it is sparse")
    else:
        transitions = numbers("transitions", transitions)
        transitions = distributions("transitions", transitions, (None,) * (transitions.ndim == 3) + (states, states))
    if isinstance(emissions, Family):
        if emissions.states != states:
            raise InputError(f"the emissions have {emissions.states} states, and start has {states}")
    elif emissions is not None:
        emissions = distributions("emissions", emissions, (states, None))
    return Model(start, transitions, emissions)


def check_steps(model: Model, longest: int) -> None:
    """Transitions that vary must reach to the end of the longest sequence."""
    if model.transitions.ndim == 3 and len(model.transitions) < longest - 1:
        raise InputError(
            f"a sequence of {longest:,} steps needs {longest - 1:,} transition matrices, not {len(model.transitions):,}"
        )


def logarithms(linear: Floats) -> Floats:
    """Natural logarithms, in which zero becomes minus infinity."""
    logs = np.empty(linear.shape)
    rows = logs.reshape(-1, linear.shape[-1])
    take_logs(len(rows), linear.reshape(rows.shape), rows)
    return logs


def symbol_table(model: Model, *, log_space: bool) -> Floats | None:
    """`Sequences.emissions`, if the model has symbols. An extra symbol, which all states emit, marks missing steps."""
    if not isinstance(model.emissions, np.ndarray):
        return None
    states, symbols = model.emissions.shape
    table = np.zeros((symbols + 1) * states + PADDING)
    rows = table[:-PADDING].reshape(-1, states)
    rows[:-1] = model.emissions.T
    rows[-1] = 1
    if log_space:
        with np.errstate(divide="ignore"):
            np.log(rows, out=rows)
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
