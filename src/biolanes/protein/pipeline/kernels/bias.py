"""HMMER's bias filter (Eddy 2011): how well a null model with patches of biased composition explains a target.

It is the Forward score of a two-state HMM, with one comparison in each lane:

    plain(i) = plain(i-1) stay_plain + biased(i-1) leave_biased
    biased(i) = (plain(i-1) leave_plain + biased(i-1) stay_biased) odds(x_i)

The plain state emits the background, and stays for the target's length on average. The biased state emits the model's
mean composition, and stays for an eighth of its nodes. Each row is divided by its larger value.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.scores import SYMBOLS


class BiasTargets(NamedTuple):
    """Each table is (vectors, lanes). The first lane of a vector has its longest target."""

    model: Array2[np.int32]
    start: Array2[np.int32]
    length: Array2[np.int32]
    nodes: Array2[np.int32]


def _log(x: ln.Vector) -> ln.Vector:
    return ln.convert(ln.log(ln.convert(x, np.float64)), np.float32)


@ln.kernel(lanes=np.float32)
def composition_scores(
    item: int,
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
            larger = ln.maximum(plain, biased)
            inside = length > i + j
            plain = plain / larger
            biased = biased / larger
            total = ln.select(inside, total + _log(larger), total)
            ending = ln.select(inside, plain + biased, ending)
            next_plain = plain * stay_plain + biased * leave_biased
            biased = plain * leave_plain + biased * stay_biased
            plain = next_plain
    ln.store(scores, item, total + _log(ending))
