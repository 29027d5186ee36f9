"""Folders of models, tables of thresholds, and the fallback for models with no cutoff."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, protein
from biolanes.protein.cutoffs import read_thresholds

MODELS, PROTEINS = (Path(__file__).parents[3] / "examples" / name for name in ("models.hmm", "proteins.fa"))
HEADER = "knum\tthreshold\tscore_type\tprofile_type\tF-measure\tdefinition\n"


@pytest.fixture(scope="module")
def everything():
    return protein.search(MODELS, PROTEINS, T=0).sequences


def pairs(table):
    return sorted(zip(table.query, table.target, strict=True))


def test_a_folder_is_its_files_in_order(tmp_path):
    texts = [text + "\n//\n" for text in MODELS.read_text().split("\n//\n")[:-1]]
    for name, text in zip(["a.hmm", "b.HMM", "c.hmm.gz", "d.hmm", "e.hmm"], texts, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    for name in "prokaryote.hal", "._a.hmm", "a.hmm.bak":
        (tmp_path / name).write_text("a.hmm\n")
    for call in protein.search, protein.scan:
        assert call(tmp_path, PROTEINS).domains.score.tolist() == call(MODELS, PROTEINS).domains.score.tolist()
    (tmp_path / "f.hmm").write_text(texts[0])
    with pytest.warns(InputWarning, match="f.hmm: model Pkinase is also in"):
        protein.read_models(tmp_path)
    (tmp_path / "g.hmm").write_text(texts[0][:3000])
    with pytest.raises(InputError, match=r"g.hmm, line \d+: .*truncated"):
        protein.read_models(tmp_path)


@pytest.mark.parametrize("call", [protein.search, protein.scan])
def test_ko_list_judges_printed_scores_as_kofamscan_does(tmp_path, everything, call):
    kinases = everything.score[everything.query == "Pkinase"].tolist()
    edge = next(round(score, 1) for score in kinases[10:] if round(score, 1) > score)
    table = {"Pkinase": (edge, "full"), "fn3": (60.37, "domain"), "RRM_1": (70.0, "full"), "LuxC": (9, "domain")}
    lines = [f'{name}\t{bits}\t{kind}\tall\t0.9\t5" kinase, type; A\n' for name, (bits, kind) in table.items()]
    (tmp_path / "ko_list").write_text(HEADER + "".join(lines) + "2OG-FeII_Oxy_3\t-\t-\t-\t-\tnone\n")
    wanted = [
        query in table and round(score if table[query][1] == "full" else best, 1) >= table[query][0]
        for query, score, best in zip(*everything.lists("query score best_score"), strict=True)
    ]
    if call is protein.search:
        with pytest.warns(InputWarning, match="no score for 1 of the models"):
            found = call(MODELS, PROTEINS, thresholds=tmp_path / "ko_list").sequences
        assert pairs(found) == pairs(everything[np.array(wanted)])
    else:
        found = call(MODELS, PROTEINS, thresholds=tmp_path / "ko_list").sequences
        assert sorted(pair[::-1] for pair in pairs(found)) == pairs(everything[np.array(wanted)])
    assert found.included.all()


def test_two_columns_act_as_a_score_threshold_for_each_model(tmp_path):
    models = protein.read_models(MODELS)
    scores = [150.0, 40.5, 60, 10, 20]
    keys = [models[0].accession, models[1].accession.partition(".")[0], *(model.name for model in models[2:])]
    (tmp_path / "table").write_text("".join(f"{key} {bits}\n" for key, bits in zip(keys, scores, strict=True)))
    each = protein.search_each(models, PROTEINS, thresholds=tmp_path / "table")
    for model, bits, found in zip(models, scores, each, strict=True):
        expected = protein.search(model, PROTEINS, T=bits, incT=bits).domains
        assert all(found.domains[name].tolist() == expected[name].tolist() for name in expected)


def test_models_without_a_cutoff_fall_back_on_the_evalue():
    first, second, *_ = protein.read_models(MODELS)
    models = [first, replace(second, cutoffs={})]
    for options in {"cutoff": "gathering"}, {"thresholds": {"Pkinase": first.cutoffs["gathering"]}}:
        with pytest.raises(InputError, match="model fn3"):
            protein.search(models, PROTEINS, **options)
        found = protein.search_each(models, PROTEINS, **options, cut_fallback=True, E=1e-12)
        expected = protein.search(first, PROTEINS, cutoff="gathering"), protein.search(second, PROTEINS, E=1e-12)
        for ours, theirs in zip(found, expected, strict=True):
            assert len(theirs.domains)
            assert all(ours.domains[name].tolist() == theirs.domains[name].tolist() for name in theirs.domains)


@pytest.mark.parametrize(
    "text",
    [
        "a\t25.5\nb\t-\n",
        "\ufeffmodel,score\r\na,25.5\r\n\r\nb,\r\n,\r\n",
        'My cutoffs\n\n"Name";"Bits"\n"a";"25.5";\nb;NA\n',
        "# comment\n  a   25.5\nb -\na 25.50",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "table").write_text(text, "utf-8")
    assert {name: cutoff and cutoff.sequence for name, cutoff in read_thresholds(tmp_path / "table").items()} == {
        "a": 25.5,
        "b": None,
    }


@pytest.mark.parametrize(
    "text, message",
    [
        ("a;25,5\n", "line 1: expected a score in bits"),
        ("a\t1\nb\tnan\n", "line 2: expected a score in bits"),
        ("model,score\na,#REF!\nb,2\n", "line 2: expected a score in bits"),
        ("a\t1\na\t2\n", "line 2: a already has another threshold"),
        ("K1\t25.5\tfull\tall\n", "or the header of KOfam's ko_list"),
        (HEADER + "K1\t25.5\tboth\n", "line 2: the score_type must be full or domain"),
        ("\n", "holds no thresholds"),
    ],
)
def test_bad_tables(tmp_path, text, message, capsys):
    (tmp_path / "table").write_text(text)
    assert cli.run(["hmmsearch", "--thresholds", str(tmp_path / "table"), str(MODELS), str(PROTEINS)]) == 1
    assert message in capsys.readouterr().err
