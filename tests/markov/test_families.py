"""Gaussian, mixture and Poisson emissions beside hmmlearn and SciPy, and training from the default start."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError, markov
from tests.markov import reference

START = np.array([0.5, 0.3, 0.2])
TRANSITIONS = np.array([[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.04, 0.13, 0.83]])
MEANS = np.array([[0.0, 0, 1], [3, -2, 0], [-3, 1, 4]])
ROOTS = np.eye(3) + np.random.default_rng(0).normal(0, 0.3, (3, 3, 3))
FAMILIES = {
    "diag": markov.Gaussian(MEANS, 1 + MEANS**2 / 10),
    "full": markov.Gaussian(MEANS, ROOTS @ ROOTS.mT),
    "mixture": markov.GaussianMixture([[0.3, 0.7]] * 3, np.stack([MEANS, MEANS + 1.5], 1), np.full((3, 2, 3), 0.3)),
    "poisson": markov.Poisson((MEANS + 3.5) ** 2),
}
each_family = pytest.mark.parametrize("name", FAMILIES)


def drawn(name, lengths):
    return markov.sample(START, TRANSITIONS, FAMILIES[name], lengths, seed=1)


def scipys_logs(name, x):
    family = FAMILIES[name]
    if name == "poisson":
        return scipy.stats.poisson.logpmf(x[:, None], family.rates).sum(axis=2)
    if name == "mixture":
        logs = scipy.stats.norm.logpdf(x[:, None, None], family.means, family.covariances**0.5).sum(axis=3)
        return np.logaddexp.reduce(logs + np.log(family.weights), axis=2)
    pairs = zip(family.means, family.covariances, strict=True)
    return np.stack([scipy.stats.multivariate_normal.logpdf(x, *pair) for pair in pairs], axis=1)


@each_family
def test_decoding_with_missing_steps(name):
    x = drawn(name, 1100)[0]
    missing = np.arange(len(x)) % 7 == 3
    logs = np.where(missing[:, None], 0, scipys_logs(name, x))
    masked = np.ma.masked_invalid(np.where(missing[:, None], np.nan, x))
    total, expected, _ = reference.smooth(START, TRANSITIONS, logs)
    found, log_p = markov.posteriors(START, TRANSITIONS, FAMILIES[name], masked)
    assert_allclose(found, expected, atol=1e-9)
    assert log_p == pytest.approx(total)
    paths = markov.viterbi(START, TRANSITIONS, FAMILIES[name], [masked, masked])[0]
    assert_array_equal(paths[1], reference.viterbi(START, TRANSITIONS, logs)[0])


@pytest.mark.parametrize("lengths", [[1500], [50, 1, 70] * 7], ids=["one", "many"])
@pytest.mark.parametrize("name", ["diag", "full", "poisson"])
def test_training_is_hmmlearns(name, lengths):
    from hmmlearn import hmm

    x = np.concatenate(drawn(name, lengths)[0])
    options = {"n_iter": 4, "tol": -np.inf, "init_params": ""}
    peer = hmm.PoissonHMM(3, **options) if name == "poisson" else hmm.GaussianHMM(3, name, **options)
    peer.startprob_, peer.transmat_ = START, TRANSITIONS
    if name == "poisson":
        peer.lambdas_ = FAMILIES[name].rates
    else:
        peer.means_, peer.covars_ = MEANS, FAMILIES[name].covariances
    peer.fit(x, lengths)
    fit = markov.baum_welch(START, TRANSITIONS, FAMILIES[name], x, lengths=lengths, iterations=4, tolerance=0)
    assert_allclose(fit.history, peer.monitor_.history, 1e-9)
    assert_allclose(fit.transitions, peer.transmat_, atol=1e-8)
    assert_allclose(fit.start, peer.startprob_, atol=1e-8)
    if name == "poisson":
        assert_allclose(fit.emissions.rates, peer.lambdas_, 1e-8)
    else:
        assert_allclose(fit.emissions.means, peer.means_, atol=1e-8)
        assert_allclose(
            fit.emissions.covariances, peer.covars_ if name == "full" else peer.covars_.diagonal(0, 1, 2), atol=1e-8
        )


@each_family
def test_the_default_start_finds_the_model(name):
    sequences, states = drawn(name, [200] * 10)
    options = {"family": name} if name in ("mixture", "poisson") else {"covariance": name}
    fit = markov.train(sequences, 3, **options)
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-3
    assert fit.history[-1] > markov.forward(START, TRANSITIONS, FAMILIES[name], sequences).sum()
    confusion = np.zeros((3, 3))
    np.add.at(confusion, (np.concatenate(states), np.concatenate(markov.viterbi(*fit[:3], sequences)[0])), 1)
    assert confusion.max(axis=1).sum() > 0.97 * confusion.sum()


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1, 1e9)])
def test_units_and_offsets_do_not_matter(unit, offset):
    signal = markov.sample([1, 0], [[0.95, 0.05], [0.05, 0.95]], markov.Gaussian([0, 5], [1, 1]), 3000, seed=2)[0]
    fit = markov.train(signal[:, 0] * unit + offset, 2)
    assert_allclose(np.sort(fit.emissions.means.ravel() - offset) / unit, [0, 5], atol=0.1)
    assert_allclose(fit.emissions.covariances / unit**2, 1, atol=0.1)


def test_a_list_of_masked_steps_keeps_its_masks():
    model = START, TRANSITIONS, FAMILIES["diag"]
    x = np.ma.masked_array(drawn("diag", 6)[0])
    x[2] = 1000
    x[2] = np.ma.masked
    expected = markov.forward(*model, x)
    assert markov.forward(*model, list(x)) == pytest.approx(expected)
    assert_allclose(markov.forward(*model, [list(x), x, tuple(x)]), [expected] * 3)


def test_missing_steps_are_left_out_of_training():
    x = np.ma.masked_array([1.0, 2, 1000, 6], [0, 0, 1, 0])
    assert markov.baum_welch([1], [[1]], markov.Poisson([1]), x).emissions.rates.item() == pytest.approx(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: markov.Gaussian([0, 1], [1, 0]), "must be positive"),
        (lambda: markov.Gaussian([[0, 1]], [[[1, 2], [2, 1]]]), "positive definite"),
        (lambda: markov.Gaussian(MEANS, [1, 1]), "don't go with"),
        (lambda: markov.forward([1], [[1]], FAMILIES["diag"], MEANS), "have 3 states"),
        (lambda: markov.forward([1], [[1]], markov.Poisson([1]), [[1], [2, 0.5]]), "sequence"),
        (lambda: markov.train([1, 2, 0.5], 1, "poisson"), "step 2 of sequence 0 has 0.5"),
        (lambda: markov.train([1, np.nan], 1), "masked_invalid"),
        (lambda: markov.train(np.ma.masked_equal(MEANS, 4), 1), "step 2 of sequence 0 is partly masked"),
        (lambda: markov.train([1, 2], 3), "too few"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("level", [0.0, 0.1, 3.0])
def test_a_constant_feature_changes_no_state(covariance, level):
    x, _ = markov.sample([1, 0], [[0.95, 0.05], [0.2, 0.8]], markov.Gaussian([0, 2], [1, 1]), 300, seed=0)
    alone = markov.train(x, 2, covariance=covariance, starts=1)
    beside = markov.train(np.column_stack([x, np.full(300, level)]), 2, covariance=covariance, starts=1)
    assert_allclose(beside.emissions.means[:, 0], alone.emissions.means[:, 0], atol=1e-6)
    assert_allclose(beside.transitions, alone.transitions, atol=1e-6)


def test_a_data_frame_of_nullable_counts_is_one_sequence():
    pandas = pytest.importorskip("pandas")
    counts, _ = drawn("poisson", 20)
    frame = pandas.DataFrame(counts).astype("Int64")
    model = START, TRANSITIONS, FAMILIES["poisson"]
    assert markov.forward(*model, frame) == markov.forward(*model, counts)
    frame.iloc[3, 1] = pandas.NA
    with pytest.raises(InputError, match="step 3 of sequence 0 has nan"):
        markov.forward(*model, frame)
