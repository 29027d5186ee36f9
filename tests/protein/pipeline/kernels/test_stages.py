"""Each filter against its plain recurrence, on every instruction set and on the emulated warp."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import lanes
from biolanes.protein import read_models
from biolanes.protein.pipeline import filters, forward
from biolanes.protein.pipeline.kernels import paired_ssv, ssv
from biolanes.protein.pipeline.profile import LeastGains, ProfilePack
from tests.protein import inventions
from tests.protein.pipeline.kernels import reference

# Around the lane counts, and long enough to cross a tile of the first filter. The last has long runs of deletes.
SIZES = [(1, 0.03, 0), (2, 0.03, 0), (15, 0.03, 0), (33, 0.1, 0.3), (63, 0.03, 0), (65, 0.03, 0), (420, 0.4, 0)]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    rng = np.random.default_rng(11)
    path = tmp_path_factory.mktemp("stages") / "models.hmm"
    made = [inventions.model_text(rng, f"m{n}", n, gappy=gappy, impossible=never) for n, gappy, never in SIZES]
    path.write_text("".join(text for text, _ in made))
    consensuses = [consensus for _, consensus in made[2:]]
    sequences = dict(inventions.targets(rng, [c[:90] for c in consensuses], 8))
    sequences |= {
        "one": "W",
        "saturating": consensuses[-1][300:400],
        "gap": consensuses[-1][:12] + consensuses[-1][60:72],
    }
    models, block = read_models(path), inventions.block_of(sequences)
    pairs = filters.ModelTargetPairs.of(block, *np.divmod(np.arange(len(models) * len(block)), len(block)))

    @functools.cache
    def expected(recurrence):
        spans = zip(pairs.model, pairs.start, pairs.length, strict=True)
        return np.array([recurrence(models[m], block.residues[start : start + length]) for m, start, length in spans])

    return models, block, pairs, expected


def test_msv(any_target, case):
    models, block, pairs, expected = case
    # Repeated, so that models straddle the tiles of the widest target too.
    found, scores = filters.msv_scores(ProfilePack(models * 4), block, 0, len(block), np.full(4 * len(models), -np.inf))
    assert_array_equal(found.target, np.tile(pairs.target, 4))
    assert_allclose(scores, np.tile(expected(reference.msv), 4), atol=1e-5)
    assert np.isinf(scores).any()


def test_msv_at_each_depth_of_the_strip(cpu_target, case):
    models, block, _, expected = case
    by_model = expected(reference.msv).reshape(len(models), -1)
    width = ssv.best_diagonals.lanes()
    largest_Q = ssv.largest_Q_on(cpu_target)
    depths = set()
    for model in 2, 4:
        for copies in range(1, 2 * width * largest_Q // (SIZES[model][0] + 2)):
            pack = ProfilePack([models[model]] * copies)
            depths.add(ssv.lay_out(pack.nodes, width, largest_Q).Q)
            scores = filters.msv_scores(pack, block, 0, len(block), np.full(copies, -np.inf))[1]
            assert_allclose(scores, np.tile(by_model[model], copies), atol=1e-5)
    assert depths == set(range(2, largest_Q + 1, 2))


@pytest.mark.parametrize("seed", range(20))
def test_models_never_overlap_in_the_strip_and_cross_only_chained_tiles(seed):
    rng = np.random.default_rng(seed)
    nodes = rng.lognormal(5, 1, rng.integers(1, 100)).astype(np.int32) + 1
    Q, tiles, spans, chained = ssv.lay_out(nodes, 32, 12)
    first, end = spans.T
    assert ((end - first) * Q >= nodes + 2).all()
    assert (np.diff(np.append(spans[first.argsort()], 32 * tiles)) >= 0).all()
    assert (end[first // 32 != (end - 1) // 32] <= 32 * chained).all()


def test_msv_drops_only_what_is_below_the_threshold(case):
    models, block, pairs, expected = case
    bits = (expected(reference.msv) - filters.statistics.null_score(pairs.length)) / np.log(2)
    for needs in np.arange(-12, 8, 0.37):
        found, _ = filters.msv_scores(ProfilePack(models), block, 0, len(block), np.full(len(models), needs))
        assert set(np.flatnonzero(bits >= needs)) <= set(found.model * len(block) + found.target)
    assert len(found.model) < len(bits) / 2


@pytest.mark.parametrize("seed", range(12))
def test_paired_ssv_finds_every_diagonal_that_reaches_its_threshold(cpu_target, case, seed, monkeypatch):
    monkeypatch.setattr(paired_ssv, "pays", lambda *_: True)
    monkeypatch.setattr(paired_ssv, "RUN_RESIDUES", 3000)
    rng = np.random.default_rng(seed)
    models, homologues, *_ = case
    pack = ProfilePack([models[m] for m in rng.integers(len(models) - (seed < 9), size=1 + seed)])
    letters = list("ACDEFGHIKLMNPQRSTVWY" * 9 + "XB*")
    randoms = {f"r{n}": "".join(rng.choice(letters, rng.integers(1, 60))) for n in range(300)}
    for block in homologues, inventions.block_of(randoms):
        exact = pack.best_diagonals(block, 0, len(block))
        # For one model at a time, each threshold is the gain itself, which leaves the bound no room.
        for model in range(len(exact)):
            by_model = np.where(np.arange(len(exact)) == model, 0, rng.integers(30, size=len(exact))).astype(np.int16)
            least = LeastGains(by_model, np.maximum(exact[model], 2 * paired_ssv.SLACK + 1).astype(np.int16))
            found = pack.high_diagonals(block, 0, len(block), least)
            assert_array_equal(found[least.met_by(exact)], exact[least.met_by(exact)])
            assert (found <= exact).all()
    assert not pack.high_diagonals(block, 0, len(block), least._replace(by_model=by_model + 200)).any()


def test_viterbi(any_target, case):
    models, block, pairs, expected = case
    scores = filters.viterbi_scores(ProfilePack(models), block, pairs)
    assert_allclose(scores, expected(reference.viterbi), atol=1e-5)  # a unit is 1.4e-3
    assert np.isinf(scores).any()


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
def test_viterbi_does_not_depend_on_what_runs_beside_it(cpu_target, case, share):
    models, block, pairs, expected = case
    chosen = np.random.default_rng(3).permutation(len(pairs.model))[: int(share * len(pairs.model))]
    scores = filters.viterbi_scores(ProfilePack(models), block, pairs.take(chosen))
    assert_allclose(scores, expected(reference.viterbi)[chosen], atol=1e-5)


def test_bias(any_target, case):
    models, block, pairs, expected = case
    assert_allclose(filters.bias_scores(ProfilePack(models), block, pairs), expected(reference.bias), atol=1e-4)


def test_the_bounds_hold_the_bias_filters_score(any_target, case):
    models, *_ = case
    rng = np.random.default_rng(5)
    letters = np.array(list("ACDEFGHIKLMNPQRSTVWYXB*"))
    patches = ["".join(rng.choice(letters, 40, p=rng.dirichlet(np.full(23, spread)))) for spread in [0.02, 0.3, 9] * 9]
    texts = ["".join(rng.choice(patches, 8))[: rng.integers(1, 320)] for _ in range(18)]
    block = inventions.block_of({f"t{n}": text for n, text in enumerate([*texts, "W" * 300])})
    pairs = filters.ModelTargetPairs.of(block, *np.divmod(np.arange(len(models) * len(block)), len(block)))
    pack = ProfilePack([dataclasses.replace(m, composition=rng.dirichlet([0.1] * 20).astype("f4")) for m in models])
    lowest, highest = filters.bias_bounds(pack, block, pairs)
    exact = filters.bias_scores(pack, block, pairs)
    assert ((lowest < exact) & (exact < highest)).all()
    assert exact.max() > 50
    assert np.median(highest - lowest) < 0.01


def test_viterbi_stops_only_at_a_score_that_is_enough(target, case):
    models, block, pairs, expected = case
    scores = expected(reference.viterbi)
    enough = np.minimum(scores, 15) + np.random.default_rng(4).choice([-9, -0.01, 0.01, 9], len(scores))
    found = filters.viterbi_scores(ProfilePack(models), block, pairs, enough)
    assert_allclose(found, np.where(scores >= enough, np.inf, scores), atol=1e-5)


def test_forward_and_backward(target, case):
    models, block, pairs, expected = case
    pack = ProfilePack(models)
    null = np.zeros(len(pairs.model), np.float32)
    found = forward.find_candidates(pack, block, pairs, null, 1)
    assert_allclose(found.score, expected(reference.forward), rtol=1e-5, atol=1e-4)
    assert found.regions["is_multidomain"].any()
    with lanes.use(lanes.cpu_targets()[-1]):
        narrowest = forward.find_candidates(pack, block, pairs, null, 1)
    for column, other in zip(found[1:], narrowest[1:], strict=True):
        assert_array_equal(column, other)
