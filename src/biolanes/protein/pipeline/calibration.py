"""E-value parameters for models, from the scores of random sequences (Eddy 2008, PLoS Comput Biol 4:e1000069)."""

import dataclasses
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.protein import statistics
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.pipeline import filters, forward
from biolanes.protein.pipeline.kernels.rng import MULTIPLIER, first_random_state
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import SEQUENCE_PADDING, Calibration, Model, SequenceBlock

Doubles = NDArray[np.float64]

_HIGHEST_BITS = (255 - 190) / 3, (32767 - 12000) / 500, math.inf  # where each stage's numbers overflow
_STEP_NODES = 1000  # a longer model has its sequences shared among the threads
_MOST_PARTS = 12


class CalibrationOptions(NamedTuple):
    """The number and length of the random sequences for MSV, Viterbi and Forward. The defaults are HMMER's."""

    counts: tuple[int, ...] = (200, 200, 200)
    lengths: tuple[int, ...] = (200, 200, 100)
    tail: float = 0.04  # the share of Forward scores that is taken to be exponential
    seed: int = 42


def calibrated(model: Model) -> Model:
    """The model with the calibration that HMMER gives it by default."""
    return calibrate([model], CalibrationOptions())[0]


def calibrate(models: Sequence[Model], options: CalibrationOptions) -> list[Model]:
    """Return a few models of one alphabet with their calibrations. All are scored on the same random sequences.

    lambda is log 2 + 1.44 / (the model's relative entropy). With it fixed, mu is fitted to the MSV and Viterbi scores
    by maximum likelihood. tau is placed so that the exponential tail meets a Gumbel fit of the Forward scores.
    """
    pack = ProfilePack(models)
    blocks = _random_blocks(models[0].alphabet, options)

    def score(step: tuple[int, int, int]) -> Doubles:
        """The bit scores, as (models, sequences), of one stage on one part of that stage's sequences."""
        stage, part, parts = step
        block = blocks[stage]
        first, last = (len(block) * bound // parts for bound in (part, part + 1))
        if stage == 0:
            nats = filters.msv_scores(pack, block, first, last, np.full(len(models), -np.inf))[1]
        else:
            model, target = np.divmod(np.arange(len(models) * (last - first)), last - first)
            pairs = filters.ModelTargetPairs.of(block, model, first + target)
            nats = (
                filters.viterbi_scores(pack, block, pairs)
                if stage == 1
                else forward.forward_scores(pack, block, pairs)[0]
            )
        return _bits(nats, options.lengths[stage], _HIGHEST_BITS[stage]).reshape(len(models), -1)

    parts = min(1 + int(pack.nodes.max()) // _STEP_NODES, *options.counts, _MOST_PARTS)
    scores = list((flow.map if parts > 1 else map)(score, product(range(3), range(parts), [parts])))
    msv, viterbi, forward_bits = (np.hstack(scores[first : first + parts]) for first in range(0, len(scores), parts))
    slope = math.log(2) + 1.44 / np.maximum([information(model) for model in models], 1e-3)
    forward_slope = _gumbel_slope(forward_bits)
    tail_start = _gumbel_location(forward_bits, forward_slope) - math.log(-math.log(1 - options.tail)) / forward_slope
    tau = tail_start + math.log(options.tail) / slope
    values = np.array([_gumbel_location(msv, slope), slope, _gumbel_location(viterbi, slope), slope, tau, slope])
    fits = values.astype(np.float32).T.tolist()
    return [dataclasses.replace(model, calibration=Calibration(*fit)) for model, fit in zip(models, fits, strict=True)]


def information(model: Model) -> float:
    """The relative entropy of the match states in bits, summed over the nodes."""
    match = model.match[1:]
    odds = np.where(match > 0, match / np.array(model.alphabet.background, np.float32), 1)
    by_node = np.zeros(model.nodes, np.float32)
    for terms in (match * np.log2(odds, dtype=np.float64)).T:
        by_node += terms  # rounded to float32 at each step, as in HMMER
    return float(by_node.sum(dtype=np.float64))


@lru_cache(4)
def _random_blocks(alphabet: Alphabet, options: CalibrationOptions) -> list[SequenceBlock]:
    """The sequences for the three stages, drawn from the background in one stream."""
    sizes = np.multiply(options.counts, options.lengths)
    # n steps of x -> a x + 1 give a^n x + (a^(n-1) + ... + 1), all modulo 2^32.
    powers = np.cumprod(np.full(sizes.sum(), MULTIPLIER, np.uint32), dtype=np.uint32)
    states = powers * np.uint32(first_random_state(options.seed)) + (powers.cumsum(dtype=np.uint32) - powers + 1)
    cumulative = np.cumsum(np.array(alphabet.background, np.float32), dtype=np.float64)
    residues = np.searchsorted(cumulative / cumulative[-1], states / 2**32, side="right").astype(np.uint8)
    blocks = []
    for part, count, length in zip(
        np.split(residues, sizes.cumsum()[:-1]), options.counts, options.lengths, strict=True
    ):
        padded = np.append(part, np.zeros(SEQUENCE_PADDING, np.uint8))
        steps = np.arange(count + 1, dtype=np.int64)
        blocks.append(SequenceBlock(0, padded, steps * length, b"\0\0" * count, steps * 2))
    return blocks


def _bits(nats: NDArray[np.float32], length: int, highest: float) -> Doubles:
    """Convert raw scores to bits against the null model. A score that overflowed counts as `highest` bits."""
    held = np.where(np.isposinf(nats), np.float32(highest * math.log(2)), np.maximum(nats, -1000))
    return (held - statistics.null_score(np.array([length]))).astype(np.float64) / math.log(2)


def _gumbel_location(scores: Doubles, slope: Doubles) -> Any:
    """For each row, the maximum-likelihood location for a known slope."""
    lowest = scores.min(axis=1)
    return lowest - np.log(np.exp(-slope[:, None] * (scores - lowest[:, None])).mean(axis=1)) / slope


def _gumbel_slope(scores: Doubles) -> Doubles:
    """For each row, the maximum-likelihood slope: Newton's method from the moments, stopped where HMMER stops it."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    above_lowest = centred - centred.min(axis=1, keepdims=True)
    slope = math.pi / np.sqrt(6 * np.maximum((centred**2).sum(axis=1) / max(scores.shape[1] - 1, 1), 1e-6))
    for _ in range(100):
        weights = np.exp(-slope[:, None] * above_lowest)
        weights /= weights.sum(axis=1, keepdims=True)
        mean = (centred * weights).sum(axis=1)
        gradient = 1 / slope + mean
        variance = ((centred - mean[:, None]) ** 2 * weights).sum(axis=1)
        if not (unconverged := np.abs(gradient) >= 1e-5).any():
            break
        slope = np.maximum(slope + unconverged * gradient / (variance + slope**-2), 1e-3)
    return slope
