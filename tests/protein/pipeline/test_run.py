"""The whole cascade against pyhmmer, to the last bit, on seeded random models and sequences."""

import dataclasses

import numpy as np
import pytest

from biolanes import InputError, flow, lanes
from biolanes.lanes import catalogue
from biolanes.protein import read_models, search
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences.in_memory import read_mapping
from biolanes.protein.pipeline import forward, run, spill
from biolanes.protein.records import Filters
from tests.protein import inventions

NO_FILTERS = Filters(1, 1, 1, bias=False)


def invent(seed, tmp_path, sizes, count):
    rng = np.random.default_rng(seed)
    path = tmp_path / "models.hmm"
    styles = [{}, {"gappy": 0.2}, {"impossible": 0.2}]
    made = [inventions.model_text(rng, f"m{n}", nodes, **styles[(n + seed) % 3]) for n, nodes in enumerate(sizes)]
    path.write_text("".join(text for text, _ in made))
    return path, dict(inventions.targets(rng, [consensus for _, consensus in made], count))


def compare(path, sequences, filters, block_residues=1 << 20, threads=1):
    with flow.Runtime(threads) as runtime:
        blocks = read_mapping(sequences, AMINO, block_residues)
        return list(run.compare(read_models(path), blocks, filters, runtime, alignments=True))


def summary(comparison):
    found = {}
    rows = iter(comparison.domains)
    columns = comparison.columns
    for label, hit in zip(comparison.labels, comparison.hits, strict=True):
        found[label.name] = [hit["score"], hit["uncorrected"]]
        for domain in (next(rows) for _ in range(hit["domains"])):
            posteriors = columns["posterior"][: domain["columns"]]
            columns = columns[domain["columns"] :]
            found[label.name].append((*domain.tolist()[:7], posteriors.tobytes().decode()))
    return comparison.counts[2:], found


def pyhmmer_summaries(path, sequences, filters):
    pyhmmer = pytest.importorskip("pyhmmer")
    amino = pyhmmer.easel.Alphabet.amino()
    digital = [pyhmmer.easel.TextSequence(name=name, sequence=text).digitize(amino) for name, text in sequences.items()]
    options = {"F1": filters.msv, "F2": filters.viterbi, "F3": filters.forward, "bias_filter": filters.bias}
    with pyhmmer.plan7.HMMFile(path) as models:
        for hits in pyhmmer.hmmsearch(
            models, digital, cpus=1, E=1e9, seed=filters.seed, null2=filters.null2, **options
        ):
            found = {hit.name: [hit.score, hit.pre_score] for hit in hits}
            for domain in (domain for hit in hits for domain in hit.domains):
                a = domain.alignment
                places = domain.env_from, domain.env_to, a.target_from, a.target_to, a.hmm_from, a.hmm_to
                found[domain.hit.name].append((*places, domain.score, a.posterior_probabilities))
            state = hits.__getstate__()["pipeline"]
            yield tuple(state[f"n_past_{stage}"] for stage in ("msv", "bias", "vit", "fwd")), found


