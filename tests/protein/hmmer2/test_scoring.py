"""The kernels against the textbook recurrence, and against each other."""

import numpy as np
import pytest

from biolanes import flow, lanes
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences.in_memory import read_mapping
from biolanes.protein.hmmer2 import scoring
from biolanes.protein.hmmer2.kernels.best_domain import LOWEST, RUN
from biolanes.protein.hmmer2.kernels.viterbi import TracedPairs
from biolanes.protein.hmmer2.reading import read_packs
from tests.protein.hmmer2 import reference

KINDS = {"glocal": {}, "local": {"local": True}, "single": {"repeat": 0}, "costly flanks": {"loop": 0.9}}


def prepare(folder, models, sequences, summed=False):
    """The scorer, the block, and every pair, model by model."""
    (folder / "models").write_text("".join(map(reference.text, models)))
    [pack], [block] = read_packs(folder / "models"), read_mapping(sequences, AMINO, 10**6)
    model, sequence = np.divmod(np.arange(len(models) * len(block)), len(block))
    at = np.r_[0, np.cumsum(np.diff(block.starts)[sequence])]
    pairs = TracedPairs(block.residues, model, block.starts[sequence], at, np.zeros(at[-1], np.int32))
    return scoring.Scorer(pack, summed), block, pairs


def compare_kernels(folder, models, sequences, target=None):
    """Returns which scores the lanes found."""
    scorer, block, pairs = prepare(folder, models, sequences)
    scores = np.full((len(models), len(block)), scoring.UNKNOWN)
    scorer.score(
        scoring.SortedSequences(block), scores.copy()
    )  # so that scalar kernels are not compiled for each target
    with lanes.use(target or lanes.host_target()):
        scorer.score(scoring.SortedSequences(block), scores)
    known = scores != scoring.UNKNOWN
    assert (scores == scorer.trace(pairs)[0].reshape(scores.shape))[known].all()
    return known


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nodes", [1, 2, 15, 17, 40])
def test_scores_are_those_of_the_textbook(tmp_path, kind, nodes):
    model = reference.invent(nodes, nodes, **KINDS[kind])
    sequences = reference.sample(model, 0, 8, longest=20)
    scorer, _, pairs = prepare(tmp_path, [model], sequences)
    wanted = [reference.bits(model, letters) for letters in sequences.values()]
    np.testing.assert_allclose(scorer.trace(pairs)[0] / 1000, wanted, atol=0.05)
    scorer, _, pairs = prepare(tmp_path, [model], sequences, summed=True)
    wanted = [reference.bits(model, each, np.logaddexp2) for each in sequences.values()]
    np.testing.assert_allclose(scorer.forward(pairs) / 1000, wanted, atol=0.1)


def test_forward_is_the_same_in_lanes_and_alone(tmp_path, monkeypatch):
    models = [reference.invent(0, 9), reference.invent(1, 30, local=True)]
    scorer, _, pairs = prepare(tmp_path, models, reference.sample(models[0], 0, 37, 60) | {"none": ""}, summed=True)
    monkeypatch.setattr(scoring, "_LEAST_BUSY_LANES", 0)
    together = scorer.forward(pairs)
    monkeypatch.setattr(scoring, "_LEAST_BUSY_LANES", 100)
    assert (together == scorer.forward(pairs)).all() and len(set(together.tolist())) > 60


def test_lanes_on_each_target(tmp_path, target):
    models = [reference.invent(0, 5), reference.invent(1, 3, local=True)]
    with lanes.use(lanes.host_target()):
        assert compare_kernels(tmp_path, models, reference.sample(models[0], 0, 70, 10), target).mean() > 0.7


def test_stripes_give_the_scores_of_the_lanes(tmp_path, any_target):
    models = [reference.invent(nodes, nodes, **KINDS[kind]) for nodes, kind in zip((70, 33, 1, 32), KINDS, strict=True)]
    with lanes.use(lanes.host_target()):
        scorer, block, _ = prepare(tmp_path, models, reference.sample(models[0], 0, 9, 10) | {"odd": "XBZU*JO"})
        queue = scoring.SortedSequences(block).queue
        wanted = scorer._best_in_lanes(queue)
    assert wanted.shape[0] == 4 and wanted.min() > LOWEST
    np.testing.assert_array_equal(scorer._best_in_stripes(queue), wanted)


def test_a_gpu_gets_one_full_launch_and_the_cpu_the_longest_sequences(tmp_path, gpu):
    model = reference.invent(0, 9)
    with flow.Runtime(4, "cuda"), lanes.traffic() as seen:
        count = 3 * flow.least_items()
        sequences = reference.sample(model, 0, count, 10) | {f"long{n}": "ACDEFGHIK" * 90 for n in range(4)}
        known = compare_kernels(tmp_path, [model], sequences)
    assert known.mean() > 0.5
    assert {warps for _, warps in seen.launches} == {sum(map(bool, sequences.values())) - 4}


@pytest.mark.parametrize("kind", KINDS)
def test_lanes_give_the_exact_score(tmp_path, kind):
    models = [reference.invent(nodes, nodes, **KINDS[kind]) for nodes in (60, 1, 2, 3, 4, 17)]
    sequences = reference.sample(models[0], 1, 2 * RUN + 1) | {"odd": "XBZU*JO", "long": "ACDEFGHIK" * 2000}
    known = compare_kernels(tmp_path, models, sequences)
    assert known[0].mean() > 0.5 and not known[:, -1].any()


@pytest.mark.parametrize("step", range(7))
def test_impossible_steps_and_emissions(tmp_path, step):
    model = reference.invent(step, 20)
    model.match[3, :10] = model.inserts[5, :10] = 0
    model.match[3] /= model.match[3].sum()
    model.inserts[5] /= model.inserts[5].sum()
    group = slice(0, 3) if step < 3 else slice(3, 5) if step < 5 else slice(5, 7)
    model.steps[8:11, step] = 0
    model.steps[8:11, group] /= model.steps[8:11, group].sum(axis=1, keepdims=True)
    sequences = reference.sample(model, 2, 20, longest=25)
    compare_kernels(tmp_path, [model], sequences)
    scorer, _, pairs = prepare(tmp_path, [model], sequences)
    with np.errstate(divide="ignore"):
        wanted = [reference.bits(model, letters) for letters in sequences.values()]
    np.testing.assert_allclose(np.maximum(scorer.trace(pairs)[0] / 1000, -1e4), np.maximum(wanted, -1e4), atol=0.05)


def test_recomputed_spans_give_the_same_paths(tmp_path, monkeypatch):
    models = [reference.invent(0, 40), reference.invent(0, 40, local=True)]
    scorer, _, pairs = prepare(tmp_path, models, reference.sample(models[0], 3, 100))
    _, domains = scorer.trace(pairs)
    again = pairs._replace(paths=np.zeros_like(pairs.paths))
    monkeypatch.setattr(scoring, "_SPAN_VECTORS", 1)
    assert (scorer.trace(again)[1] == domains).all() and domains.max() >= 3
    assert (again.paths == pairs.paths).all()
