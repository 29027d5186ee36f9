"""The best local path with any number of segments: MSV without gaps, and the Viterbi filter with them.

    M(i, k) = max(B + start(k), X(i - 1, k - 1)) + score(k, x_i)
    X(i, k) = max(M(i, k) + match_on(k), I(i, k), D(i, k))
    I(i + 1, k) = max(M(i, k) + insert_open(k), I(i, k) + insert_on(k))
    D(i, k + 1) = max(M(i, k) + delete_open(k), D(i, k) + delete_on(k))
    B = begin + max(0, E - restart), where E is the best M of the rows so far

Scores are saturating int16. A lane holds a stripe of consecutive nodes, so a run of deletes that leaves a stripe is
not seen by the next lane until the row is done. It is carried into the next row's pass, not given a pass of its own.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work2
from biolanes.protein.kernels.scores import (
    DELETE_MATTERS,
    DELETE_ON,
    DELETE_OPEN,
    INSERT_ON,
    INSERT_OPEN,
    LOWEST,
    MATCH_ON,
    START,
    STEPS,
)

_FLOOR, _X, _I, _CELLS = range(4)


class Stripes(NamedTuple):
    """Model m has vectors first[m] up to first[m + 1]. With Q of them, lane l of vector q is node l Q + q."""

    first: Array1[np.int64]
    scores: Array3[np.int16]  # (symbols, vectors, lanes)
    steps: Array2[np.int16]  # (vectors * 7, lanes)


class Paths(NamedTuple):
    """One entry for each comparison."""

    model: Array1[np.int32]
    start: Array1[np.int32]  # of the target in the residues
    length: Array1[np.int32]
    begin: Array1[np.int32]


def _ungapped_row(
    scores: Array2[np.int16], floor: ln.Vector, row: Array2[np.int16], depth: int, peak: ln.Vector
) -> ln.Vector:
    diagonal = ln.shift(ln.load(row, depth - 1), LOWEST)
    for q in range(depth):
        match = ln.add_saturated(ln.maximum(diagonal, floor), ln.load(scores, q))
        peak, diagonal = ln.maximum(peak, match), ln.load(row, q)
        ln.store(row, q, match)
    return peak


def _gapped_row(
    scores: Array2[np.int16],
    steps: Array2[np.int16],
    row: Array2[np.int16],
    depth: int,
    diagonal: ln.Vector,
    carry: ln.Vector,
    peak: ln.Vector,
) -> tuple[ln.Vector, ln.Vector, ln.Vector]:
    """The new peak, X at each stripe's last node, and the delete score that leaves each stripe."""
    delete = through = ln.splat(LOWEST, np.int16)
    for q in range(depth):
        step, cell = q * STEPS, q * _CELLS
        match = ln.add_saturated(ln.maximum(diagonal, ln.load(row, cell + _FLOOR)), ln.load(scores, q))
        peak, insert, delete_on = ln.maximum(peak, match), ln.load(row, cell + _I), ln.load(steps, step + DELETE_ON)
        diagonal, carry = ln.maximum(ln.load(row, cell + _X), carry), ln.add_saturated(carry, delete_on)
        through = ln.maximum(ln.add_saturated(match, ln.load(steps, step + MATCH_ON)), ln.maximum(insert, delete))
        opened = ln.add_saturated(match, ln.load(steps, step + INSERT_OPEN))
        ln.store(row, cell + _X, through)
        ln.store(row, cell + _I, ln.maximum(opened, ln.add_saturated(insert, ln.load(steps, step + INSERT_ON))))
        delete = ln.maximum(
            ln.add_saturated(match, ln.load(steps, step + DELETE_OPEN)), ln.add_saturated(delete, delete_on)
        )
    return peak, through, delete


def _carry_deletes(leaving: ln.Vector, across: ln.Vector, matters: ln.Vector) -> ln.Vector:
    """The delete score that enters each stripe, where crossing a whole stripe costs `across`."""
    carry = ln.shift(leaving, LOWEST)
    while True:
        farther = ln.shift(ln.add_saturated(carry, across), LOWEST)
        if not ln.any_of(farther > ln.maximum(carry, matters)):
            return carry
        carry = ln.maximum(carry, farther)


@ln.kernel(lanes=np.int16, constants={"gapped": (0, 1)})
def best_paths(
    item: int,
    gapped: int,
    stripes: Stripes,
    residues: Array1[np.uint8],
    paths: Paths,
    restart: int,
    ceiling: int,
    row: Work2[np.int16],
    best: Array1[np.int32],
) -> None:
    """best[item] = E, or some value of `ceiling` or more. `row` has room for 3 vectors for each of the model's."""
    first = stripes.first[paths.model[item]]
    depth, steps = stripes.first[paths.model[item] + 1] - first, stripes.steps[first * STEPS :]
    peak = diagonal = carry = ln.splat(LOWEST, np.int16)
    for cell in range(depth * _CELLS):
        ln.store(row, cell, LOWEST)
    to_last = across = ln.splat(0, np.int16)
    for q in range(depth if gapped else 0):
        to_last, across = across, ln.add_saturated(across, ln.load(steps, q * STEPS + DELETE_ON))

    i, end, reached = int(paths.start[item]), paths.start[item] + paths.length[item], restart
    while i < end and reached < ceiling:  # once for each rise of B, which few targets have
        begin, limit = ln.splat(paths.begin[item] + reached - restart, np.int16), ln.splat(reached, np.int16)
        matters = ln.add_saturated(begin, ln.load(steps, DELETE_MATTERS))
        for q in range(depth if gapped else 0):
            ln.store(row, q * _CELLS + _FLOOR, ln.add_saturated(begin, ln.load(steps, q * STEPS + START)))
        while i < end and not ln.any_of(peak > limit):
            scores = stripes.scores[residues[i]][first:]
            if gapped:
                peak, through, leaving = _gapped_row(scores, steps, row, depth, diagonal, carry, peak)
                carry = _carry_deletes(leaving, across, matters)
                diagonal = ln.shift(ln.maximum(through, ln.add_saturated(carry, to_last)), LOWEST)
            else:
                peak = _ungapped_row(scores, begin, row, depth, peak)
            i += 1
        reached = int(ln.largest(peak))
    best[item] = ln.largest(peak)
