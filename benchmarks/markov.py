"""`biolanes.markov` beside hmmlearn, on dense random models with 20 symbols, as Markdown tables.

    python benchmarks/markov.py [many] [one] [others]

Both run on one thread, in turns, and the best time of each counts. hmmlearn gets the sequences joined in one column.
So does biolanes, and also a list, which it has to join and split. The exit status is 1 if an answer differs or a target
is missed.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

from biolanes import markov

SYMBOLS, ITERATIONS = 20, 3

# States, sequences and their mean length.
MANY = [(2, 5000, 100), (2, 500, 2000), (3, 2000, 300), (5, 2000, 300), (8, 2000, 300), (16, 1000, 300), (24, 500, 300)]
MANY += [(40, 200, 300), (64, 200, 200), (200, 64, 100), (500, 32, 30), (1000, 32, 10)]
ONE = [(2, 1, 1_000_000), (8, 1, 300_000), (64, 1, 20_000), (256, 1, 2000), (1000, 1, 100), (2, 1, 100), (8, 1, 100)]
OTHERS = [(2, 2000, 100), (8, 500, 100), (64, 50, 100), (2, 1, 200_000), (8, 1, 50_000), (64, 1, 3000)]


class Case:
    def __init__(self, states: int, count: int, length: int) -> None:
        random = np.random.default_rng(states)
        shapes = (states, None), (states, states), (SYMBOLS, states)
        self.model = [random.dirichlet(np.ones(size), rows) for size, rows in shapes]
        self.lengths = random.integers(length // 2, length * 3 // 2 + 1, count) if count > 1 else np.array([length])
        self.sequences = [random.integers(SYMBOLS, size=size) for size in self.lengths]
        self.column = np.concatenate(self.sequences)[:, None]
        self.label = f"| {states:,} | {count:,} | {len(self.column):,}"

    def peer(self, implementation: str = "log") -> CategoricalHMM:
        peer = CategoricalHMM(len(self.model[0]), init_params="", n_iter=ITERATIONS, implementation=implementation)
        peer.startprob_, peer.transmat_, peer.emissionprob_ = self.model
        return peer


def race(*runners: Callable[[], Any]) -> tuple[list[float], list[Any]]:
    """Each one's best time, and its answer."""
    best, answers, end = [np.inf] * len(runners), [run() for run in runners], time.perf_counter() + 0.7
    while time.perf_counter() < end:
        for number, run in enumerate(runners):
            started = time.perf_counter()
            run()
            best[number] = min(best[number], time.perf_counter() - started)
    return best, answers


def decode(case: Case, target: float, where: dict[str, Any]) -> bool:
    (theirs, ours, listed), ((total, path), (joined, log_p), (paths, _)) = race(
        lambda: case.peer().decode(case.column, case.lengths),
        lambda: markov.viterbi(*case.model, case.column, lengths=case.lengths, **where),
        lambda: markov.viterbi(*case.model, case.sequences, **where),
    )
    same = (
        (path == joined).all() and (path == np.concatenate(paths)).all() and np.isclose(total, log_p.sum(), rtol=1e-12)
    )
    ratios = f"{theirs / ours:.1f}x | {theirs / listed:.1f}x"
    print(f"{case.label} | {theirs * 1e3:.3g} | {ours * 1e3:.3g} | {ratios} | {'yes' if same else 'NO'} |")
    return same and theirs / ours >= target


def others(case: Case, where: dict[str, Any]) -> bool:
    data, model = (case.column, case.lengths), (*case.model, case.sequences)
    jobs = [
        (lambda peer: peer.score(*data), lambda: markov.forward(*model, **where).sum()),
        (lambda peer: peer.predict_proba(*data), lambda: np.concatenate(markov.posteriors(*model, **where)[0])),
        (
            lambda peer: peer.fit(*data).transmat_,
            lambda: markov.baum_welch(*model, iterations=ITERATIONS, **where).transitions,
        ),
    ]
    cells, same = [], True
    for theirs, ours in jobs:
        peers = [lambda kind=kind, theirs=theirs: theirs(case.peer(kind)) for kind in ("log", "scaling")]
        (logs, scaling, own), answers = race(*peers, ours)
        cells.append(f"{logs / own:.1f}x, {scaling / own:.1f}x")
        same &= np.allclose(answers[1], answers[2], rtol=1e-7, atol=1e-8)
    print(f"{case.label} | {' | '.join(cells)} | {'yes' if same else 'NO'} |")
    return same


def main() -> int:
    logging.disable()  # hmmlearn warns that the larger models have too little data
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="any of many, one and others (default: all)")
    parser.add_argument("--device", default="auto", help="passed to biolanes")
    options = parser.parse_args()
    wanted, where, met = options.cases or ["many", "one", "others"], {"threads": 1, "device": options.device}, []
    for name, shapes, target in ("many", MANY, 10), ("one", ONE, 1):
        if name in wanted:
            print(f"\nViterbi on {name}; the target is {target}x\n")
            print(
                "| States | Sequences | Steps | hmmlearn, ms | biolanes, ms | Ratio | From a list | Same |\n"
                + "|---" * 8
                + "|"
            )
            met += [decode(Case(*shape), target, where) for shape in shapes]
    if "others" in wanted:
        print("\nRatios to hmmlearn's default, and to its implementation='scaling'\n")
        print("| States | Sequences | Steps | Forward | Posteriors | Baum-Welch | Same |\n" + "|---" * 7 + "|")
        met += [others(Case(*shape), where) for shape in OTHERS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
