"""HMMER's fast random numbers: the linear congruential generator x -> 69069 x + 1, modulo 2^32.

The state is also the random number: x / PERIOD is uniform in [0, 1).
"""

import os
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.protein.pipeline.kernels.sums import add_compensated

MULTIPLIER = 69069
PERIOD = 1 << 32

_MARGIN = 1e-6  # Normalising a few float32 weights can't move a boundary between them by this share of their sum.
ZERO = np.float32(0)

_LEAPS = range(65)  # up to the most lanes that a vector has
_MULTIPLIERS = np.array([pow(MULTIPLIER, n, PERIOD) for n in _LEAPS], np.uint32)
_INCREMENTS = np.array([(MULTIPLIER**n - 1) // (MULTIPLIER - 1) % PERIOD for n in _LEAPS], np.uint32)


class Generator(NamedTuple):
    """After n draws, the state x has become x multipliers[n] + increments[n]."""

    first_state: int
    multipliers: Array1[np.uint32] = _MULTIPLIERS
    increments: Array1[np.uint32] = _INCREMENTS


def first_random_state(seed: int) -> int:
    """HMMER scrambles the seed, with two constants, by Bob Jenkins' 96-bit mix. A seed of 0 asks for any state."""
    words = [seed or int.from_bytes(os.urandom(4)), 87654321, 12345678]
    for turn, shift in enumerate((13, -8, 13, 12, -16, 5, 3, -10, 15)):
        this, following, last = (words[(turn + later) % 3] for later in range(3))
        words[turn % 3] = ((this - following - last) ^ (last >> shift if shift > 0 else last << -shift)) % PERIOD
    return words[2] or 42


def draw(state: int) -> int:
    return (state * MULTIPLIER + 1) & (PERIOD - 1)


def leap(generator: Generator, state: int, draws: int) -> int:
    """The state after so many draws, which may be as many as a vector has lanes."""
    return (state * int(generator.multipliers[draws]) + int(generator.increments[draws])) & (PERIOD - 1)


def next_draws(generator: Generator, state: int) -> ln.Vector:
    """The following states, one in each lane."""
    return ln.load(generator.multipliers, 1) * np.uint32(state) + ln.load(generator.increments, 1)


def _choose_exactly(random: int, weights: tuple[np.float32, ...]) -> int:
    """HMMER normalises the weights by their Kahan sum in float32, and then once more as it adds them up in float64."""
    total = ZERO
    lost = ZERO
    for weight in weights:
        total, lost = add_compensated(total, lost, weight)
    norm = np.float64(0)
    for weight in weights:
        norm += weight / total
    reached = np.float64(0)
    for choice in range(3):
        reached += weights[choice] / total
        if random / PERIOD < reached / norm:
            return choice
    return 3


def choose(random: int, a: np.float32, b: np.float32, c: np.float32 = ZERO, d: np.float32 = ZERO) -> int:
    """Which of the weights the random number falls in, from 0. Only one near a boundary needs HMMER's own rounding."""
    first = np.float64(a)
    second = first + b
    third = second + c
    total = third + d
    point = total * random / PERIOD
    if min(abs(point - first), abs(point - second), abs(point - third)) < total * _MARGIN:
        return _choose_exactly(random, (a, b, c, d))
    return int(point > first) + int(point > second) + int(point > third)


def sure_range(below: np.float32, weight: np.float32, above: np.float32) -> tuple[np.float64, np.float64]:
    """The random numbers that choose `weight` whatever the rounding: the lowest, and how many (negative if none)."""
    scale = PERIOD / (np.float64(below) + weight + above)
    return below * scale + _MARGIN * PERIOD, weight * scale - 2 * _MARGIN * PERIOD