@pytest.mark.parametrize("filters", [Filters(), NO_FILTERS, Filters(0.3, 0.1, 0.01, null2=False, seed=5)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_every_number_is_hmmers(tmp_path, seed, filters):
    path, sequences = invent(seed, tmp_path, [3, 7, 18, 61, 99, 130], 60)
    found = compare(path, sequences, filters)
    assert sum(comparison.hits["clustered"].sum() for comparison in found) > 5
    assert [summary(comparison) for comparison in found] == list(pyhmmer_summaries(path, sequences, filters))


@pytest.mark.parametrize(
    ("filters", "stage"), [(Filters(msv=-1), 0), (Filters(viterbi=-1), 2), (Filters(forward=-1), 3)]
)
def test_a_negative_threshold_stops_even_an_overflowed_score(tmp_path, filters, stage):
    path, sequences = invent(0, tmp_path, [130], 20)
    (found,) = compare(path, sequences, filters)
    assert [passed > 0 for passed in found.counts[2:]] == [True] * stage + [False] * (4 - stage)


def test_every_target_gives_the_same(any_target, tmp_path):
    path, sequences = invent(4, tmp_path, [30, 60], 20)
    with lanes.use(lanes.host_target()):
        expected = [summary(comparison) for comparison in compare(path, sequences, Filters())]
    assert all(found for _, found in expected)
    assert [summary(comparison) for comparison in compare(path, sequences, Filters())] == expected


def test_blocks_packs_and_threads_change_nothing(tmp_path, monkeypatch):
    path, sequences = invent(5, tmp_path, [30, 50, 20, 70], 80)
    sequences["empty"] = ""
    expected = compare(path, sequences, Filters())
    monkeypatch.setattr(run, "_PACK_NODES", 60)
    monkeypatch.setattr(spill, "_MOST_IN_MEMORY", 5000)
    found = compare(path, sequences, Filters(), block_residues=700, threads=3)
    assert [summary(comparison) for comparison in found] == [summary(comparison) for comparison in expected]
    for one, other in zip(found, expected, strict=True):
        assert (one.counts, one.hits["target"].tolist()) == (other.counts, other.hits["target"].tolist())


def test_a_model_that_is_changed_in_place_is_searched_as_it_now_is(tmp_path):
    path, sequences = invent(9, tmp_path, [40], 10)
    (model,) = read_models(path)
    model = dataclasses.replace(model, match=model.match.copy())
    assert len(search(model, sequences).sequences) > 0
    model.match[1:] = AMINO.background
    assert len(search(model, sequences).sequences) == 0


@pytest.mark.parametrize("spacer", [0, 300])
def test_a_target_too_long_for_hmmer_has_each_of_its_domains_found(tmp_path, monkeypatch, spacer):
    rng = np.random.default_rng(6)
    path = tmp_path / "model.hmm"
    text, consensus = inventions.model_text(rng, "m", 50)
    path.write_text(text)
    monkeypatch.setattr(forward, "_MOST_CELLS_IF_LONG", 1 << 18)
    copies = 105_000 // (50 + spacer)
    (found,) = compare(
        path, {"long": "".join(consensus + inventions.noise(rng, spacer) for _ in range(copies))}, Filters()
    )
    strong = found.domains[found.domains["score"] > 50]
    assert len(strong) == copies
    assert abs(strong["ali_from"] - strong["hmm_from"] - np.arange(copies) * (50 + spacer)).max() == 0


def test_kernels_stay_inside_their_arrays(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOLANES_CHECK", "1")
    for kernel in catalogue.kernels("protein"):
        monkeypatch.setattr(kernel, "_linked", {})
    path, sequences = invent(7, tmp_path, [1, 2, 5, 33, 70], 40)
    sequences |= {"one": "W", "stop": "*", "unknown": "X" * 70, "repeat": "PG" * 200}
    for filters in (Filters(), NO_FILTERS):
        assert any(len(comparison.hits) for comparison in compare(path, sequences, filters))


def test_a_target_past_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "LONGEST_TARGET", 99)
    path, _ = invent(8, tmp_path, [20], 1)
    with pytest.raises(InputError, match="sequence giant has more than the limit of 99"):
        compare(path, {"fine": "W" * 99, "giant": "W" * 100}, Filters())


@pytest.mark.parametrize("seed", range(2))
def test_a_least_score_leaves_out_only_hits_below_it(tmp_path, seed):
    path, sequences = invent(seed, tmp_path, [3, 12, 40], 50)
    sequences |= {f"short{n}": text[: n % 25 + 1] for n, text in enumerate(sequences.values())}
    everything = [summary(each) for each in compare(path, sequences, NO_FILTERS)]
    scores = [rows[0] for _, found in everything for rows in found.values()]
    for least in np.quantile(scores, np.linspace(0.6, 1, 12), method="nearest"):
        filters = dataclasses.replace(NO_FILTERS, least_score=lambda _, least=least: least)
        some = [summary(each) for each in compare(path, sequences, filters)]
        for (counts, found), (all_counts, all_found) in zip(some, everything, strict=True):
            assert counts == all_counts
            assert found == {name: rows for name, rows in all_found.items() if name in found or rows[0] >= least}
    assert sum(len(found) for _, found in some) < len(scores) / 4


@pytest.mark.parametrize("options", [{"T": 20}, {"E": 1e-7}, {"E": 1e-4, "Z": 1e3}, {"E": 1e-320}])
def test_thresholds_report_the_hits_that_meet_them(tmp_path, options):
    path, sequences = invent(2, tmp_path, [12, 40, 400], 60)
    hits = search(path, sequences, E=1e9, Z=options.get("Z")).sequences
    wanted = hits.score >= options["T"] if "T" in options else hits.evalue <= options["E"]
    assert search(path, sequences, **options).sequences.score.tolist() == hits.score[wanted].tolist()
    assert not wanted.all()
