"""Sequences in coarse steps give what one machine gives."""

from functools import partial

import numpy as np
import pytest

from biolanes import InputError, markov
from biolanes.markov import distributed
from biolanes.markov.model import estimated_seconds
from tests.flow import spread

RNG = np.random.default_rng(0)
MODEL = RNG.dirichlet([1] * 5), RNG.dirichlet([1] * 5, 5), RNG.dirichlet([1] * 3, 5)
SEQUENCES = [RNG.integers(3, size=size) for size in (0, *RNG.integers(40, size=30), 0)]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(distributed, "_SHORTEST_SECONDS", estimated_seconds(5, sum(map(len, SEQUENCES))) / 3)


def close(found, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            close(*pair)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["viterbi", "forward", "posteriors", "baum_welch"])
def test_on_a_cluster_and_resumed(cluster, tmp_path, name):
    options = {"iterations": 2} if name == "baum_welch" else {}
    spread.check(partial(getattr(markov, name), *MODEL, SEQUENCES, **options), cluster, tmp_path, 3, close)


@pytest.mark.parametrize("shape", [(6, 9, 5), (9, 5), (0, 9, 5)])
def test_rows_of_likelihoods_keep_their_form(tmp_path, shape):
    run = partial(markov.posteriors, *MODEL[:2], None, -RNG.random(shape))
    close(run(resume=tmp_path), run())


def test_an_impossible_sequence_keeps_its_number(tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "_SHORTEST_SECONDS", 0)
    with pytest.raises(InputError, match="can't emit sequence 20"):
        markov.baum_welch([1], [[1]], [[1, 0]], [[0, 0]] * 20 + [[1]], resume=tmp_path)
