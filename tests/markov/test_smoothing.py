import numpy as np
import pytest

from biolanes import InputError, markov
from biolanes.markov import observations, smoother
from biolanes.markov.kernels.forward_backward import forward_backward
from tests.markov import reference


def assert_smooths(start, transitions, likelihoods, **options):
    totals, states, counts = zip(*(reference.smooth(start, transitions, each) for each in likelihoods), strict=True)
    posteriors, log_p = markov.posteriors(start, transitions, None, likelihoods, **options)
    np.testing.assert_allclose(log_p, totals, rtol=1e-12)
    np.testing.assert_allclose(np.concatenate(posteriors), np.concatenate(states), atol=1e-9)
    return totals, sum(counts)


def assert_trains(start, transitions, likelihoods, **options):
    totals, counts = assert_smooths(start, transitions, likelihoods, **options)
    fit = markov.baum_welch(start, transitions, None, likelihoods, iterations=1, **options)
    seen = counts.sum(axis=1) > 1e-100
    np.testing.assert_allclose(fit.transitions[seen], counts[seen] / counts[seen].sum(axis=1)[:, None], atol=1e-9)
    return totals


@pytest.mark.parametrize("sharpness", [1, 2000])
def test_each_target(any_target, sharpness):
    """The sharper likelihoods need logarithms."""
    (start, transitions, emissions), sequences = reference.invent(0, forward_backward.lanes() + 1, [3, 1], sparse=True)
    start = np.eye(len(start))[0]
    assert_trains(start, transitions, [sharpness * np.log(emissions).T[each] for each in sequences], threads=1)


@pytest.mark.parametrize("states", [1, 2, 4, 5, 30])
@pytest.mark.parametrize("sharpness", [1, 400])
def test_forward_posteriors_and_counts(states, sharpness):
    (start, transitions, emissions), sequences = reference.invent(states, states, range(1, 30), sparse=True)
    likelihoods = [sharpness * np.log(emissions).T[each] for each in sequences]
    totals = assert_trains(start, transitions, likelihoods)
    np.testing.assert_allclose(markov.forward(start, transitions, None, likelihoods), totals, rtol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_chains_that_never_go_back(seed):
    """States fall behind and catch up by any amount, gradually or at one step, and some emissions are impossible."""
    random = np.random.default_rng(seed)
    states = random.integers(2, 11)
    weights = np.triu(random.random((states, states)) < 0.4) * 10.0 ** -random.choice([0, 5, 200], (states, states))
    transitions = (weights + np.eye(states)) / (weights.sum(axis=1, keepdims=True) + 1)
    likelihoods = []
    for sharpness in 1, 10, 30, 1000:
        rows = sharpness * random.normal(size=(4, states)).repeat(random.integers(1, 30, 4), axis=0)
        rows[:, 1:][random.random(rows[:, 1:].shape) < 0.01] = -np.inf
        likelihoods.append(rows)
    assert_trains(np.eye(states)[0] if seed % 2 else np.full(states, 1 / states), transitions, likelihoods)


def test_a_state_that_falls_far_behind_can_still_win():
    """Scaled probabilities would lose it: after 1,000 steps it is 9^-1000 times as likely as the other."""
    model = ([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    sequence = np.repeat([0, 1], [1000, 1001])
    posteriors, log_p = markov.posteriors(*model, sequence)
    np.testing.assert_allclose(posteriors, np.tile([0.1, 0.9], (2001, 1)))
    assert log_p == pytest.approx(np.log(0.5) + 1000 * np.log(0.09))
    assert markov.baum_welch(*model, sequence, iterations=1).transitions.tolist() == np.eye(2).tolist()


def test_a_state_that_is_far_behind_from_both_ends_can_still_win():
    model = ([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    sequence = np.repeat([0, 1, 0], [500, 1001, 500])
    np.testing.assert_allclose(markov.posteriors(*model, sequence)[0], np.tile([0.1, 0.9], (2001, 1)))


def test_underflow_that_changes_nothing_needs_no_logarithms(monkeypatch):
    monkeypatch.delattr(observations.Observations, "in_logs")
    model = ([1, 0], [[0.99, 0.01], [0, 1]], [[0.9, 0.1], [0.1, 0.9]])
    sequence = np.repeat([0, 1], [50, 1500])
    wanted = reference.smooth(*model[:2], np.log(model[2]).T[sequence])[1]
    np.testing.assert_allclose(markov.posteriors(*model, sequence)[0], wanted, atol=1e-9)


def test_rows_that_add_up_to_a_little_more_than_one_do_not_overflow():
    assert markov.forward([1], [[1.00009]], [[1]], np.zeros(10**7, int)) == pytest.approx(1e7 * np.log(1.00009))


def test_what_cannot_be_emitted():
    model = ([1, 0], np.eye(2), np.eye(2))
    sequences = [[0, 0], [], [0, 1]]
    posteriors, log_p = markov.posteriors(*model, sequences)
    assert log_p.tolist() == markov.forward(*model, sequences).tolist() == [0, 0, -np.inf]
    assert posteriors[0].tolist() == [[1, 0], [1, 0]] and np.isnan(posteriors[2]).all()
    with pytest.raises(InputError, match="can't emit sequence 2"):
        markov.baum_welch(*model, sequences)


def test_training_agrees_with_hmmlearn():
    peer = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(4, init_params="", n_iter=200, tol=0.1)
    model, sequences = reference.invent(5, 4, range(1, 40), sparse=True)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model
    peer.fit(np.concatenate(sequences)[:, None], range(1, 40))
    fit = markov.baum_welch(*model, sequences, iterations=200, tolerance=0.1)
    assert fit.converged
    for ours, theirs in zip(
        fit, (peer.startprob_, peer.transmat_, peer.emissionprob_, peer.monitor_.history), strict=False
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_training_climbs_and_is_the_same_on_any_threads(monkeypatch):
    monkeypatch.setattr(smoother, "_BATCH_CELLS", 500)
    model, sequences = reference.invent(6, 3, np.arange(300) % 20)
    one, two = (markov.baum_welch(*model, sequences, iterations=5, threads=threads) for threads in (1, 2))
    assert all(np.array_equal(first, second) for first, second in zip(one, two, strict=True))
    assert (np.diff(one.history) > 0).all() and not one.converged
    assert one.history[0] == pytest.approx(markov.forward(*model, sequences).sum())


def test_what_was_not_seen():
    model = [1, 0], [[1, 0], [0.3, 0.7]], [[0.5, 0.5], [0.2, 0.8]]
    assert markov.baum_welch(*model, [0, 0]).emissions.tolist() == [[1, 0], [0.2, 0.8]]
    fit = markov.baum_welch(*model, [0, 0], pseudocount=1)
    assert fit.emissions[0].tolist() == [0.75, 0.25] and fit.transitions[0].tolist() == [1, 0]


@pytest.mark.parametrize("options", [{"iterations": 0}, {"pseudocount": -1}, {"tolerance": np.nan}, {"sequences": []}])
def test_bad_options(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}|no observations"):
        markov.baum_welch([1], [[1]], [[1]], **{"sequences": [0]} | options)
