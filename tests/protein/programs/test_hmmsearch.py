"""`protein.search`."""

import dataclasses
import doctest

import numpy as np
import pytest

from biolanes import InputError, InputWarning, protein
from biolanes.protein.programs import hmmsearch
from tests.cli.commands import EXAMPLES, MODELS, PROTEINS, outputs, proteins, rows


@pytest.fixture(scope="module")
def models():
    return protein.read_models(MODELS)


@pytest.fixture(scope="module")
def hits():
    return protein.search(MODELS, PROTEINS, alignments=True)


def printed(table, names):
    """Columns as HMMER's tables round them."""

    def show(name, value):
        if not isinstance(value, float):
            return str(value)
        return format(value, ".2g" if "evalue" in name else ".2f" if name == "accuracy" else ".1f")

    return [list(map(show, names.split(), row)) for row in zip(*table.lists(names), strict=True)]


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({}, ""),
        ({"cutoff": "trusted"}, "--cut_tc"),
        ({"T": 0, "domE": 1e-3, "incE": 1e-9, "Z": 10**6, "domZ": 7}, "-T 0 --domE 1e-3 --incE 1e-9 -Z 1e6 --domZ 7"),
        ({"nobias": True, "nonull2": True, "F3": 0.001, "seed": 5}, "--nobias --nonull2 --F3 0.001 --seed 5"),
    ],
)
def test_columns_are_hmmers(tmp_path, keywords, flags):
    expected = outputs(tmp_path / "hmmer", *flags.split(), MODELS, PROTEINS, peer=True)
    found = protein.search(MODELS, PROTEINS, **keywords)
    sequences = found.sequences
    domains = found.domains
    names = "target query query_accession evalue score bias best_evalue best_score best_bias expected regions clustered"
    names += " overlaps envelopes domains reported_domains included_domains"
    assert printed(sequences, names) == [[row[0], *row[2:18]] for row in rows(expected["tbl"])]
    names = (
        "target target_length query query_accession query_length sequence_evalue sequence_score sequence_bias domain"
    )
    names += " reported_domains c_evalue i_evalue score bias hmm_from hmm_to ali_from ali_to env_from env_to accuracy"
    assert printed(domains, names) == [[row[0], *row[2:22]] for row in rows(expected["dom"])]


def test_evalues_follow_from_p_values(hits):
    sequences = hits.sequences
    domains = hits.domains
    assert (sequences.Z == 1000).all()
    assert (sequences.domZ[sequences.query == "fn3"] == (sequences.query == "fn3").sum()).all()
    np.testing.assert_array_equal(sequences.evalue, sequences.p_value * sequences.Z)
    np.testing.assert_array_equal(domains.c_evalue, domains.p_value * domains.domZ)
    np.testing.assert_allclose(domains.p_value, np.exp(domains.log_p))


def test_alignments_spell_the_target_and_the_model(hits, models):
    letters, consensus = list(proteins().values()), {model.name: model.consensus for model in models}
    for d in map(vars, hits.domains):
        target = letters[d["target_index"]][d["ali_from"] - 1 : d["ali_to"]]
        assert d["target_alignment"].replace("-", "").upper() == target
        assert d["query_alignment"].replace(".", "") == consensus[d["query"]][d["hmm_from"] - 1 : d["hmm_to"]]
        assert len(d["middle_line"]) == len(d["posteriors"]) == len(d["query_alignment"])


def test_models_and_sequences_in_memory(hits, models):
    forms = [str, str.lower, str.encode]
    sequences = {name: forms[len(letters) % 3](letters) for name, letters in proteins().items()}
    domains = protein.search(iter(models), sequences, threads=2).domains
    for name in domains.keys() - {"description"}:
        np.testing.assert_array_equal(domains[name], hits.domains[name])
    assert set(protein.search(models[1], sequences).sequences.query.tolist()) == {"fn3"}


def test_tables_select_rows_and_become_data_frames(hits):
    pytest.importorskip("pandas")
    strong = hits.domains[hits.domains.score > 100]
    frame = hits.to_pandas()
    assert 0 < len(strong) < len(hits.domains) == len(frame)
    assert frame[frame.score > 100].target.tolist() == strong["target"].tolist()
    assert strong[-1].target.tolist() == [strong.target[-1]]
    assert [frame[name].dtype.kind for name in ("ali_from", "score", "included")] == ["i", "f", "b"]


def test_no_hits_give_empty_columns_of_the_same_types(hits, models):
    with pytest.warns(InputWarning):
        nothing = protein.search(models, {}, alignments=True)
    for empty, full in (nothing.sequences, hits.sequences), (nothing.domains, hits.domains):
        assert len(empty) == 0
        assert [(name, each.dtype) for name, each in empty.items()] == [
            (name, each.dtype) for name, each in full.items()
        ]


@pytest.mark.parametrize(
    ("sequences", "options", "cause"),
    [
        ({"a": "MKV"}, {"E": 1, "cutoff": "noise"}, "E and cutoff can't be used together"),
        ({"a": "MKV"}, {"cutoff": "ga"}, "'gathering'"),
        ({"a": "MKV"}, {"E": "1e-5"}, "E needs a number"),
        ({"a": "MKV"}, {"seed": -1}, "seed needs"),
        ({"a": "MKV\n>b\nMKV"}, {}, "a has '>'"),
        ({"two words": "MKV"}, {}, "'two words'"),
        ({"a": None}, {}, "a must be text"),
        ({"gene": "ATGGCGTTAACC" * 50}, {}, "nucleotide"),
    ],
)
def test_bad_input(models, sequences, options, cause):
    with pytest.raises(InputError, match=cause):
        protein.search(models, sequences, **options)


def test_bad_models_and_calls(models):
    with pytest.raises(InputError, match="no models"):
        protein.search([], PROTEINS)
    with pytest.raises(InputError, match="fn3 has no noise"):
        protein.search([models[0], dataclasses.replace(models[1], cutoffs={})], PROTEINS, cutoff="noise")
    with pytest.raises(InputError, match="fn3 has no noise"):
        protein.search(dataclasses.replace(models[1], cutoffs={}), PROTEINS, cutoff="noise", cut_fallback=0)
    with pytest.raises(TypeError, match="evalue"):
        protein.search(models, PROTEINS, evalue=1)
    with pytest.raises(TypeError, match="mapping"):
        protein.search(models, ["MKV"])


def test_a_call_without_queries_says_so(models):
    calls = {protein.scan: (models, {}), protein.phmmer: ({}, PROTEINS), protein.jackhmmer: ({}, PROTEINS)}
    for call, inputs in calls.items():
        with pytest.warns(InputWarning, match="holds no sequences"), pytest.raises(InputError, match="no queries"):
            call(*inputs)


@pytest.mark.parametrize("call", [protein.phmmer, protein.jackhmmer])
def test_searches_with_sequences_refuse_to_choose_among_overlaps(call):
    with pytest.raises(TypeError, match="there is no option 'best_per_region'"):
        call({"a": "MKV"}, PROTEINS, best_per_region=True)


def test_the_documented_examples_run(monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    for failed, attempted in (doctest.testmod(hmmsearch), doctest.testfile("docs/hmmsearch.md", module_relative=False)):
        assert attempted and not failed
