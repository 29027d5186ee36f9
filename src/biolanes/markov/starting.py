"""Training from a default start, which k-means finds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError
from biolanes.markov.checks import Floats
from biolanes.markov.families import Family, Gaussian, GaussianMixture, Poisson, feature_variances
from biolanes.markov.model import Model
from biolanes.markov.observations import Observations
from biolanes.markov.training import Fit, baum_welch

_MOST_CLUSTERED = 5000  # steps
_CLUSTERING_ROUNDS = 20
_TRIAL_ITERATIONS = 10


def train(
    sequences: Any,
    states: int,
    family: str = "gaussian",
    *,
    covariance: str = "diag",
    components: int = 2,
    starts: int = 5,
    seed: Any = 0,
    lengths: ArrayLike | None = None,
    **options: Any,
) -> Fit:
    """Finds a model for the sequences: `baum_welch`, from the best of several starts after a few iterations each.

    Args:
        family: "gaussian", "mixture" or "poisson".
        covariance: "diag" or "full", for the first two.
        components: How many Gaussians a state of a mixture has.
        seed: For the starts. It is what `numpy.random.default_rng` takes.
        options: Those of `baum_welch`.
    """
    if family not in ("gaussian", "mixture", "poisson") or covariance not in ("diag", "full"):
        raise InputError(
            "family must be 'gaussian', 'mixture' or 'poisson', and covariance 'diag' or 'full', "
            f"not {family!r} and {covariance!r}"
        )
    for name, count in ("states", states), ("components", components), ("starts", starts):
        if not (isinstance(count, Integral) and count >= 1):
            raise InputError(f"{name} needs a whole number of at least 1, not {count!r}")
    if isinstance(sequences, Iterable) and not hasattr(sequences, "__array__"):
        sequences = list(sequences)
    start = np.full(states, 1 / states)
    transitions = (np.eye(states) + start) / 2
    ones = np.ones((states, _features(sequences)))
    x = Observations(
        Model(start, transitions, Poisson(ones) if family == "poisson" else Gaussian(ones, ones)), sequences, lengths
    ).observed()
    if len(x) < states:
        raise InputError(f"{len(x)} observations are too few for {states} states")
    random = np.random.default_rng(seed)
    trials = []
    for _ in range(starts):
        some = x[random.choice(len(x), min(len(x), _MOST_CLUSTERED), replace=False)]
        emissions = _first_emissions(some, states, family, covariance == "full", components, random)
        brief: dict[str, Any] = options | {"iterations": _TRIAL_ITERATIONS}
        trials.append(baum_welch(start, transitions, emissions, sequences, lengths=lengths, **brief))
    best = max(trials, key=lambda fit: fit.history[-1])
    return baum_welch(*best[:3], sequences, lengths=lengths, **options)


def _features(sequences: Any) -> int:
    """One array is steps x features, as in hmmlearn, or a stack of such. A list holds sequences."""
    if isinstance(sequences, list):
        sequences = next((each for each in sequences if np.size(each)), 0)
    return max(np.shape(sequences)[-1], 1) if np.ndim(sequences) > 1 else 1


def _first_emissions(
    x: Floats, states: int, family: str, full: bool, components: int, random: np.random.Generator
) -> Family:
    groups = _clusters(np.sqrt(x) if family == "poisson" else x, states, random)
    if family == "poisson":
        return Poisson([(x[group].sum(axis=0) + 0.5) / len(group) for group in groups])
    if family == "mixture":
        groups = [group[part] for group in groups for part in _clusters(x[group], components, random)]
    spread = feature_variances(x)
    means = np.array([x[group].mean(axis=0) for group in groups])
    covariances = np.array([x[group].var(axis=0) + spread / len(group) for group in groups])
    covariances[:, spread == 0] = 1
    if full:
        covariances = covariances[:, :, None] * np.eye(x.shape[1])
    if family == "gaussian":
        return Gaussian(means, covariances)
    by_state = (each.reshape(states, components, *each.shape[1:]) for each in (means, covariances))
    return GaussianMixture(np.full((states, components), 1 / components), *by_state)


def _clusters(x: Floats, count: int, random: np.random.Generator) -> list[NDArray[np.int64]]:
    """The rows in each cluster of k-means++, with each feature scaled to variance 1. No cluster is empty."""
    x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    centres = np.empty((count, x.shape[1]))
    distances = np.ones(len(x))
    for number in range(count):
        centres[number] = x[random.choice(len(x), p=distances / distances.sum())]
        squares = np.square(x - centres[number]).sum(axis=1) + 1e-12
        distances = np.minimum(distances, squares) if number else squares
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = (np.square(centres).sum(axis=1) - 2 * x @ centres.T).argmin(axis=1)
        groups = [np.flatnonzero(nearest == number) for number in range(count)]
        groups = [group if len(group) else random.integers(len(x), size=1) for group in groups]
        centres = np.array([x[group].mean(axis=0) for group in groups])
    return groups
