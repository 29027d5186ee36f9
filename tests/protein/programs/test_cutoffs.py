"""Folders of models, tables of thresholds, and the fallback for models with no cutoff."""

import gzip
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, protein
from biolanes.protein.thresholds import Cutoff, read_thresholds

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
        assert all(found.domains[name].tolist() == expected[name].tolist() for name in vars(expected))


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
            assert all(ours.domains[name].tolist() == theirs.domains[name].tolist() for name in vars(theirs.domains))


@pytest.mark.parametrize(
    "text",
    [
        "a\t25.5\nb\t-\n",
        "\ufeffmodel,score\r\na,25.5\r\n\r\nb,\r\n,\r\n",
        'My cutoffs\n\n"Name";"Bits"\n"a";"25.5";\nb;NA\n',
        "Model,Score,Length\na,25.5,86\nb,-,70\n",
        "Model,Length,Score\na,86,25.5\nb,70,\n",
        "Bit score\tNotes\tHMM name\n25.5\ttype 3, short\ta\n-\t\tb\n",
        ",Name,Domains,GA (bits)\n0,a,3,25.5\n1,b,1,NA\n",
        ",score\na,25.5\nb,\n",
        "Scores of release 37\nModel Length Score\na 86 25.5\nb 70 -\n",
        "# model length score\na 86 25.5\nb 70 -\n",
        "# a score threshold for each model\na 25.5\nb -\n",
        "Model Score Notes\na 25.5 type 3 domain\nb - none\n",
        'Model,Notes,Score\na,"two\nlines",25.5\nb,none,-\n',
        'Model\tScore\tNotes\na\t25.5\t"open\nb\t-\tnone\n',
        "a;25,5\nb;-\n",
        "a 25,5\nb -\n",
        "a,25.5,checked,by eye\nb,-,no cutoff\n",
        "# comment\n  a   25.5\nb -\na 25.50",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "table").write_text(text, "utf-8")
    assert repr(read_thresholds(tmp_path / "table")) == repr({"a": Cutoff(25.5), "b": None})


@pytest.mark.parametrize(
    "text",
    ["a 50 20.5 a note", "a;50;20,5", "Model,DomainScore,Length,Seq. score\na,20.5,86,50", "name T domT\na 50 20.5"],
)
def test_a_score_for_domains(tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert read_thresholds(tmp_path / "table") == {"a": Cutoff(50, 20.5)}


def test_a_misspelt_row_is_named_beside_a_pressed_library(tmp_path):
    library = shutil.copy(MODELS, tmp_path)
    assert cli.run(["hmmpress", library]) == 0
    rows = {model.accession.partition(".")[0]: 20 for model in protein.read_models(MODELS) if model.name != "fn3"}
    with pytest.warns(InputWarning, match="no row for fn3, and has rows that name no model: Fn3$"):
        protein.scan(library, {"a": "MKV"}, cutoff="gathering", thresholds=rows | {"Fn3": 50})


@pytest.mark.parametrize("call", [protein.search, protein.scan])
def test_a_misspelt_row_is_named_but_spare_rows_and_overrides_are_not(call, recwarn):
    sequences = {"a": "MKV"}
    call(MODELS, sequences, cutoff="gathering", thresholds={"fn3": 50})
    call(protein.read_models(MODELS)[1], sequences, thresholds={"fn3": 50, "K00001": 300})
    assert not recwarn
    with pytest.warns(InputWarning, match="no row for Pkinase, fn3, .* name no model: Fn3$"):
        call(MODELS, sequences, cutoff="gathering", thresholds={"Fn3": 50, "RRM_1": 20})


@pytest.mark.parametrize(
    "text, message",
    [
        ("a,1\n,2\n", "line 2: has a score, but names no model"),
        ("a;1,234\n", "line 1: expected a score in bits"),
        ("Model,E-value\na,1\n", "line 1: the column 'E-value' holds E-values"),
        ("#model\tscore\tdomE\na\t30\t1\n", "the column 'domE' holds E-values"),
        ("a 1e-10\n", "1e-10 looks like an E-value"),
        ("Model,Length\na,86\n", "no column of this header is named as a score"),
        ("Model,GA,TC\na,20,21\n", "may be in 'GA' or in 'TC'"),
        ("Model,Score,Coverage cutoff\na,20,0.8\n", "unclear what the column 'Coverage cutoff'"),
        ("Model,Score\na,50,5\n", "line 2: has 3 columns, but the header names 2"),
        ("Model Notes Score\na type 3 domain 50\n", "line 2: has 5 columns"),
        ("Model Length Score\na 50\n", "line 2: has nothing in the column 'Score'"),
        ("a,50,20,86\n", "a header must say which are the scores"),
        ("a,50,20\nb,50,#REF!\n", "line 2: expected a score in bits"),
        ("a\t50\n".encode("utf-16"), "is UTF-16 text"),
        ("a\t1\nb\tnan\n", "line 2: expected a score in bits"),
        ("model,score\na,#REF!\nb,2\n", "line 2: expected a score in bits"),
        ("a\t1\na\t2\n", "line 2: a already has another threshold"),
        ("K1\t25.5\tfull\tall\n", "needs the header of KOfam's ko_list"),
        (HEADER + "K1\t25.5\tboth\n", "line 2: the score_type must be full or domain"),
        ("\n", "holds no thresholds"),
    ],
)
def test_bad_tables(tmp_path, text, message, capsys):
    (tmp_path / "table").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert cli.run(["hmmsearch", "--thresholds", str(tmp_path / "table"), str(MODELS), str(PROTEINS)]) == 1
    assert message in capsys.readouterr().err
