"""Gives a model that was read without E-value parameters the ones that HMMER gives it, from random sequences."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import Alphabet
from biolanes.protein.records import SEQUENCE_PADDING, Calibration, Model, SequenceBlock

Scorer = Callable[[SequenceBlock], NDArray[np.float32]]
"""Each sequence's score at one stage of the search: in nats, before the null is taken off, infinite if it overflows."""

_SEQUENCES = 200
_LENGTHS = 200, 200, 100  # for MSV, Viterbi and Forward
_HIGHEST_BITS = (255 - 190) / 3, (32767 - 12000) / 500, math.inf  # where each stage's numbers overflow
_TAIL = 0.04  # the share of Forward scores that is taken to be exponential

_MULTIPLIER, _FIRST_STATE = 69069, 1265258399  # HMMER's generator as its fixed seed, 42, leaves it


def calibrate(model: Model, msv: Scorer, viterbi: Scorer, forward: Scorer) -> Model:
    """The model with its calibration (Eddy 2008, PLoS Comput Biol 4:e1000069). The scorers are bound to the model."""
    slope = _slope(model)
    msv_bits, viterbi_bits, forward_bits = (
        _bits(score(block), length, highest)
        for score, block, length, highest in zip(
            (msv, viterbi, forward), _random_blocks(model.alphabet), _LENGTHS, _HIGHEST_BITS, strict=True
        )
    )
    fitted = _gumbel_slope(forward_bits)
    tail_start = _gumbel_location(forward_bits, fitted) - math.log(-math.log(1 - _TAIL)) / fitted
    tau = tail_start + math.log(_TAIL) / slope
    values = _gumbel_location(msv_bits, slope), slope, _gumbel_location(viterbi_bits, slope), slope, tau, slope
    return dataclasses.replace(model, calibration=Calibration(*np.array(values, np.float32).tolist()))


@cache
def _random_blocks(alphabet: Alphabet) -> list[SequenceBlock]:
    """The sequences for the three stages, drawn from the background in one stream."""
    # n steps of x -> a x + 1 give a^n x + (a^(n-1) + ... + 1), all modulo 2^32.
    powers = np.cumprod(np.full(_SEQUENCES * sum(_LENGTHS), _MULTIPLIER, np.uint32), dtype=np.uint32)
    states = powers * np.uint32(_FIRST_STATE) + (np.cumsum(powers, dtype=np.uint32) - powers + np.uint32(1))
    cumulative = np.cumsum(np.array(alphabet.background, np.float32), dtype=np.float64)
    residues = np.searchsorted(cumulative / cumulative[-1], states / 2**32, side="right").astype(np.uint8)
    counts = np.arange(_SEQUENCES + 1, dtype=np.int64)
    return [
        SequenceBlock(0, np.pad(part, (0, SEQUENCE_PADDING)), counts * length, b"\0\0" * _SEQUENCES, counts * 2)
        for part, length in zip(np.split(residues, np.cumsum(_LENGTHS[:-1]) * _SEQUENCES), _LENGTHS, strict=True)
    ]


def _slope(model: Model) -> float:
    """ln 2, corrected for the model's information content in bits."""
    match = model.match[1:]
    odds = np.where(match > 0, match / np.array(model.alphabet.background, np.float32), 1)
    information = np.zeros(model.nodes, np.float32)
    for terms in (match * np.log2(odds, dtype=np.float64)).T:
        information += terms  # rounded to float32 at each step, as in HMMER
    return math.log(2) + 1.44 / max(information.sum(dtype=np.float64), 1e-3)


def _bits(nats: NDArray[np.float32], length: int, highest: float) -> NDArray[np.float64]:
    stay = float(np.float32(length / (length + 1)))
    null = np.float32(length * math.log(stay) + math.log(1 - stay))
    held = np.where(np.isposinf(nats), np.float32(highest * math.log(2)), nats)
    return (held - null).astype(np.float64) / math.log(2)


def _gumbel_location(scores: NDArray[np.float64], slope: float) -> float:
    """The maximum-likelihood location for a known slope."""
    lowest = scores.min()
    return float(lowest - np.log(np.exp(-slope * (scores - lowest)).mean()) / slope)


def _gumbel_slope(scores: NDArray[np.float64]) -> float:
    """The maximum-likelihood slope: Newton's method from the moment estimate, stopped where HMMER stops it."""
    centred = scores - scores.mean()
    slope = math.pi / math.sqrt(6 * max(centred.var(ddof=1), 1e-6))
    for _ in range(100):
        weights = np.exp(-slope * (centred - centred.min()))
        mean = np.average(centred, weights=weights)
        if abs(gradient := 1 / slope + mean) < 1e-5:
            break
        slope = max(slope + gradient / (np.average((centred - mean) ** 2, weights=weights) + slope**-2), 1e-3)
    return float(slope)
