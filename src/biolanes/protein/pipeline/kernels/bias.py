"""HMMER's bias filter (Eddy 2011): how well a null model with patches of biased composition explains a target.

It is the Forward score of a two-state HMM, with one comparison in each lane:

    plain(i) = plain(i-1) stay_plain + biased(i-1) leave_biased
    biased(i) = (plain(i-1) leave_plain + biased(i-1) stay_biased) odds(x_i)

The plain state emits the background, and stays for the target's length on average. The biased state emits the model's
mean composition, and stays for an eighth of its nodes. Each row is divided by its larger value.

The logarithms of those divisors take most of the time, and HMMER's rounding needs them all. An *estimate* divides only
every 16th row, and `error_bound` says how far it can lie from HMMER's score.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.scores import SYMBOLS


class BiasTargets(NamedTuple):
    """Each table is (vectors, lanes). The first lane of a vector has its longest target."""

    model: Array2[np.int32]
    start: Array2[np.int32]
    length: Array2[np.int32]
    nodes: Array2[np.int32]


def error_bound(estimate: NDArray[np.float32], length: NDArray[np.int32]) -> NDArray[np.float32]:
    """The most by which an estimate can differ from the exact score, in nats.

    Let u = 2^-24 and P = |score| + 16. No running total passes P: it is above -2, that of a path that stays plain, and
    any path can finish by turning plain, at a cost of log(M / 8 + 1) + 2 < 16. All terms are positive, so a row's four
    roundings move the score by at most 4 u. The logarithm of a divisor, at most 2 P, and its addition to the total
    move it by 3 P u in each row of the exact score, and by 9 P u in each 16th row of the estimate, and at its end.
    This leaves out terms in (L u)^2, so a very long target gets a bound that says nothing.
    """
    bound = 5 * 2.0**-24 * (np.abs(estimate) + 16) * (length + 4)
    return np.where(length < 100_000, bound, 1e9).astype(np.float32)


def _log(x: ln.Vector, exact: int) -> ln.Vector:
    return ln.convert(ln.log(ln.convert(x, np.float64)), np.float32) if exact else ln.log(x)


@ln.kernel(lanes=np.float32, constants={"exact": (0, 1)})
def composition_scores(
    item: int,
    exact: int,
    odds: Array2[np.float32],
    residues: Array1[np.uint8],
    targets: BiasTargets,
    scores: Array2[np.float32],
) -> None:
    """The log-odds against the background, in nats. odds[model, symbol] is that of the biased state."""
    start = ln.load(targets.start, item)
    length = ln.load(targets.length, item)
    table = ln.load(targets.model, item) * SYMBOLS
    plain_run = ln.convert(length, np.float32)
    biased_run = ln.convert(ln.load(targets.nodes, item), np.float32) / 8
    stay_plain = plain_run / (plain_run + 1)
    leave_plain = 1 - stay_plain
    stay_biased = biased_run / (biased_run + 1)
    leave_biased = 1 / (biased_run + 1)

    plain = ln.splat(0.999, np.float32)
    biased = ln.splat(0.001, np.float32)
    total = ln.splat(0, np.float32)
    ending = ln.splat(1, np.float32)
    for i in range(0, targets.length[item, 0], 4):
        symbol, second, third, fourth = ln.gather_rows(residues, start + ln.minimum(length, i), 4)
        for j in range(4):
            biased *= ln.gather(odds, table + ln.convert(symbol, np.int32))
            symbol = second
            second = third
            third = fourth
            inside = length > i + j
            if exact or (j == 3 and i % 16 == 12):
                larger = ln.maximum(plain, biased)
                plain = plain / larger
                biased = biased / larger
                total = ln.select(inside, total + _log(larger, exact), total)
            ending = ln.select(inside, plain + biased, ending)
            next_plain = plain * stay_plain + biased * leave_biased
            biased = plain * leave_plain + biased * stay_biased
            plain = next_plain
    ln.store(scores, item, total + _log(ending, exact))
