"""HMMER2's P-values. Scores are float32 bits."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.protein.hmmer2.kernels.scores import LN_2


def gumbel_tail(bits: NDArray[np.float32], mu: ArrayLike, slope: ArrayLike) -> NDArray[np.float64]:
    """P(S > bits) = 1 - exp(-exp(-slope (bits - mu))), the survival function of the Gumbel distribution."""
    with np.errstate(all="ignore"):
        excess = (bits - np.asarray(mu, np.float32)).astype(np.float64)
        tail = -np.expm1(-np.exp(-np.asarray(slope, np.float64) * excess))
    # HMMER2 prints 0 for a tail that is too small to be a normal number.
    return np.where(tail < np.finfo(np.float64).smallest_normal, 0.0, tail)


def p_values(bits: NDArray[np.float32], calibration: NDArray[np.float64]) -> NDArray[np.float64]:
    """The lesser of the Gumbel tail and 1 / (1 + 2^bits), a bound that holds for any log-odds score.

    The last axis of `calibration` is (mu, slope). A model that has NaN there gets the bound.
    """
    with np.errstate(all="ignore"):
        bound = 1 / (1 + np.exp(bits.astype(np.float64) * LN_2))
    return np.fmin(bound, gumbel_tail(bits, calibration[..., 0], calibration[..., 1]))
