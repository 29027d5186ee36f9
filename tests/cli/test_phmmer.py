import os
import threading

import pytest

from biolanes import protein
from biolanes.protein.pipeline import database, run
from biolanes.protein.programs import jackhmmer, phmmer
from tests.cli.building import assert_same_files, biolanes, fasta
from tests.cli.commands import MODELS, PROTEINS, proteins

OUTPUTS = "--cpu", 0, "-o", "main", "-A", "sto", "--tblout", "tbl", "--domtblout", "dom"
STRANGER = "MWWHCXPGCBHMWCPQYHZWCMNNYU*"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Queries, and a database that has relatives of some of them."""
    folder, every = tmp_path_factory.mktemp("phmmer"), proteins()
    domains = protein.search(MODELS, PROTEINS, cutoff="gathering").domains
    queries = {"stranger with odd symbols": STRANGER}
    for name in ("Pkinase", "RRM_1"):
        first = domains[domains.query == name][2]
        piece = every[first.target[0]][first.ali_from[0] :][:110]
        queries[f"{name}_piece"] = piece[:40] + "X" + piece[41:]
    (folder / "queries.fa").write_text(fasta(queries))
    related = {name: every[name] for name in domains.target if len(every[name]) < 700}
    (folder / "targets.fa").write_text(fasta(dict(list(every.items())[:60]) | related))
    return folder / "queries.fa", folder / "targets.fa"


@pytest.mark.parametrize(
    "options",
    [
        "--pfamtblout pfam",
        "--mx PAM120 --popen 0.05 --pextend 0.6 --notextw -T 5 --incdomE 1e-5",
        "--mx BLOSUM45 --seed 3 --EmL 90 --EfN 77 --nonull2 -Z 1e6 --noali --qformat fasta --tformat fasta",
    ],
)
def test_phmmer_writes_what_hmmer_writes(tmp_path, files, options):
    assert len(assert_same_files(tmp_path, "phmmer", *OUTPUTS, *options.split(), *files)["dom"]) > 30


@pytest.mark.parametrize(
    "options",
    ["--chkhmm model --chkali rows", "-N 2 --wblosum --eset 2 --fragthresh 0.2 -T 3 --incE 1e-6 --notextw --acc"],
)
def test_jackhmmer_writes_what_hmmer_writes(tmp_path, files, options):
    main = assert_same_files(tmp_path, "jackhmmer", *OUTPUTS, *options.split(), *files)["main"]
    assert b"@@ Round:                  2" in main


def test_a_matrix_from_a_file(tmp_path, files):
    from Bio.Align import substitution_matrices

    (tmp_path / "matrix").write_text(substitution_matrices.load("PAM250").format("%i"))
    assert_same_files(tmp_path, "phmmer", *OUTPUTS, "--mxfile", "../matrix", *files)


def summary(results):
    return [(r.query, r.converged, r.alignment.rows, [list(h.domains.score) for h in r.rounds]) for r in results]


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_batches_blocks_and_a_database_too_large_to_keep_change_nothing(tmp_path, files, monkeypatch, source):
    queries, targets = files
    once, rounds = protein.phmmer(*files, threads=1), protein.jackhmmer(*files, N=3, threads=1)
    for module, name, value in (
        (phmmer, "BATCH_NODES", 100),
        (jackhmmer, "_BATCH_NODES", 100),
        (jackhmmer, "_BATCH_NODES_IN_MEMORY", 100),
        (run, "BLOCK_RESIDUES", 9000),
        (database, "_MOST_BYTES", 20_000),
    ):
        monkeypatch.setattr(module, name, value)

    def opened(name):
        if source == "file":
            return targets
        os.mkfifo(tmp_path / name)
        threading.Thread(target=(tmp_path / name).write_bytes, args=[targets.read_bytes()], daemon=True).start()
        return tmp_path / name

    assert protein.phmmer(queries, opened("first"), threads=3).to_pandas().equals(once.to_pandas())
    assert summary(protein.jackhmmer(queries, opened("second"), N=3, threads=3)) == summary(rounds)


@pytest.mark.parametrize("command", ["phmmer", "jackhmmer"])
def test_bad_input_is_named(tmp_path, files, command):
    queries, targets = files
    for name, text in {"dna": ">a\n" + "ACGT" * 40, "long": ">a\n" + "MKW" * 40_000, "matrix": "A C\n1 0\n0 1"}.items():
        (tmp_path / name).write_text(text)
    for arguments, cause in (
        ((MODELS, targets), "holds profile HMMs, not sequences"),
        ((tmp_path / "dna", targets), "holds nucleotide sequences"),
        ((queries, tmp_path / "dna"), "holds nucleotide sequences"),
        ((tmp_path / "long", targets), "query a would make a model of 120,000 nodes"),
        (("--mx", "BLOSUM1", *files), "the matrices are PAM30"),
        (("--mxfile", tmp_path / "matrix", *files), "lacks D"),
        (("--mxfile", tmp_path / "matrix", "-o", tmp_path / "matrix", *files), "would overwrite"),
        (("--popen", 0.5, *files), "--popen needs"),
        (("-", "-"), "can't both come from standard input"),
    ):
        status, errors = biolanes(command, *arguments)
        assert (status, cause in errors) == (1, True), errors


@pytest.mark.parametrize("command", ["phmmer", "jackhmmer"])
def test_empty_input_gives_an_empty_result_and_a_warning(tmp_path, files, command):
    (tmp_path / "none").write_text("")
    (tmp_path / "blank").write_text(">blank\n")
    for inputs in (tmp_path / "none", files[1]), (tmp_path / "blank", files[1]), (files[0], tmp_path / "none"):
        status, errors = biolanes(command, "-o", tmp_path / "main", *inputs)
        assert (status, errors.count("warning")) == (0, 1), errors
        assert (tmp_path / "main").read_text().endswith("[ok]\n")


def test_a_checkpoint_never_replaces_an_input(tmp_path, files):
    (tmp_path / "saved-2.sto").write_bytes(files[0].read_bytes())
    status, errors = biolanes("jackhmmer", "--chkali", tmp_path / "saved", tmp_path / "saved-2.sto", files[1])
    assert (status, "would overwrite" in errors) == (1, True)
