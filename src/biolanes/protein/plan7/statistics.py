"""HMMER2's P-values. Scores are float32 bits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.kernels.plan7_scores import LN_2

_SMALL = 1e-7
_LEAST_EXPONENT, _MOST_EXPONENT = -math.log(-math.log(2.0**-52)), 2.3 * 308


def gumbel_tail(bits: NDArray[np.float32], mu: Any, slope: Any) -> NDArray[np.float64]:
    """The chance that a random sequence scores at least as much."""
    exponent = (bits - np.float32(mu)).astype(np.float64) * slope
    expected = np.exp(-np.clip(exponent, _LEAST_EXPONENT - 1, _MOST_EXPONENT))
    return np.where(exponent >= _MOST_EXPONENT, 0, np.where(expected < _SMALL, expected, 1 - np.exp(-expected)))


def p_values(bits: NDArray[np.float32], calibration: NDArray[np.float64]) -> NDArray[np.float64]:
    """The lesser of the Gumbel tail and the bound 1 / (1 + 2^bits). `calibration` is (..., 2), with NaN for none."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        bound = 1 / (1 + np.exp(bits.astype(np.float64) * LN_2))
        return np.fmin(bound, gumbel_tail(bits, calibration[..., 0], calibration[..., 1]))
