"""`biolanes.markov` beside both of hmmlearn's implementations. hmmlearn has one thread, and there is no command."""

import logging
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import Case, Growth, Process, Setting, Trial

FEATURES = ("viterbi", "forward", "posteriors", "baum_welch")
SYMBOLS = 20


class Shape(NamedTuple):
    states: int
    sequences: int
    length: int  # on average
    kind: str = "dense"  # or "sparse", "left to right", "ragged", "log-likelihoods" or "a comeback"
    iterations: int = 2

    def __str__(self) -> str:
        return f"{self.states} states, {self.sequences:,} x {self.length:,} steps, {self.kind}"


class Job:
    """A random model, and sequences end to end, which is the only form that hmmlearn takes."""

    def __init__(self, shape: Shape, seed: int) -> None:
        states, count, length, kind, self.iterations = shape
        random = np.random.default_rng([seed, states, count])
        start = random.dirichlet(np.ones(states))
        steps = random.dirichlet(np.ones(states), states)
        emissions = random.dirichlet(np.ones(SYMBOLS), states)
        spread = random.lognormal(0, 2, count) if kind == "ragged" else random.uniform(0.5, 1.5, count)
        self.lengths = np.ceil(spread / spread.mean() * length).astype(int)
        self.column: Any = random.integers(SYMBOLS, size=(self.lengths.sum(), 1))
        self.modes = ("log", "scaling")
        if kind == "sparse":
            steps *= (random.random(steps.shape) < 2 / states) | np.roll(np.eye(states, dtype=bool), 1, axis=1)
        elif kind == "left to right":
            start = np.eye(states)[0]
            steps = 999 * np.eye(states) + np.eye(states, k=1)
        elif kind == "a comeback":  # the winning state first falls so far behind that scaling gives a wrong answer
            steps = np.eye(states)
            emissions = 0.01 + 0.8 * np.eye(states, SYMBOLS)
            self.modes = ("log",)
            self.column[:, 0] = np.arange(len(self.column)) > length // 3
        elif kind == "log-likelihoods":
            emissions = None
            self.column = -0.5 * (self.column * states / SYMBOLS - np.arange(states)) ** 2
        self.model = start, steps / steps.sum(axis=1, keepdims=True), emissions

    def peer(self, mode: str) -> Any:
        from hmmlearn.base import BaseHMM
        from hmmlearn.hmm import CategoricalHMM

        class Given(BaseHMM):
            def _compute_log_likelihood(self, rows: Any) -> Any:
                return rows

            def _init(self, *_: Any) -> None:
                """The model is given too."""

        logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it warns that the larger models have too little data
        options = {"init_params": "", "n_iter": self.iterations, "tol": -np.inf, "implementation": mode}
        if self.model[2] is None:
            return Given(len(self.model[0]), params="st", **options)
        return CategoricalHMM(len(self.model[0]), n_features=SYMBOLS, **options)

    def theirs(self, feature: str, peer: Any) -> tuple[Any, Any]:
        peer.startprob_, peer.transmat_, peer.emissionprob_ = self.model
        if feature == "baum_welch":
            return peer.fit(self.column, self.lengths).monitor_.history[-1], peer.transmat_
        if feature == "forward":
            return peer.score(self.column, self.lengths), 0
        return (peer.decode if feature == "viterbi" else peer.score_samples)(self.column, self.lengths)

    def ours(self, feature: str, **where: Any) -> Callable[[], Any]:
        from biolanes import markov

        options = {"iterations": self.iterations, "tolerance": 0} if feature == "baum_welch" else {}
        lengths = self.lengths if len(self.lengths) > 1 else None
        return partial(getattr(markov, feature), *self.model, self.column, lengths=lengths, **options, **where)

    def trial(self, feature: str, **where: Any) -> Trial:
        """`decode` has only the one implementation."""
        modes = self.modes[: 1 if feature == "viterbi" else 2]
        peers = {f"hmmlearn, {mode}": partial(self.theirs, feature, self.peer(mode)) for mode in modes}
        return Trial(self.ours(feature, **where), peers, partial(agree, feature))


def agree(feature: str, ours: Any, theirs: tuple[Any, Any]) -> bool:
    """hmmlearn's logarithms lose digits along a long sequence, and so do its posteriors."""
    if feature == "baum_welch":
        ours = ours.transitions, ours.history[-1]
    values, log_p = (0, ours) if feature == "forward" else ours
    visited = np.sum(theirs[1], axis=-1) > 0 if feature == "baum_welch" else ...  # it empties the other states' rows
    close = np.allclose(np.asarray(values)[visited], np.asarray(theirs[1])[visited], rtol=0, atol=1e-5)
    return bool(close and np.isclose(np.sum(log_p), theirs[0], rtol=1e-7))


SHAPES = [
    Shape(2, 1, 10, iterations=20),
    Shape(8, 1, 100, iterations=20),
    Shape(2, 1, 1_000_000),
    Shape(9, 1, 100_000),
    Shape(60, 1, 3000),
    Shape(500, 1, 60),
    Shape(3, 5000, 10),
    Shape(2, 200, 2000),
    Shape(20, 200, 100),
    Shape(5, 300, 500, "ragged"),
    Shape(100, 10, 200, "sparse"),
    Shape(3, 1, 200_000, "left to right"),
    Shape(2, 1, 200_000, "a comeback"),
    Shape(4, 1, 200_000, "log-likelihoods"),
]
HELD_TO_AVX2 = SHAPES[3], SHAPES[7]

_GROWING = """
import numpy as np
from biolanes import markov
random = np.random.default_rng({seed})
model = [random.dirichlet(np.ones(size), rows) for size, rows in ((4, None), (4, 4), (20, 4))]
markov.{feature}(*model, random.integers(20, size={steps}), threads={threads}, {options})
"""


def cases(setting: Setting) -> Iterator[Case | Growth]:
    def prepare(feature: str, shape: Shape) -> Trial:
        return Job(shape, setting.seed).trial(feature, threads=setting.threads)

    def grown(feature: str, times: int) -> Process:
        options = "iterations=2" * (feature == "baum_welch")
        fields = {"seed": setting.seed, "threads": setting.threads, "feature": feature, "options": options}
        return Process([sys.executable, "-c", _GROWING.format(steps=times * 10**6, **fields)])

    for feature in FEATURES:
        for shape in SHAPES + [Shape(2, 1, 10_000_000), Shape(500, 64, 100)] * setting.large:
            yield Case(
                f"markov.{feature}", str(shape), "library", partial(prepare, feature, shape), shape in HELD_TO_AVX2
            )
        yield Growth(f"markov.{feature}", "4 states, a million steps", partial(grown, feature))
