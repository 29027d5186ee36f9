import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, lanes, markov
from biolanes.flow.testing import SimulatedDevice
from biolanes.markov import decoding
from tests.markov import reference

ROOT = Path(__file__).parents[2]
MODEL, _ = reference.invent(0, 3, [])


def assert_decodes(model, sequences, **options):
    paths, log_p = markov.viterbi(*model, sequences, **options)
    for sequence, path, score in zip(sequences, paths, log_p, strict=True):
        wanted, best = reference.viterbi(*model[:2], reference.log(model[2]).T[sequence]) if len(sequence) else ([], 0)
        assert path.tolist() == wanted
        assert score == pytest.approx(best, rel=1e-13)


def test_the_weather():
    """A sunny day is known; an umbrella, a coat and neither are seen on the next three."""
    rainy, sunny = range(2)
    transitions = [[0.7, 0.3], [0.4, 0.6]]
    emissions = [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]
    path, log_p = markov.viterbi(transitions[sunny], transitions, emissions, [0, 1, 2])
    assert [sunny, *path] == [sunny, rainy, rainy, sunny]
    assert np.exp(log_p) == pytest.approx(0.01008)
    path, log_p = markov.viterbi([0, 1], transitions, None, np.log([[1, 1], *np.transpose(emissions)]))
    assert path.tolist() == [sunny, rainy, rainy, sunny]
    assert np.exp(log_p) == pytest.approx(0.01008)


def test_no_path_is_likelier():
    (start, transitions, emissions), [sequence] = reference.invent(1, 3, [6])
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    chances = start[paths[:, 0]] * transitions[paths[:, :-1], paths[:, 1:]].prod(1) * emissions[paths, sequence].prod(1)
    path, log_p = markov.viterbi(start, transitions, emissions, sequence)
    assert path.tolist() == paths[chances.argmax()].tolist()
    assert np.exp(log_p) == pytest.approx(chances.max())
    assert np.exp(markov.forward(start, transitions, emissions, sequence)) == pytest.approx(chances.sum())


@pytest.mark.parametrize("states", [3, 9])
def test_each_kernel_on_each_target(any_target, states):
    count = decoding.across_sequences.lanes()
    lengths = [60, 0, 1, *np.random.default_rng(0).integers(5, 8, 2 * count - 2)]
    assert_decodes(*reference.invent(2, states, lengths, sparse=True), threads=1)


def test_wide_tiles(warp):
    assert_decodes(*reference.invent(3, 2 * decoding.across_states.lanes() + 1, [3]), threads=1)


@pytest.mark.parametrize("states", [1, 2, 3, 7, 16, 33, 70])
@pytest.mark.parametrize("count", [1, 15, 50])
def test_any_shape(states, count):
    lengths = np.random.default_rng(count).integers(1, 25, count)
    assert_decodes(*reference.invent(states, states, lengths, sparse=states % 2))


@pytest.mark.parametrize("states", [2, 7, 33])
@pytest.mark.parametrize("count", [1, 40])
def test_ties_fall_as_in_hmmlearn(states, count):
    peer = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(states)
    random = np.random.default_rng(states)
    weights = np.ones(states), random.integers(1, 3, (states, states)), random.integers(1, 3, (states, 2))
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model = [w / w.sum(-1, keepdims=True) for w in weights]
    column = random.integers(2, size=(30 * count, 1))
    lengths = [30] * count
    total, wanted = peer.decode(column, lengths)
    paths, log_p = markov.viterbi(*model, column, lengths=lengths)
    assert (paths == wanted).all()
    assert log_p.sum() == pytest.approx(total)


