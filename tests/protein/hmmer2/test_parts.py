"""Masking, transitions, wings, null2 and P-values, each against a naive form of its definition."""

import numpy as np
import pytest
from scipy import special, stats

from biolanes.protein.alphabet import AMINO
from biolanes.protein.hmmer2.kernels import scores
from biolanes.protein.hmmer2.kernels.domains import Null2, correct
from biolanes.protein.hmmer2.kernels.forward import log_sums
from biolanes.protein.hmmer2.kernels.repeats import mask_repeats
from biolanes.protein.hmmer2.kernels.scores import BEGIN, END, LEFT_WING, RIGHT_WING
from biolanes.protein.hmmer2.kernels.viterbi import IS_INSERT, PER_NODE, TracedPairs
from biolanes.protein.hmmer2.reading import read_packs
from biolanes.protein.hmmer2.scoring import Scorer, symbols
from biolanes.protein.hmmer2.statistics import gumbel_tail, p_values
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM
from tests.protein.hmmer2 import reference

MASK = 9


def naive_mask(sequence, similarity):
    masked = sequence.copy()
    for period in range(1, 5):
        start = period
        while start < len(sequence):
            sums = np.cumsum(similarity[sequence[start:], sequence[start - period : -period]])
            over = (sums < 0) | (sums < np.maximum.accumulate(sums) - 14)
            sums = sums[: over.argmax() + 1 if over.any() else None]
            if sums.max() >= 21:
                segment = np.arange(start - (start == period), start + sums.argmax() + 1)
                masked[segment] = masked[np.maximum(segment - period, 0)] = MASK
            start += len(sums)
    return masked


def test_masking_is_a_segment_search_on_four_diagonals():
    rng = np.random.default_rng(0)
    similarity = (rng.integers(-7, 1, (4, 4)) + 11 * np.eye(4)).astype(np.int8)
    sequences = [rng.integers(0, 4, length).astype(np.uint8) for length in list(range(60)) * 4]
    residues = np.concatenate(sequences)
    masked = residues.copy()
    mask_repeats(len(sequences), residues, np.cumsum([0, *map(len, sequences)]), similarity, MASK, masked)
    assert masked.tolist() == np.concatenate([naive_mask(each, similarity) for each in sequences]).tolist()
    assert 0.1 < np.mean(masked == MASK) < 0.9


@pytest.fixture(params=[1, 2, 12])
def pack(request, tmp_path):
    """One model, with unnormalised random transitions put through the conversion to probabilities."""
    (tmp_path / "model").write_text(reference.text(reference.invent(0, request.param)))
    [pack] = read_packs(tmp_path / "model")
    raw = scores.Probabilities(*(table.copy() for table in pack.models))
    raw.transitions[:] = np.random.default_rng(request.param).integers(-5000, 0, raw.transitions.shape)
    raw.transitions[2::3, [BEGIN, END]] = np.inf
    scores.to_probabilities(1, raw)
    pack.models.transitions[:] = raw.transitions
    return pack


def test_the_transitions_out_of_each_state_add_up_to_one(pack):
    steps = pack.models.transitions
    assert steps[0, MD] + steps[1:, BEGIN].sum() == pytest.approx(1)
    for state in ([MM, MI, MD, END], [IM, II], [DM, DD]):
        np.testing.assert_allclose(steps[1:-1, state].sum(axis=1), 1, rtol=1e-6)


def test_a_state_without_transitions_gets_no_nan(pack):
    pack.models.transitions[:] = np.inf
    scores.to_probabilities(1, pack.models)
    assert not pack.models.transitions[:, [MM, MI, MD, BEGIN, END]].any()


@pytest.mark.parametrize("summed", [False, True])
def test_wings_are_merged_into_entries_and_exits(pack, summed):
    steps, found = pack.models.transitions.astype(float), Scorer(pack, summed).profiles.transitions
    last, stay = len(steps) - 1, pack.models.specials[0, scores.NULL_LOOP]
    for k in range(1, last + 1):
        left = steps[0, MD] * steps[1 : k - 1, DD].prod() * steps[k - 1, DM] if k > 1 else 0
        right = steps[k, MD] * steps[k + 1 : last, DD].prod()
        sides = {
            (BEGIN, LEFT_WING): (steps[k, BEGIN] / stay, left / stay),
            (END, RIGHT_WING): (steps[k, END], right) if k < last else (1, 0),
        }
        for (step, flag), (direct, wing) in sides.items():
            merged = direct + wing if summed else max(direct, wing)
            assert found[k, step] == pytest.approx(1000 * np.log2(merged), abs=0.51)
            assert found[k, flag] == (merged >= 2 * direct)


def test_null2_scores_the_domains_under_their_mean_emissions(pack):
    rng, models = np.random.default_rng(0), pack.models
    nodes, inserted = rng.integers(0, len(models.match), 60), rng.random(60) < 0.2
    inside = nodes > 0
    mean = np.where(inserted[:, None], models.inserts[nodes], models.match[nodes])[inside].mean(axis=0)
    sequence = rng.choice(20, 60, p=mean / mean.sum()).astype(np.uint8)
    path = (inside * (nodes * PER_NODE + inserted * IS_INSERT)).astype(np.int32)
    pairs = TracedPairs(sequence, np.int64([0]), np.int64([0]), np.int64([0, 60]), path)
    wanted = np.logaddexp2(0, np.log2(mean / models.null[0])[sequence[inside]].sum() - 8)
    for table, bias in ((log_sums(), wanted), (log_sums()[:0], 0)):
        bits = np.zeros(1, np.float32)
        correct(1, models, Null2(symbols(AMINO)[1], table), pairs, bits)
        assert -bits[0] == pytest.approx(bias, abs=0.02)


@pytest.mark.filterwarnings("error")
def test_p_values_keep_their_digits_in_both_tails():
    bits = np.arange(-300, 1000, 0.25, dtype=np.float32)
    tail, bound = stats.gumbel_r.sf(bits.astype(float), -40, 4), special.expit(-np.log(2) * bits.astype(float))
    np.testing.assert_allclose(gumbel_tail(bits, -40, 0.25), tail, rtol=1e-12)
    np.testing.assert_allclose(p_values(bits, np.array([-40, 0.25])), np.minimum(tail, bound), rtol=1e-5)
    np.testing.assert_allclose(p_values(bits, np.full(2, np.nan)), bound, rtol=1e-5)
    extremes = np.float32([-np.inf, -1e6, 2800, 1e6, np.inf])
    assert gumbel_tail(extremes, -40, 0.25).tolist() == [1, 1, 0, 0, 0]
    assert p_values(extremes, np.full(2, np.nan)).tolist() == [1, 1, 0, 0, 0]
