"""Sparse and varying transitions, missing symbols, sampling, and the quick ways for many sequences."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError, lanes, markov
from tests.markov import reference


def assert_like_the_reference(start, transitions, emissions, sequences):
    dense = transitions.toarray() if scipy.sparse.issparse(transitions) else transitions
    logs = [reference.log(emissions.T[each]) for each in sequences]
    totals, expected, pairs = zip(*(reference.smooth(start, dense, each) for each in logs), strict=True)
    model = start, transitions, emissions
    found, log_p = markov.posteriors(*model, sequences)
    assert_allclose(log_p, totals, 1e-11)
    assert_allclose(markov.forward(*model, sequences), totals, 1e-11)
    assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-9)
    counts = markov.transition_counts(*model, sequences)
    assert type(counts) is type(transitions)
    assert_allclose(scipy.sparse.csr_array(counts).toarray(), sum(pairs), 1e-9, 1e-9)
    fit = markov.baum_welch(*model, sequences, iterations=1)
    assert_allclose(fit.start, np.mean([each[0] for each in expected], axis=0), atol=1e-9)
    emitted = np.concatenate(expected).T @ np.eye(emissions.shape[1])[np.concatenate(sequences)]
    assert_allclose(fit.emissions * emitted.sum(axis=1, keepdims=True), emitted, 1e-9, 1e-9)
    trained = scipy.sparse.csr_array(fit.transitions).toarray()
    assert_allclose(trained * sum(pairs).sum(axis=1, keepdims=True), sum(pairs), 1e-9, 1e-9)
    for path, each in zip(markov.viterbi(*model, sequences)[0], logs, strict=True):
        assert_array_equal(path, reference.viterbi(start, dense, each)[0])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_band_with_one_hub(form):
    (start, transitions, emissions), sequences = reference.invent(0, 45, [30, 1, 17])
    transitions[1:] *= (np.abs(np.subtract.outer(range(45), range(45))) <= 1)[1:]
    assert_like_the_reference(start, form(transitions / transitions.sum(1, keepdims=True)), emissions, sequences)


def test_edges_on_a_warp(warp):
    (start, transitions, emissions), sequences = reference.invent(0, 35, [4, 2], sparse=True)
    assert_like_the_reference(start, scipy.sparse.csr_array(transitions), emissions, sequences)


@pytest.mark.parametrize("states", [2, 3, 4, 100])
def test_many_sequences(states):
    model, sequences = reference.invent(states, states, [9, 1, 12, 8] * 7 + [11])
    assert_like_the_reference(*model, sequences)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_comeback_among_many_sequences(form):
    emissions = np.array([[1 - 1e-30, 1e-30], [1e-30, 1 - 1e-30]])
    sequences = [np.arange(50) % 2] * 9 + [np.repeat([0, 1], [20, 30])]
    assert_like_the_reference(np.array([0.4, 0.6]), form(np.eye(2)), emissions, sequences)


def test_more_sparse_states_than_a_dense_matrix_may_have():
    states = 50_000
    ring = scipy.sparse.eye_array(states, k=1) + scipy.sparse.eye_array(states, k=1 - states)
    path, log_p = markov.viterbi(np.eye(1, states, states - 2)[0], ring, np.ones((states, 1)), [0] * 4)
    assert (path.tolist(), log_p) == ([states - 2, states - 1, 0, 1], 0)


def test_transitions_that_vary_against_every_path():
    (start, _, emissions), (sequence,) = reference.invent(1, 3, [5])
    transitions = np.random.default_rng(0).dirichlet(np.ones(3), (4, 3))
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    steps = transitions[range(4), paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint = start[paths[:, 0]] * steps * emissions[paths, sequence].prod(axis=1)
    model = start, transitions, emissions
    assert_array_equal(markov.viterbi(*model, sequence)[0], paths[joint.argmax()])
    found, log_p = markov.posteriors(*model, [sequence, sequence[:2]])
    assert log_p[0] == pytest.approx(np.log(joint.sum()))
    visits = np.eye(3)[paths]
    assert_allclose(found[0], np.tensordot(joint, visits, 1) / joint.sum())
    pairs = np.einsum("p,pti,ptj->ij", joint, visits[:, :-1], visits[:, 1:]) / joint.sum()
    assert_allclose(markov.transition_counts(*model, sequence), pairs)
    assert_array_equal(markov.baum_welch(*model, sequence).transitions, transitions)
    with pytest.raises(InputError, match="needs 5 transition matrices, not 4"):
        markov.forward(*model, [0] * 6)


def test_a_masked_symbol_is_summed_over(tmp_path):
    model, _ = reference.invent(0, 3, [], symbols=2)
    masked = np.ma.masked_array([0, -1, 1], [0, 1, 0])
    expected = np.logaddexp(*markov.forward(*model, [[0, 0, 1], [0, 1, 1]]))
    for given in (masked, [masked] * 9, np.ma.stack([masked] * 2), masked[:, None], list(masked)):
        assert_allclose(markov.forward(*model, given), expected)
    assert_allclose(markov.forward(*model, masked, resume=tmp_path), expected)
    assert_allclose(markov.baum_welch([1], [[1]], [[0.1, 0.9]], masked).emissions, [[0.5, 0.5]])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, lambda each: np.stack([each] * 49)])
def test_samples_have_the_models_frequencies(form):
    (start, transitions, emissions), _ = reference.invent(2, 3, [], sparse=True)
    symbols, states = map(np.array, markov.sample(start, form(transitions), emissions, [50] * 3000, seed=0))
    assert_allclose(np.bincount(states[:, 0]) / 3000, start, atol=0.03)
    for first, second, expected in [(states[:, :-1], states[:, 1:], transitions), (states, symbols, emissions)]:
        counts = np.zeros(expected.shape)
        np.add.at(counts, (first, second), 1)
        assert_allclose(counts / counts.sum(axis=1, keepdims=True), expected, atol=0.04)
        assert not counts[expected == 0].any()


@pytest.mark.parametrize("count", [7, 3])
def test_a_device_gets_only_launches_that_fill_it(count, fake_cupy, monkeypatch):
    monkeypatch.setattr("biolanes.flow.device.cuda.LEAST_WARPS_PER_MULTIPROCESSOR", 2)
    monkeypatch.setattr("biolanes.flow.device.cuda.CudaDevice.expected_speed", 1e9)
    model, sequences = reference.invent(3, 4, [0, *range(1, count + 1), 0])
    job = (*model, sequences)
    for function in (markov.viterbi, markov.posteriors, markov.transition_counts):
        with lanes.traffic() as seen:
            found = function(*job, threads=16, device="cuda")
        for ours, theirs in zip(found, function(*job), strict=True):
            assert np.allclose(np.concatenate([*map(np.ravel, ours)]), np.concatenate([*map(np.ravel, theirs)]))
        if count == 3:
            assert (seen.launches, list(seen.reasons)) == ([], ["it takes 4 sequences to fill it"])
        else:
            assert len(seen.launches) == 1 and seen.launches[0][1] >= 4


def test_sequences_on_a_gpu_are_refused_by_name(fake_cupy):
    model, sequences = reference.invent(3, 4, [5])
    for given in (fake_cupy.asarray(sequences[0]), [fake_cupy.asarray(sequences[0])]):
        with pytest.raises(InputError, match="in a GPU's memory"):
            markov.forward(*model, given)
