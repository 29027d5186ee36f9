"""Null scores, bit scores and P-values, in the precision that HMMER has at each step."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_NULL2_PRIOR = 1 / 256


def log(x: Any) -> NDArray[np.float64]:
    return np.log(x, dtype=np.float64)


def stay_probability(length: NDArray[Any], others: int) -> Floats:
    """length / (length + others)."""
    return length.astype(np.float32) / (length + others).astype(np.float32)


def null_score(length: NDArray[Any]) -> Floats:
    """The length term of the null model, in nats."""
    stay = stay_probability(length, 1).astype(np.float64)
    # From 2^24 residues on, float32 can't tell the probability from 1.
    stay = np.where(stay < 1, stay, length / (length + 1))
    return (length * np.log(stay) + np.log(1 - stay)).astype(np.float32)


def bits(score: Floats, null: Floats) -> Floats:
    return ((score - null).astype(np.float64) / math.log(2)).astype(np.float32)


def gumbel_threshold(p: float, mu: Any, slope: Any) -> NDArray[np.float64]:
    """The lowest MSV or Viterbi score whose P-value is at most p. If none is, NaN, which not even infinity reaches."""
    reduced = -math.inf if p >= 1 else -math.log(-math.log1p(-p)) if p > 0 else math.inf if p == 0 else math.nan
    return mu + reduced / slope


def log_p(score: Floats, tau: Any, slope: Any) -> NDArray[np.float64]:
    """The logarithm of a Forward score's P-value."""
    return np.where(score < tau, 0.0, -slope * (score - tau))


def null2_bias(log_odds: Floats) -> Floats:
    """ln(1 + prior x odds) in nats. HMMER reads it from a table in steps of 0.001 that ends at 15.7."""
    x = (log_odds.astype(np.float64) + math.log(_NULL2_PRIOR)).astype(np.float32)
    step = np.trunc(np.abs(x) * np.float32(1000)).astype(np.float64)
    tabled = np.log(1 + np.exp(-step / 1000)).astype(np.float32)
    return np.maximum(x, 0) + np.where(np.abs(x) < np.float32(15.7), tabled, 0)