def test_results_take_the_form_of_the_sequences():
    stack = np.random.default_rng(0).integers(5, size=(20, 7))
    paths, log_p = markov.viterbi(*MODEL, stack)
    assert (paths.shape, log_p.shape) == ((20, 7), (20,))
    rows = np.empty(20, object)
    rows[:] = list(stack)
    for form in (
        stack.tolist(),
        iter(stack),
        np.asfortranarray(stack, np.uint8),
        stack * 1.0,
        rows,
        list(stack[..., None]),
    ):
        assert np.array_equal(markov.viterbi(*MODEL, form)[0], paths)
    for form in stack[0], stack[0].tolist(), stack[0, :, None]:
        path, score = markov.viterbi(*MODEL, form)
        assert (path.tolist(), score) == (paths[0].tolist(), log_p[0])
    assert np.array_equal(markov.viterbi(*MODEL[:2], None, np.log(MODEL[2]).T[stack])[0], paths)
    assert [len(part) for part in markov.viterbi(*MODEL, [])] == [0, 0]
    assert [path.tolist() for path in markov.viterbi(*MODEL, [[], stack[0]])[0]] == [[], paths[0].tolist()]


@pytest.mark.parametrize("states", [2, 9])
@pytest.mark.parametrize("copies", [1, 20])
def test_what_cannot_be_emitted_has_no_path(states, copies):
    paths, log_p = markov.viterbi(np.eye(states)[0], np.eye(states), np.eye(states), [[0, 1, 0], [0, 0, 0]] * copies)
    assert [path.tolist() for path in paths] == [[-1] * 3, [0] * 3] * copies
    assert log_p.tolist() == [-np.inf, 0] * copies


def test_batches_threads_and_devices_change_nothing(monkeypatch):
    monkeypatch.setattr(decoding, "_BATCH_CELLS", 100)
    with lanes.use(lanes.host_target()):
        assert_decodes(*reference.invent(4, 3, np.arange(200) % 11), threads=2, device=SimulatedDevice())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0.5, 0.4, 0]}, "start adds up to 0.9, not 1"),
        ({"start": "abc"}, "start must be an array of numbers"),
        ({"start": []}, "start adds up to 0"),
        ({"transitions": MODEL[1].T}, "row 0 of transitions adds up to .*; is it transposed"),
        ({"transitions": np.log(MODEL[1])}, r"transitions\[0, 0\] is -.*not their logarithms"),
        ({"transitions": np.eye(2)}, r"transitions must have the shape 3 x 3, not \(2, 2\)"),
        ({"emissions": np.full((3, 2), np.nan)}, r"emissions\[0, 0\] is nan"),
        ({"sequences": [[0], [1, 5]]}, "step 1 of sequence 1 is 5, but the symbols of the emissions are 0 to 4"),
        ({"sequences": [[], [-1]]}, "step 0 of sequence 1 is -1"),
        ({"sequences": [0.5]}, "step 0 of sequence 0 is 0.5"),
        ({"sequences": [[0], "ACGT"]}, "sequence 1 must be a row of whole numbers"),
        ({"sequences": "ACGT"}, "sequences must be arrays of numbers, not str"),
        ({"sequences": [0, 1], "lengths": [1, 2]}, "lengths adds up to 3, but there are 2 steps"),
        ({"sequences": [0, 1], "lengths": [3, -1]}, "none of them negative"),
        ({"lengths": [2]}, "given separately"),
        (
            {"emissions": None, "sequences": [np.zeros((2, 4))]},
            "sequence 0 must be log-likelihoods of the shape steps x 3",
        ),
        (
            {"emissions": None, "sequences": [[0, 0, 0], [0, np.nan, 0]]},
            "step 1 of sequence 0 has the log-likelihood nan",
        ),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = dict(zip(("start", "transitions", "emissions"), MODEL, strict=True), sequences=[[0, 1]])
    with pytest.raises(InputError, match=message):
        markov.viterbi(**arguments | change)


def test_the_example_runs(capsys):
    assert runpy.run_path(str(ROOT / "examples" / "islands.py"))["agreement"] > 0.9
    assert "islands" in capsys.readouterr().out
