"""Every output of `biolanes hmmsearch`, against HMMER's own."""

import csv
import gzip
import random
import re
import subprocess

import pytest

from tests.cli.commands import (
    BIOLANES,
    MODELS,
    PROTEINS,
    assert_same_as_hmmer,
    hmmer,
    hmmsearch,
    model_text,
    outputs,
    proteins,
    rows,
)

KINASE = "tr|A0A067FZ49|A0A067FZ49_CITSI"


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Two small models and a third of the proteins, which keep the many runs below quick."""
    folder = tmp_path_factory.mktemp("few")
    (folder / "models.hmm").write_text(model_text("fn3") + model_text("RRM_1"))
    (folder / "proteins.fa").write_text(">" + "\n>".join(PROTEINS.read_text()[1:].split("\n>")[::3]))
    return folder / "models.hmm", folder / "proteins.fa"


@pytest.fixture
def kinase(tmp_path):
    (tmp_path / "kinase.hmm").write_text(model_text("Pkinase"))
    return tmp_path / "kinase.hmm"


def write_fasta(path, records):
    path.write_bytes(b"".join(b">%s\n%s\n" % (header, letters.encode()) for header, letters in records))
    return path


def test_the_example(tmp_path):
    assert len(rows(assert_same_as_hmmer(tmp_path, MODELS, PROTEINS)["dom"])) > 150


@pytest.mark.parametrize(
    "options",
    [
        "--acc --noali",
        "--notextw",
        "--textw 150",
        "--textw 100000",
        "--textw 120 -E 10.0 --seed 42",
        "-E 1e-20 --domE 1e-12",
        "-E 1e-300",
        "-E 0.001 --F1 0.5 --F2 0.5 --F3 0.1",
        "-T -5 --domT -1.5 --F3 0.01",
        "-T 40 --domT 45",
        "--incE 1e-30 --incdomE 1e-12",
        "--incT 60 --incdomT 35",
        "--domE 1e-15 --incdomE 1",
        "--cut_ga",
        "--cut_nc",
        "--cut_tc",
        "--max",
        "--F1 5 --F2 0.1 --nobias",
        "--F1=1e-9",
        "--nonull2",
        "-Z 45638612 --domZ 12.5",
        "--seed 7",
        "--tformat fasta",
        "--nonu --cut_g --note -Z100",
    ],
)
def test_options(tmp_path, few, options):
    assert_same_as_hmmer(tmp_path, *options.split(), *few)


def test_no_option_of_hmmer_is_missing(capsys):
    assert hmmsearch("-h") == 0
    ours, theirs = capsys.readouterr().out, hmmer("hmmsearch", "-h").decode()
    flags = [set(re.findall(r"^  (-[\w-]+)", text, re.MULTILINE)) for text in (ours, theirs)]
    assert flags[0] > flags[1]
    assert ours.splitlines()[:2] == theirs.splitlines()[:2]
    assert "biolanes" in ours.splitlines()[2] and "Copyright" not in ours


def test_an_arbitrary_seed_finds_the_same_targets(tmp_path, few):
    usual, other = (outputs(tmp_path / seed, "--seed", seed, "-E", 1e-10, *few) for seed in ("42", "0"))
    assert b"# random number seed:              one-time arbitrary" in other["main"]
    assert {row[0] for row in rows(usual["tbl"]) if float(row[4]) < 1e-15} <= {row[0] for row in rows(other["tbl"])}


def test_awkward_names_and_alignments(tmp_path, kinase):
    letters = proteins()[KINASE]
    records = [
        (b"twin", letters),
        (b"twin", letters),
        (b"a", letters),
        (b"n" * 130 + b" " + b"long " * 40, letters),
        ("protéine_kinase_à_sérine café\t100% %s".encode(), letters),
        (b"latin\xe9 caf\xe9", letters),
        (b"insertion", letters[:150] + "GSGSPGS*GSGSAS" * 9 + letters[150:]),
        (b"short_insertion", letters[:150] + "GSG" + letters[150:]),
        (b"m" * 80, letters[:100] + letters[190:]),
        (b"ambiguous", letters.replace("D", "B").replace("Q", "X") + "*"),
        (b"repeat", letters * 30),
    ]
    found = assert_same_as_hmmer(tmp_path, kinase, write_fasta(tmp_path / "awkward.fa", records))
    assert len(rows(found["tbl"])) == len(records)


def test_a_description_is_not_cut_within_a_character(tmp_path, kinase):
    records = [(f"a {'x' * offset}{'€' * 60}".encode(), proteins()[KINASE]) for offset in range(3)]
    main = outputs(tmp_path / "out", kinase, write_fasta(tmp_path / "euro.fa", records))["main"]
    assert sum(line.decode().endswith("€") for line in main) == 6


@pytest.mark.parametrize("options", [[], ["--acc"]])
def test_accessions_of_a_uniprot_file(tmp_path, kinase, options):
    record = "ID   {} Reviewed;\nAC   {};\nDE   A kinase.\nSQ   SEQUENCE\n     {}\n//\n"
    letters = proteins()[KINASE]
    (tmp_path / "db").write_text(record.format("K1", "P12345", letters) + record.format("K2", "Q" * 14, letters[30:]))
    found = assert_same_as_hmmer(tmp_path, *options, kinase, tmp_path / "db")
    assert [row[1] for row in rows(found["tbl"])] == ["P12345", "Q" * 14]


@pytest.mark.parametrize("alphabet", ["dna", "rna"])
def test_nucleotide_models_with_annotation(tmp_path, alphabet):
    rng, bases = random.Random(3), "ACGT" if alphabet == "dna" else "ACGU"
    ancestor = rng.choices(bases, k=150)

    def relative(gap):
        return "".join(rng.choices([base, rng.choice(bases), gap], [85, 12, 3])[0] for base in ancestor)

    lines = [*(f"s{index} {relative('-')}" for index in range(12)), f"#=GC RF {''.join(ancestor)}"]
    lines += [f"#=GC SS_cons {'<' * 40}{'_' * 70}{'>' * 40}", f"#=GC MM {'.' * 60}{'m' * 10}{'.' * 80}"]
    (tmp_path / "family.sto").write_text("\n".join(["# STOCKHOLM 1.0", *lines, "//\n"]))
    hmmer("hmmbuild", f"--{alphabet}", "--hand", tmp_path / "family.hmm", tmp_path / "family.sto")
    records = [(b"t%d" % i, "".join(rng.choices(bases + "N", k=300)) + relative("") * (i % 3)) for i in range(20)]
    found = assert_same_as_hmmer(tmp_path, tmp_path / "family.hmm", write_fasta(tmp_path / "db.fa", records))
    assert {line[-3:] for line in found["main"]} >= {b" CS", b" RF", b" PP"}


@pytest.mark.parametrize("version", ["-2", "--outfmt=3/b"])
def test_older_model_formats(tmp_path, few, version):
    (tmp_path / "old.hmm").write_bytes(hmmer("hmmconvert", version, few[0]))
    assert rows(assert_same_as_hmmer(tmp_path, tmp_path / "old.hmm", few[1])["dom"])


def test_the_output_does_not_depend_on_threads(tmp_path):
    first, *others = (outputs(tmp_path / str(threads), "--threads", threads, MODELS, PROTEINS) for threads in (1, 2, 5))
    assert others == [first, first]


def test_tables_are_the_same_when_the_main_output_is_discarded(tmp_path, few):
    assert hmmsearch("-o", "/dev/null", "--domtblout", tmp_path / "alone", *few) == 0
    assert rows((tmp_path / "alone").read_bytes().split(b"\n")) == rows(outputs(tmp_path / "all", *few)["dom"])


def test_compressed_standard_input_with_several_models_and_a_table_on_standard_output(tmp_path, few):
    command = [*BIOLANES, "hmmsearch", "--quiet", "-o", "/dev/null", "--tblout", "/dev/stdout", few[0], "-"]
    done = subprocess.run(command, input=gzip.compress(few[1].read_bytes()), capture_output=True, check=True)
    assert rows(done.stdout.split(b"\n")) == rows(outputs(tmp_path / "file", *few)["tbl"])
    assert done.stdout.endswith(b"# [ok]\n") and not done.stderr


def test_biopython_parses_every_output(tmp_path):
    search_io, align_io = pytest.importorskip("Bio.SearchIO"), pytest.importorskip("Bio.AlignIO")
    outputs(tmp_path / "out", "--cut_ga", MODELS, PROTEINS)
    formats = {"main": "hmmer3-text", "tbl": "hmmer3-tab", "dom": "hmmsearch3-domtab"}
    text, table, domains = (list(search_io.parse(tmp_path / "out" / name, form)) for name, form in formats.items())
    assert [len(query) for query in text] == [len(query) for query in table] == [37, 15, 22, 1, 8]
    assert (text[0].program, text[0].version) == ("hmmsearch", "3.4")
    spans = [[hsp.hit_range for query in results for hsp in query.hsps] for results in (text, domains)]
    assert spans[0] == spans[1]
    assert [len(each) for each in align_io.parse(tmp_path / "out" / "sto", "stockholm")] == [37, 64, 26, 1, 10]


def read_tsv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, dialect="excel-tab"))


def test_tsv_has_the_domain_table_under_one_header(tmp_path, few):
    expected = rows(outputs(tmp_path / "out", "--tsv", tmp_path / "hits.tsv", *few)["dom"])
    cells = [[cell or "-" for cell in row.values()] for row in read_tsv(tmp_path / "hits.tsv")]
    names = "target target_accession target_length query query_accession query_length sequence_evalue sequence_score"
    names += " sequence_bias domain reported_domains c_evalue i_evalue score bias hmm_from hmm_to ali_from ali_to"
    assert list(read_tsv(tmp_path / "hits.tsv")[0])[:22] == [*names.split(), "env_from", "env_to", "accuracy"]
    assert [row[:22] + row[-1].split() for row in cells] == expected


def test_tsv_keeps_text_as_text(tmp_path, kinase):
    letters = proteins()[KINASE]
    records = [(b'=SUM(1) @x\t"quoted"', letters), (b"plain caf\xe9", letters[40:])]
    database = write_fasta(tmp_path / "db.fa", records)
    assert hmmsearch("-o", "/dev/null", "--tsv", tmp_path / "hits.tsv", "--tsvali", kinase, database) == 0
    first, second = read_tsv(tmp_path / "hits.tsv")
    assert (first["target"], first["description"]) == ("'=SUM(1)", '\'@x\t"quoted"')
    assert (second["target"], second["description"]) == ("plain", "caf\\xe9")
    assert first["target_alignment"].replace("-", "").upper() == letters[18:271]


def test_a_protein_too_long_for_hmmer(tmp_path, kinase):
    filler = "".join(random.Random(1).choices("ACDEFGHIKLMNPQRSTVWY", k=110_000))
    database = write_fasta(tmp_path / "giant.fa", [(b"giant", filler + proteins()[KINASE])])
    found = outputs(tmp_path / "out", "--domE", 1e-10, kinase, database)
    assert [row[15:19] for row in rows(found["dom"])] == [["1", "260", "110019", "110271"]]
    assert any(line.startswith(b"    giant 110019 ") for line in found["main"])
