"""The score of each column of an alignment, as nhmmer's --aliscoresout gives it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.protein import statistics
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MI, MM, Model
from biolanes.protein.statistics import Floats

_LOG_SERIES = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)


def _log(odds: Floats) -> Floats:
    """The logarithm by the polynomial of the Cephes library, whose last bit can show in the third decimal."""
    mantissa, exponent = np.frexp(odds)
    is_small = mantissa < np.float32(math.sqrt(0.5))
    x = mantissa - 1 + mantissa * is_small
    power = (exponent - is_small).astype(np.float32)
    square = x * x
    rest = np.polyval(np.array(_LOG_SERIES, np.float32), x) * x * square + power * np.float32(-2.12194440e-4)
    return np.where(odds > 0, x + (rest - square / 2) + power * np.float32(0.693359375), np.float32(-np.inf))


class ColumnScorer:
    """A match scores its emission and M -> M. A gap's whole cost stands at its last column, and -inf at the others."""

    def __init__(self, model: Model) -> None:
        tables = ProfilePack([model]).tables
        self._emissions = _log(tables.odds)
        with np.errstate(divide="ignore"):
            self._transitions = statistics.log(tables.transitions)

    def bits(self, columns: NDArray[Any], first_node: int) -> NDArray[np.float64]:
        state = columns["state"]
        node = first_node - 2 + (state != INSERT).cumsum()  # from 0
        out = self._transitions
        arriving = np.where(node > 0, out[node - 1, MM], 0)
        nats = np.where(state == MATCH, self._emissions[node, columns["residue"]] + arriving, -np.inf).astype(
            np.float32
        )
        cost = np.float32(0)
        for at in np.flatnonzero(state != MATCH).tolist():
            opening, extending, closing = (MI, II, IM) if state[at] == INSERT else (MD, DD, DM)
            is_open = state[at - 1] == state[at]
            cost = np.float32(cost + out[node[at - 1], extending] if is_open else out[node[at - 1], opening])
            if state[at + 1] != state[at]:
                nats[at] = cost + (out[node[at], closing] - out[node[at], MM])
        return nats * np.float64(math.log2(math.e))
