"""Null scores, bit scores and P-values (Eddy 2008, PLoS Comput Biol 4:e1000069).

Each step is rounded to float32 or to float64 where HMMER rounds it, so that the results have the same bits.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_NULL2_PRIOR = 1 / 256


def log(x: Any) -> NDArray[np.float64]:
    """The natural logarithm in double precision, as C's `log` takes it of a float."""
    return np.log(x, dtype=np.float64)


def stay_probability(length: NDArray[Any], others: int) -> Floats:
    """The self-loop of a state that emits a share of a target: length / (length + others).

    `others` is 1 for the null model, and 3 for the flanks N, J and C of a multihit profile.
    """
    return length.astype(np.float32) / (length + others).astype(np.float32)


def null_score(length: NDArray[Any]) -> Floats:
    """The score of the null model's transitions for a target of this length, in nats."""
    stay = stay_probability(length, 1).astype(np.float64)
    # From 2^24 residues on, float32 can't tell the probability from 1.
    stay = np.where(stay < 1, stay, length / (length + 1))
    return (length * np.log(stay) + np.log(1 - stay)).astype(np.float32)


def bits(score: Floats, null: Floats) -> Floats:
    """The bit score, from a raw score and the null model's score in nats."""
    return ((score - null).astype(np.float64) / math.log(2)).astype(np.float32)


def gumbel_threshold(p: float, mu: Any, slope: Any) -> NDArray[np.float64]:
    """The lowest MSV or Viterbi bit score whose P-value is at most p, under a Gumbel distribution.

    `slope` is lambda. If p is negative the result is NaN, which not even an overflowed score reaches.
    """
    if p >= 1:
        reduced = -math.inf
    elif p > 0:
        reduced = -math.log(-math.log1p(-p))
    else:
        reduced = math.inf if p == 0 else math.nan
    return mu + reduced / slope


def log_p(score: Floats, tau: Any, slope: Any) -> NDArray[np.float64]:
    """The logarithm of a Forward bit score's P-value, from the exponential tail that starts at `tau`."""
    return np.where(score < tau, 0.0, -slope * (score - tau))


def null2_bias(log_odds: Floats) -> Floats:
    """What the null2 correction takes off a score: ln(1 + prior x odds), in nats.

    HMMER reads this sum from a table that has steps of 0.001 and ends at 15.7, so it is rounded in the same way here.
    """
    x = (log_odds.astype(np.float64) + math.log(_NULL2_PRIOR)).astype(np.float32)
    step = np.trunc(np.abs(x) * np.float32(1000)).astype(np.float64)
    tabled = np.log(1 + np.exp(-step / 1000)).astype(np.float32)
    return np.maximum(x, 0) + np.where(np.abs(x) < np.float32(15.7), tabled, 0)
