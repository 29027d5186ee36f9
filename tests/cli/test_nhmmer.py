"""nhmmer and nhmmscan give HMMER's bytes, as commands and as library calls."""

import contextlib
import gzip
import io
import re
import subprocess

import numpy as np
import pytest

from biolanes import InputError, cli, flow, protein
from biolanes.protein.pipeline.genomes import search
from tests.cli.commands import BIOLANES, MODELS, PROTEINS, hmmer, rows
from tests.protein.genomes import genomes

OUTPUTS = {
    "nhmmscan": ("-o", "--tblout", "--dfamtblout"),
    "nhmmer": ("-o", "--tblout", "--dfamtblout", "-A", "--aliscoresout"),
}
_OF_THE_RUN = (
    rb"(?m)^(DATE|# (CPU time|Mc/sec|Date|Current dir|Option settings|This is|Copyright|Freely|Distributed)).*\n"
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genomes")
    rng = np.random.default_rng(18)
    families = {f"family{size}": genomes.bases(rng, size) for size in (24, 90, 410)}
    families["poor"] = genomes.bases(rng, 150, [0.45, 0.05, 0.05, 0.45])
    lengths = [130_000, *rng.integers(1, 700, 40), 60_000]
    sequences = {
        f"contig{n}": genomes.chromosome(rng, families, size, min(size, 9000)) for n, size in enumerate(lengths)
    }
    sequences["contig0"] = sequences["contig0"][:49_800] + families["family410"] + sequences["contig0"][49_800:]
    seeds = genomes.stockholm(rng, families)
    mask = "#=GC MM " + "." * 30 + "m" * 20 + "." * 40 + "\n"
    texts = {
        "genome.fa": genomes.fasta(sequences),
        "contigs.fa": genomes.fasta(dict(list(sequences.items())[1:-1]) | {"long": sequences["contig0"][:20_000]}),
        "seeds.sto": seeds,
        "masked.sto": seeds.split("//\n")[1] + mask + "//\n",
        "rows.afa": genomes.fasta({f"row{n}": genomes.aligned_copy(rng, families["family90"], 0.3) for n in range(3)}),
        "queries.fa": genomes.fasta({name: families[name].replace("T", "U") for name in ("family90", "poor")}),
        "query.a3m": genomes.fasta({"query": families["family90"]}),
        "index": "\0\0\4\2\x08\0\0\0\0",
        "bare": "ACGTACGT\n",
        "background": "DNA\nA 0.3\nC 0.2\nG 0.2\nT 0.3\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    hmmer("hmmbuild", "--cpu", 0, folder / "models.hmm", folder / "seeds.sto")
    hmmer("hmmpress", folder / "models.hmm")
    (folder / "old.hmm").write_text(re.sub("MAXL.*\n", "", (folder / "models.hmm").read_text()))
    return folder


def outputs(files, line, *, peer=False, more=()):
    """The outputs of a command line, without the lines that name the program or the moment."""
    program, *words = line.split()
    flags = [*OUTPUTS[program], *more]
    words = [*(word for flag in flags for word in (flag, f"out{flag}")), *words]
    with contextlib.chdir(files):
        if peer:
            hmmer(program, *words)
        else:
            assert cli.run([program, "--quiet", *words]) == 0
    found = {flag: re.sub(_OF_THE_RUN, b"", (files / f"out{flag}").read_bytes()).split(b"\n") for flag in flags}
    for flag in flags:
        (files / f"out{flag}").unlink()
    return found


@pytest.mark.parametrize(
    "line",
    [
        "nhmmer --cpu 1 --block_length 50000 models.hmm genome.fa",
        "nhmmer --cpu 0 --block_length 50000 --acc --notextw -E 1000 --incE 1e-20 models.hmm genome.fa",
        "nhmmer --cpu 1 --crick --cut_ga --nonull2 --nobias --noali models.hmm genome.fa",
        "nhmmer --cpu 1 --watson -Z 7 -T 5 --incT 30 --w_beta 0.001 --B1 50 --B2 90 --B3 200 models.hmm genome.fa",
        "nhmmer --cpu 1 --max --textw 150 --seed 7 --dna old.hmm contigs.fa",
        "nhmmer --cpu 1 --F1 1 --F2 0.1 --F3 0.01 --w_length 300 --dna masked.sto contigs.fa",
        "nhmmer --cpu 1 --F1 1e-09 --bgfile background --dna seeds.sto contigs.fa",
        "nhmmer --cpu 1 --qformat afa --dna rows.afa contigs.fa",
        "nhmmer --cpu 1 --qsingle_seqs --qformat afa --dna rows.afa contigs.fa",
        "nhmmer --cpu 1 --popen 0.1 --pextend 0.5 queries.fa genome.fa",
        "nhmmer --cpu 1 --noali -E 0.001 --rna --F3 1e-05 query.a3m genome.fa",  # as AlphaFold 3 calls it
        "nhmmscan models.hmm contigs.fa",
        "nhmmscan --crick --cut_ga --acc --noali models.hmm genome.fa",
        "nhmmscan --watson --max -E 100 --bgfile background models.hmm contigs.fa",
    ],
)
def test_every_output_is_hmmers(files, line):
    ours = outputs(files, line)
    assert ours == outputs(files, line, peer=True)
    assert rows(ours["--tblout"])


@pytest.mark.parametrize("queries", ["seeds.sto", "queries.fa"])
def test_the_models_that_are_written_are_hmmers(files, queries):
    line = f"nhmmer --cpu 1 --rna {queries} contigs.fa"
    ours, theirs = (outputs(files, line, peer=peer, more=["--hmmout"])["--hmmout"] for peer in (False, True))
    assert ours == theirs and b"ALPH  RNA" in ours


def table_of(hits):
    text = io.BytesIO()
    hits.write(text)
    return rows(text.getvalue().split(b"\n"))


@pytest.fixture(scope="module")
def expected(files):
    return rows(outputs(files, "nhmmer --cpu 1 --block_length 50000 models.hmm genome.fa", peer=True)["--tblout"])


@pytest.fixture
def small_steps(monkeypatch):
    for name, value in {"BLOCK_LENGTH": 1, "MOST_RESIDUES": 1000, "_LEAST_NODES": 200, "_MOST_NODES": 200}.items():
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr(search, "SECONDS_PER_CELL", 1)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_any_cut_gives_the_same_hits(files, expected, small_steps, threads):
    hits = protein.nhmmer(files / "models.hmm", files / "genome.fa", block_length=50_000, threads=threads)
    assert table_of(hits) == expected
    scanned = protein.nhmmscan(files / "models.hmm", files / "contigs.fa", threads=threads)
    assert table_of(scanned) == rows(outputs(files, "nhmmscan models.hmm contigs.fa", peer=True)["--tblout"])


def test_the_columns_are_those_of_the_table(files, expected):
    sequences = protein.read_database(files / "genome.fa", alphabet="dna")
    hits = protein.nhmmer(protein.read_alignments(files / "seeds.sto"), sequences, block_length=50_000, alignments=True)
    assert [each.query for each in hits.by_query()] == ["family24", "family90", "family410", "poor"]
    for hit, row in zip(hits, expected, strict=True):
        assert (hit.target, hit.query, str(hit.ali_from), str(hit.target_length), hit.strand) == (
            row[0],
            row[2],
            row[6],
            row[10],
            row[11],
        )
        assert len(hit.target_alignment.replace("-", "")) == abs(hit.ali_to - hit.ali_from) + 1


def test_hits_are_written_in_dfams_layout(files):
    text = io.BytesIO()
    protein.nhmmer([files / "models.hmm"], files / "contigs.fa").write(text, "dfamtblout")
    theirs = outputs(files, "nhmmer --cpu 1 --dna models.hmm contigs.fa", peer=True)["--dfamtblout"]
    assert text.getvalue().split(b"\n") == theirs


def test_pyhmmers_sequences_are_queries(files):
    easel = pytest.importorskip("pyhmmer.easel")
    queries = easel.SequenceFile(files / "queries.fa", digital=True).read_block()
    found, expected = (protein.nhmmer(each, files / "contigs.fa") for each in (queries, files / "queries.fa"))
    assert table_of(found) == table_of(expected) != []


def two_genes():
    """Two sequences of 80 bases, and a contig that has them at 101 and at 281."""
    one, other = ("".join(row) for row in np.random.default_rng(1).choice(list("ACGT"), (2, 80)))
    return one, other, {"contig": "CA" * 50 + one + "GT" * 50 + other}


@pytest.mark.parametrize("name", ["gene", ""])
def test_pyhmmers_sequences_of_one_name_are_all_searched(name):
    easel = pytest.importorskip("pyhmmer.easel")
    *genes, contig = two_genes()
    hits = protein.nhmmer([easel.TextSequence(name=name, sequence=gene) for gene in genes], contig, E=1e-5)
    assert [(hit.query, round(hit.ali_from, -1)) for hit in hits] == [(name, 100), (name, 280)]


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_a_query_may_be_bytes(kind):
    gene, _, contig = two_genes()
    found, expected = (protein.nhmmer({"gene": each}, contig) for each in (kind(gene, "ascii"), gene))
    assert table_of(found) == table_of(expected) != []


@pytest.mark.parametrize("off", [False, np.False_, 0])
def test_any_false_value_leaves_a_switch_off(off):
    gene, _, contig = two_genes()
    switches = dict.fromkeys(("crick", "watson", "dna", "rna", "max", "nobias", "qsingle_seqs", "serial"), off)
    found = protein.nhmmer({"gene": gene}, contig, **switches)
    assert table_of(found) == table_of(protein.nhmmer({"gene": gene}, contig)) != []


def test_a_run_is_resumed_from_its_checkpoints(files, expected, small_steps, tmp_path, monkeypatch):
    def run(threads):
        return protein.nhmmer(
            files / "models.hmm", files / "genome.fa", block_length=50_000, resume=tmp_path, threads=threads
        )

    assert table_of(run(1)) == expected
    monkeypatch.setattr("biolanes.protein.pipeline.genomes.hits.search_pack", None)
    assert table_of(run(2)) == expected


def test_a_cluster_gives_the_same_hits(files, expected, cluster):
    assert (
        table_of(protein.nhmmer(files / "models.hmm", files / "genome.fa", block_length=50_000, cluster=cluster))
        == expected
    )
    here, there = (
        protein.nhmmscan(files / "models.hmm", files / "contigs.fa", cluster=each) for each in (None, cluster)
    )
    assert table_of(here) == table_of(there)


def test_pipes_and_compressed_files_are_ordinary_input(files, expected, tmp_path):
    (tmp_path / "genome.gz").write_bytes(gzip.compress((files / "genome.fa").read_bytes().replace(b"\n", b"\r\n"), 1))
    command = [*BIOLANES, "nhmmer", "--block_length", "50000", "-o", "/dev/null", "--tblout", "/dev/stdout"]
    for words, piped in (
        (["-", tmp_path / "genome.gz"], files / "models.hmm"),
        ([files / "models.hmm", "-"], tmp_path / "genome.gz"),
    ):
        table = subprocess.run([*command, *words], input=piped.read_bytes(), capture_output=True, check=True).stdout
        assert rows(table.split(b"\n")) == expected


def test_the_limit_keeps_the_best_hits_of_each_query(files, expected):
    found = outputs(files, "nhmmer --seq_limit 3 --block_length 50000 models.hmm genome.fa", more=["--tsv"])
    names = [row[2] for row in expected]
    assert rows(found["--tblout"]) == [row for at, row in enumerate(expected) if at - names.index(row[2]) < 3]
    assert len(rows(found["--tsv"])) == 1 + 12 and sum(b"[subseq from]" in line for line in found["-A"]) <= 12
    assert {line.split(b"\t")[12] for line in found["--tsv"][:-1]} == {b"strand", b"+", b"-"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"nhmmer {MODELS} genome.fa", "holds proteins, not DNA or RNA"),
        (f"nhmmer {PROTEINS} genome.fa", "holds proteins, not DNA or RNA"),
        (f"nhmmscan {MODELS} genome.fa", "holds proteins, not DNA or RNA"),
        (f"nhmmer models.hmm {PROTEINS}", "has the amino acid"),
        ("nhmmer genome.fa models.hmm", "are the arguments swapped"),
        ("nhmmer genome.fa queries.fa", "genome.fa: query contig0 .* are the arguments swapped"),
        ("nhmmer models.hmm index", "FM-index"),
        ("nhmmer bare genome.fa", "expected models, an alignment or sequences"),
        ("nhmmer --cut_tc models.hmm genome.fa", "has no trusted"),
        ("nhmmer --watson --crick models.hmm genome.fa", "--watson and --crick can't be used together"),
        ("nhmmer --block_length 100 models.hmm genome.fa", "--block_length needs a whole number from 50000"),
        ("nhmmer --tformat fmindex models.hmm genome.fa", "FM-index"),
        ("nhmmer --bgfile rows.afa models.hmm genome.fa", "no frequency above 0 for A"),
    ],
)
def test_bad_input_is_refused(files, line, message, capfd):
    with contextlib.chdir(files):
        assert cli.run(line.split()) == 1
    assert re.search(message, capfd.readouterr().err)


def test_rows_of_one_length_need_their_format(tmp_path):
    (tmp_path / "two.fa").write_text(">a\nACGTACGTAAGGCCTT\n>b\nACGTACGTAAGGCCTA\n")
    with pytest.raises(InputError, match="--qformat afa or --qformat fasta"):
        protein.nhmmer(tmp_path / "two.fa", {"target": "ACGT"})
    assert len(list(protein.nhmmer(tmp_path / "two.fa", {"target": "ACGT"}, qformat="fasta").by_query())) == 2


def test_a_worker_finds_a_fault_at_its_line(files, small_steps, tmp_path):
    (tmp_path / "bad.fa").write_text(">one\n" + ("ACGT" * 15 + "\n") * 40_000 + "ACET\n")
    with flow.Runtime(threads=4), pytest.raises(InputError, match="line 40002: one has the amino acid 'E'"):
        protein.nhmmer(files / "models.hmm", tmp_path / "bad.fa")
