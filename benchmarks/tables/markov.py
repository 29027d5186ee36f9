"""`biolanes.markov` on one thread, as ratios to the faster of hmmlearn's two implementations, by the model's size."""

import logging
from functools import partial
from typing import Any

import numpy as np
from cases.markov import FEATURES, Job, Shape
from harness import Rows, Setting, Trial, compete, table
from threadpoolctl import threadpool_limits

from biolanes import markov

# States, sequences and their mean length.
MANY = [(2, 500, 1000), (8, 1000, 100), (40, 100, 50), (200, 32, 10)]
ONE = [(2, 1, 500_000), (8, 1, 50_000), (40, 1, 5000), (200, 1, 200)]


@table(" | ".join(["States | Sequences | Mean length", *(f"`{feature}`" for feature in FEATURES)]))
def speed(setting: Setting) -> Rows:
    with threadpool_limits(1):
        for sizes in MANY + ONE:
            job = Job(Shape(*sizes), setting.seed)
            trials = (job.trial(feature, threads=1, device=setting.device) for feature in FEATURES)
            yield [*(f"{size:,}" for size in sizes), *(compete(trial, 0.05).verdict() for trial in trials)]


def _gaussian_trial(covariance: str, states: int, features: int, lengths: list[int], seed: int) -> Trial:
    """Three iterations from the same start, beside hmmlearn's faster implementation."""
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    random = np.random.default_rng([seed, states])
    start = np.full(states, 1 / states)
    transitions = 0.8 * np.eye(states) + 0.2 * random.dirichlet(np.ones(states), states)
    means = random.normal(0, 2, (states, features))
    covariances = np.ones(means.shape) if covariance == "diag" else np.tile(np.eye(features), (states, 1, 1))
    x = np.concatenate(markov.sample(start, transitions, markov.Gaussian(means, covariances), lengths, seed=seed)[0])
    first = markov.Gaussian(means + 0.5, covariances * 2)

    def theirs() -> Any:
        peer = GaussianHMM(states, covariance, n_iter=3, tol=-np.inf, init_params="", implementation="scaling")
        peer.startprob_ = start
        peer.transmat_ = transitions
        peer.means_ = first.means
        peer.covars_ = first.covariances
        return peer.fit(x, lengths)

    def agree(fit: markov.Fit, peer: Any) -> bool:
        return np.allclose(fit.emissions.means, peer.means_) and np.allclose(fit.transitions, peer.transmat_)

    options = {"lengths": lengths, "iterations": 3, "tolerance": 0, "threads": 1}
    return Trial(partial(markov.baum_welch, start, transitions, first, x, **options), {"hmmlearn": theirs}, agree)


@table("States | Features | Sequences | Length | Diagonal | Full")
def gaussian(setting: Setting) -> Rows:
    with threadpool_limits(1):
        for sizes in (2, 1, 1, 200_000), (3, 2, 200, 500), (8, 6, 1, 50_000), (16, 12, 50, 400):
            states, features, count, length = sizes
            trials = (
                _gaussian_trial(kind, states, features, [length] * count, setting.seed) for kind in ("diag", "full")
            )
            yield [*(f"{size:,}" for size in sizes), *(compete(trial, 0.1).verdict() for trial in trials)]


def _looped_forward(start: Any, step: Any, emissions: Any, symbols: Any) -> Any:
    alpha = start * emissions.T[symbols[:, 0]]
    log_p = 0
    for column in symbols.T[1:]:
        totals = alpha.sum(axis=1)
        log_p = log_p + np.log(totals)
        alpha = step(alpha / totals[:, None]) * emissions.T[column]
    return log_p + np.log(alpha.sum(axis=1))


@table("Transitions of 1,024 states | Sequences | Length | Loop over | Gain of `forward`")
def many_states(setting: Setting) -> Rows:
    from scipy.sparse import csr_array

    random = np.random.default_rng(setting.seed)
    start = np.full(1024, 1 / 1024)
    emissions = random.dirichlet(np.full(4, 20), 1024)
    ring = 0.9 * np.eye(1024) + 0.1 * np.roll(np.eye(1024), 1, axis=1)
    turned = csr_array(ring.T)
    dense = random.dirichlet(np.ones(1024), 1024)
    jobs = [
        ("A ring", ring, (1, 3000), "scipy.sparse", lambda alpha: (turned @ alpha[0])[None]),
        ("Dense", dense, (128, 20), "NumPy", lambda alpha: alpha @ dense),
    ]
    with threadpool_limits(1):
        for name, transitions, shape, peer, step in jobs:
            symbols = random.integers(4, size=shape)
            ours = partial(markov.forward, start, transitions, emissions, symbols, threads=1)
            trial = Trial(ours, {peer: partial(_looped_forward, start, step, emissions, symbols)}, np.allclose)
            yield [name, *(f"{size:,}" for size in shape), peer, compete(trial).verdict()]
