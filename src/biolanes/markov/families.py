"""Emissions that are not a table of symbols. A step is then a row of features."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow
from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.markov.checks import Floats, distributions, finite_numbers
from biolanes.markov.kernels import densities

SCATTER_PRIOR = 1e-2
"""What hmmlearn adds to a state's sum of squares, so that no variance becomes zero. A feature whose variance over all
the data is smaller gets that variance instead, since this would swamp it."""

_LEAST_WEIGHT = 1e-100  # a state or a component with less than this has not been visited
_SECONDS_PER_TERM = 1e-10


def exponentiate(logs: Floats, log_scales: Floats) -> None:
    """Makes each step's log-likelihoods likelihoods, divided by the largest, whose logarithm goes to `log_scales`."""
    rows = ln.work(logs.shape[1], densities.BLOCK)
    flow.launch(densities.exponentiate, _items(logs), logs, rows, log_scales, seconds=logs.size * 2e-9)


def feature_variances(x: Floats) -> Floats:
    """Exactly zero for a constant feature, since the moments are taken about the first step."""
    sums = Gaussian(x[:1], np.ones_like(x[:1])).statistics(x, np.ones((1, 1)))[0] / len(x)
    return np.maximum(sums[2::2] - sums[1::2] ** 2, 0)


def _items(steps: Floats) -> int:
    return -(-len(steps) // densities.STEPS)


class Family:
    """A distribution for each of `states` states, over rows of `features` numbers."""

    states: int
    features: int

    def check_observations(self, x: Floats) -> NDArray[np.bool_] | None:
        """Which of these finite numbers could never be observed."""
        return None

    def log_likelihoods(self, x: Floats, logs: Floats) -> Floats:
        """Fills in `logs`, which is (steps, states), and returns it."""
        raise NotImplementedError

    def likelihoods(self, x: Floats, out: Floats, log_scales: Floats) -> None:
        """`log_likelihoods`, and then `exponentiate`."""
        exponentiate(self.log_likelihoods(x, out), log_scales)

    def statistics(self, x: Floats, posteriors: Floats) -> Floats:
        """Sums over the steps, which can be added to those of other steps."""
        raise NotImplementedError

    def reestimated(self, statistics: Floats, variances: Floats) -> Self:
        """The maximisation step. `variances` are those of the features over all the data."""
        raise NotImplementedError

    def draw(self, states: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
        """An observation from each of these states."""
        raise NotImplementedError

    def __repr__(self) -> str:
        fields = (
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and name[0] != "_"
        )
        return f"{type(self).__name__}({', '.join(fields)})"


def _by_state(name: str, given: ArrayLike) -> Floats:
    values = finite_numbers(name, given)
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{name} must have the shape states x features, not {values.shape}")
    return values.reshape(len(values), -1)


class Gaussian(Family):
    """A normal distribution for each state.

    Args:
        means: (states, features), or (states,) for one feature.
        covariances: (states, features, features), or just the variances, in the shape of the means.
    """

    def __init__(self, means: ArrayLike, covariances: ArrayLike) -> None:
        self.means = _by_state("means", means)
        self.states, self.features = self.means.shape
        given = finite_numbers("covariances", covariances)
        self.covariances = given[:, None] if given.ndim == 1 else given
        if self.covariances.shape not in (self.means.shape, (*self.means.shape, self.features)):
            raise InputError(f"covariances of shape {given.shape} don't go with means of shape {self.means.shape}")
        self._is_full = given.ndim == 3
        self._roots = _square_roots(self.covariances)
        deviations = self._roots.diagonal(0, 1, 2) if self._is_full else self._roots[..., 0]
        self._whitening = np.linalg.inv(self._roots) if self._is_full else 1 / self._roots
        self._constants = -np.log(deviations).sum(axis=1) - self.features / 2 * math.log(2 * math.pi)

    def _terms(self) -> int:
        return 1 + 2 * self.features + self._is_full * self.features * (self.features - 1) // 2

    def _launch(self, kernel: ln.Kernel, x: Floats, given: tuple[Any, ...], *outputs: Any) -> None:
        seconds = len(x) * self.states * (self._terms() + 16) * _SECONDS_PER_TERM
        blocks = ln.work(self.features, densities.BLOCK), ln.work(self.states, densities.BLOCK)
        flow.launch(kernel, _items(x), x, self.means, *given, *blocks, *outputs, seconds=seconds)

    def log_likelihoods(self, x: Floats, logs: Floats) -> Floats:
        self.likelihoods(x, logs, np.empty(0))
        return logs

    def likelihoods(self, x: Floats, out: Floats, log_scales: Floats) -> None:
        self._launch(densities.log_densities, x, (self._whitening, self._constants), out, log_scales)

    def statistics(self, x: Floats, posteriors: Floats) -> Floats:
        """The moments about the present means, which don't cancel as those about zero do."""
        sums = np.empty((_items(x), self.states, self._terms()))
        work = ln.work(self.states, self._terms(), densities.moments.lanes())
        self._launch(densities.moments, x, (posteriors, self._is_full), work, sums)
        return sums.sum(axis=0)

    def reestimated(self, statistics: Floats, variances: Floats) -> Self:
        features = np.arange(self.features)
        firsts = 1 + 2 * features + self._is_full * features * (features - 1) // 2
        is_visited = statistics[:, 0] > _LEAST_WEIGHT
        weights = np.where(is_visited, statistics[:, 0], 1)[:, None]
        shifts = statistics[:, firsts] / weights
        prior = np.minimum(variances, SCATTER_PRIOR)
        covariances = np.maximum(statistics[:, firsts + 1] / weights - shifts**2, 0) + prior / weights
        # A constant feature says nothing of the state. Were its variance divided by the weight, the largest state would
        # fit it best, and take all the steps.
        covariances[:, variances == 0] = SCATTER_PRIOR
        if self._is_full:
            f, g = np.tril_indices(self.features, -1)
            below = (statistics[:, firsts[f] + 2 + g] + np.sqrt(prior[f] * prior[g])) / weights
            # The prior has rank 1, so the diagonal gets a trace more, in case a state's steps lie in a plane.
            covariances = covariances[:, :, None] * np.eye(self.features) * (1 + 1e-10)
            covariances[:, f, g] = covariances[:, g, f] = below - shifts[:, f] * shifts[:, g]
        covariances[~is_visited] = self.covariances[~is_visited]
        return type(self)(self.means + shifts, covariances)

    def draw(self, states: NDArray[Any], random: np.random.Generator) -> Floats:
        x = random.standard_normal((len(states), self.features))
        if not self._is_full:
            return self.means[states] + x * self._roots[states, :, 0]
        for state, root in enumerate(self._roots):
            x[states == state] = x[states == state] @ root.T
        return self.means[states] + x


def _square_roots(covariances: Floats) -> Floats:
    """Cholesky factors, or deviations with a last axis of 1."""
    if covariances.ndim == 2:
        if covariances.min() <= 0:
            raise InputError(f"the variances must be positive, and one is {covariances.min()}")
        return np.sqrt(covariances)[..., None]
    deviations = np.sqrt(np.abs(covariances.diagonal(0, 1, 2)))
    if (np.abs(covariances - covariances.mT) > 1e-5 * deviations[:, :, None] * deviations[:, None]).any():
        raise InputError("the covariances must be symmetric")
    try:
        return np.linalg.cholesky(covariances).astype(np.float64)
    except np.linalg.LinAlgError:
        raise InputError("the covariances must be positive definite") from None


class GaussianMixture(Family):
    """A mixture of normal distributions for each state.

    Args:
        weights: (states, components).
        means: (states, components, features).
        covariances: (states, components, features, features), or just the variances, in the shape of the means.
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        self.weights = distributions("weights", weights, (None, None))
        means = finite_numbers("means", means)
        covariances = finite_numbers("covariances", covariances)
        for name, values in ("means", means), ("covariances", covariances):
            if values.shape[:2] != self.weights.shape:
                raise InputError(f"{name} of shape {values.shape} don't go with weights of shape {self.weights.shape}")
        self._components = Gaussian(*(each.reshape(-1, *each.shape[2:]) for each in (means, covariances)))
        self.states = len(self.weights)
        self.features = self._components.features
        self.means, self.covariances = self._by_component(self._components)

    def _by_component(self, flat: Gaussian) -> list[Floats]:
        return [each.reshape(*self.weights.shape, *each.shape[1:]) for each in (flat.means, flat.covariances)]

    def _shares(self, x: Floats) -> tuple[Floats, Floats]:
        """The weighted densities over their state's largest, as (components, steps, states); and that one's log."""
        logs = np.empty((len(x), *self.weights.shape))
        self._components.log_likelihoods(x, logs.reshape(len(x), -1))
        with np.errstate(divide="ignore"):
            logs = np.add(logs.transpose(2, 0, 1), np.log(self.weights.T)[:, None], order="C")
        largest = logs.max(axis=0)
        logs -= largest
        return np.exp(logs, out=logs), largest

    def log_likelihoods(self, x: Floats, logs: Floats) -> Floats:
        shares, largest = self._shares(x)
        return np.add(largest, np.log(shares.sum(axis=0)), out=logs)

    def statistics(self, x: Floats, posteriors: Floats) -> Floats:
        shares, _ = self._shares(x)
        shares *= posteriors / shares.sum(axis=0)
        return self._components.statistics(x, np.ascontiguousarray(shares.transpose(1, 2, 0)).reshape(len(x), -1))

    def reestimated(self, statistics: Floats, variances: Floats) -> Self:
        counts = statistics[:, 0].reshape(self.weights.shape)
        totals = counts.sum(axis=1, keepdims=True)
        weights = np.divide(counts, totals, out=self.weights.copy(), where=totals > _LEAST_WEIGHT)
        return type(self)(weights, *self._by_component(self._components.reestimated(statistics, variances)))

    def draw(self, states: NDArray[Any], random: np.random.Generator) -> Floats:
        bounds = self.weights.cumsum(axis=1)[states]
        components = (random.random((len(states), 1)) * bounds[:, -1:] >= bounds[:, :-1]).sum(axis=1)
        return self._components.draw(states * self.weights.shape[1] + components, random)


class Poisson(Family):
    """Independent counts. `rates` is (states, features), or (states,) for one feature."""

    def __init__(self, rates: ArrayLike) -> None:
        self.rates = _by_state("rates", rates)
        self.states, self.features = self.rates.shape
        if self.rates.min() < 0:
            raise InputError(f"rates can't be negative, and one is {self.rates.min()}")

    def check_observations(self, x: Floats) -> NDArray[np.bool_]:
        return (x < 0) | (x != np.floor(x))

    def log_likelihoods(self, x: Floats, logs: Floats) -> Floats:
        from scipy.special import gammaln

        is_silent = self.rates == 0
        np.matmul(x, np.log(np.where(is_silent, 1, self.rates)).T, out=logs)
        logs -= self.rates.sum(axis=1)
        logs -= gammaln(x + 1).sum(axis=1, keepdims=True)
        if is_silent.any():
            logs[x @ is_silent.T > 0] = -np.inf
        return logs

    def statistics(self, x: Floats, posteriors: Floats) -> Floats:
        return posteriors.T @ np.column_stack([np.ones(len(x)), x])

    def reestimated(self, statistics: Floats, variances: Floats) -> Self:
        weights = statistics[:, :1]
        return type(self)(np.divide(statistics[:, 1:], weights, out=self.rates.copy(), where=weights > _LEAST_WEIGHT))

    def draw(self, states: NDArray[Any], random: np.random.Generator) -> NDArray[np.int64]:
        return random.poisson(self.rates[states])
