"""What `biolanes hmmsearch` says, and leaves behind, when it can't go on."""

import os
import shutil

import pytest

from tests.cli.commands import MODELS, PROTEINS, hmmsearch, model_text, outputs, rows


@pytest.fixture
def refused(tmp_path, monkeypatch, capfd):
    """Runs a search that must fail with one line, print no result and change no file. Gives the line."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        (tmp_path / "old.tbl").write_text("yesterday's results")
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert hmmsearch("--tblout", "old.tbl", "--domtblout", "new.dom", *arguments) == 1
        printed, said = capfd.readouterr()
        assert not printed and said.startswith("biolanes: error: ") and said.count("\n") == 1
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return said

    return run


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-E 0", "-E needs a number above 0"),
        ("--domE=-1e3", "--domE needs a number above 0"),
        ("-Z -1e3", "-Z needs a number above 0"),
        ("-Z inf", "-Z needs a finite number"),
        ("-T nan", "-T needs a number"),
        ("--incE 0,01", "--incE needs a number, not '0,01'"),
        ("--textw 119", "--textw needs a whole number of at least 120"),
        ("--seed 1.5", "--seed needs a whole number"),
        ("--seed 99999999999", "--seed needs a whole number from 0"),
        ("--cpu -1", "--cpu needs a whole number"),
        ("--threads 0", "--threads"),
        ("-E 1 -T 1", "-E and -T can't be used together"),
        ("--incdomT 0 --cut_tc", "--incdomT and --cut_tc can't"),
        ("--cut_ga --cut_nc", "--cut_ga and --cut_nc can't"),
        ("--max --F2 1", "--max and --F2 can't"),
        ("--max --nobias", "--max and --nobias can't"),
        ("--notextw --textw 200", "--notextw and --textw can't"),
        ("--cpu 1 --threads 2", "--cpu and --threads can't"),
        ("--tsvali", "--tsvali needs --tsv"),
        ("--cut", "ambiguous"),
        ("--frobnicate", "--frobnicate"),
        ("--tformat excel", "excel"),
        ("--device abacus", "abacus"),
        ("-o nowhere/out", "nowhere/out"),
        ("-o .", "directory"),
        ("-o ./new.dom", "-o and --domtblout new.dom are the same file"),
        ("--trace old.tbl", "same file"),
    ],
)
def test_bad_options(refused, options, cause):
    assert cause in refused(*options.split(), MODELS, PROTEINS)


def test_missing_and_swapped_files(refused):
    assert "SEQUENCES" in refused(MODELS)
    assert "absent.hmm" in refused("absent.hmm", PROTEINS)
    assert "absent\\n\\x1b[2J.fa" in refused(MODELS, "absent\n\x1b[2J.fa")
    assert "swapped" in refused(PROTEINS, MODELS)
    assert "both" in refused("-", "-")


def test_a_model_without_the_cutoff_is_named_before_any_is_searched(refused, tmp_path):
    (tmp_path / "m.hmm").write_text(model_text("fn3") + model_text("RRM_1").replace("\nGA ", "\nXX "))
    assert "m.hmm: model RRM_1 has no gathering (GA) cutoff" in refused("--cut_ga", "m.hmm", PROTEINS)


def test_a_truncated_last_model_is_named_before_any_is_searched(refused, tmp_path):
    (tmp_path / "m.hmm").write_bytes(MODELS.read_bytes()[:-5000])
    said = refused("m.hmm", PROTEINS)
    assert "m.hmm" in said and "LuxC" in said


def test_nucleotides_are_not_searched_as_protein(refused, tmp_path):
    (tmp_path / "genes.fa").write_text(">gene\n" + "ATGGCGTTAACC" * 50 + "\n")
    assert "nucleotide" in refused(MODELS, "genes.fa")


def test_a_fault_at_the_end_of_the_database_leaves_no_output(refused, tmp_path):
    (tmp_path / "db.fa").write_bytes(PROTEINS.read_bytes() * 12 + b">last\nMKV?L\n")
    assert "last has '?'" in refused(MODELS, "db.fa")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_output_never_replaces_an_input(refused, link):
    name = shutil.copy(PROTEINS, "db.fa")
    if link:
        link("db.fa", name := "other")
    assert "would overwrite the input db.fa" in refused("-A", name, MODELS, "db.fa")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(refused):
    assert "/dev/full" in refused("-o", "/dev/full", MODELS, PROTEINS)


def test_an_empty_database_gives_an_empty_result_and_a_warning(tmp_path, capfd):
    (tmp_path / "empty.fa").touch()
    found = outputs(tmp_path / "out", "--tsv", tmp_path / "hits.tsv", MODELS, tmp_path / "empty.fa")
    said = capfd.readouterr().err
    assert said.startswith("biolanes: warning: ") and "empty.fa" in said and said.count("\n") == 1
    assert found["main"].count(b"//") == 5 and found["main"][-2] == b"[ok]"
    assert rows(found["tbl"]) == rows(found["dom"]) == [] and found["tbl"][-2] == b"# [ok]"
    assert (tmp_path / "hits.tsv").read_text().count("\n") == 1


def test_a_messy_database_gives_the_clean_result_and_one_warning(tmp_path, capfd):
    lines = [line if line[0] == ">" else f"10 {line.lower()}--" for line in PROTEINS.read_text().splitlines()]
    (tmp_path / "messy.fa").write_text("\ufeff; exported\r\n\r\n" + "\r\n".join(lines), encoding="utf-8")
    messy = outputs(tmp_path / "messy", MODELS, tmp_path / "messy.fa")
    assert capfd.readouterr().err.count("\n") == 1
    assert rows(messy["dom"]) == rows(outputs(tmp_path / "clean", MODELS, PROTEINS)["dom"])
