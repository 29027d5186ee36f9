import lzma

import pytest

from tests.cli.building import assert_same_files, biolanes, family, fasta, stockholm
from tests.cli.commands import hmmer

OUTPUTS = "--cpu", 0, "-o", "summary", "-O", "counted", "models"


def annotated(seed):
    rows, marks = family(seed), ("xx.xxX" * 9)[:50]
    markup = [f"#=GS {name} WT {0.3 + number / 7:.2f}" for number, name in enumerate(rows)]
    markup += ["#=GF AC PF1.2", "#=GF DE A made-up family", "#=GF GA 25.00 20.50;", "#=GF TC 30.1", f"#=GC RF {marks}"]
    return stockholm(rows, f"marked{seed}", *markup, "#=GC SS_cons " + "HHEEC" * 10, "#=GC MM " + "." * 40 + "m" * 10)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--wgsc",
        "--wblosum --wid 0.5",
        "--wnone --enone",
        "--wgiven --eset 2.5",
        "--eclust --eid 0.5",
        "--ere 1.1 --esigma 60 --amino",
        "--eentexp --ere 1.7",
        "--pnone",
        "--plaplace",
        "--symfrac 0.8 --fragthresh 0.7",
        "--symfrac 0 --fragthresh 0",
        "--popen 0.1 --pextend 0.3",
        "--seed 7 --EmL 50 --EmN 30 --EvL 70 --EvN 90 --EfL 33 --EfN 50 --Eft 0.1",
    ],
)
def test_every_output_is_hmmers(tmp_path, options):
    (tmp_path / "in.sto").write_text("".join(stockholm(family(n), f"family{n}") for n in range(4)) + annotated(9))
    files = assert_same_files(tmp_path, "hmmbuild", *options.split(), *OUTPUTS, "../in.sto")
    assert files["models"].count(b"//") == 5


def test_columns_marked_by_hand(tmp_path):
    long_inserts = stockholm(family(3), "long", "#=GC RF " + "x" * 15 + "." * 20 + "x" * 15)
    (tmp_path / "in.sto").write_text(annotated(1) + annotated(2) + long_inserts)
    assert_same_files(tmp_path, "hmmbuild", "--hand", "--maxinsertlen", 5, *OUTPUTS, "../in.sto")


@pytest.mark.parametrize(
    ("residues", "options"), [("ACGT", ""), ("ACGU", "--w_beta 0.01"), ("ACGT", "--rna --w_length 99")]
)
def test_nucleotides(tmp_path, residues, options):
    (tmp_path / "in.sto").write_text(stockholm(family(5, residues=residues, odd="N")))
    files = assert_same_files(tmp_path, "hmmbuild", *options.split(), *OUTPUTS, "../in.sto")
    assert any(line.startswith(b"MAXL") for line in files["models"])


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("MKVLXEF-GBHIWWCQ", "-n named"),
        ("MKVLXEF-GBHIWWCQ", "--singlemx"),
        ("MKVLAEF-GHIWWCQ", "--singlemx --mx PAM70 --popen 0.05"),
        ("ACGTTGCANRAGGCATTTAC", "--singlemx --dna"),
    ],
)
def test_one_sequence(tmp_path, row, options):
    (tmp_path / "in.sto").write_text(stockholm({"only": row}))
    assert_same_files(tmp_path, "hmmbuild", *options.split(), "-o", "summary", "models", "../in.sto")


@pytest.mark.parametrize("format", ["afa", "a2m", "clustal", "pfam"])
def test_other_formats(tmp_path, format):
    rows = family(6, columns=130, odd="X")
    (tmp_path / "seed.sto").write_text(stockholm(rows))
    (tmp_path / "rows.fa").write_text(fasta({name: row.replace("-", "") + "W" for name, row in rows.items()}))
    hmmer("hmmbuild", tmp_path / "seed.hmm", tmp_path / "seed.sto")
    text = hmmer("hmmalign", "--outformat", format, tmp_path / "seed.hmm", tmp_path / "rows.fa")
    (tmp_path / f"in.{format}").write_bytes(text)
    assert b"NAME  in" in assert_same_files(tmp_path, "hmmbuild", *OUTPUTS, f"../in.{format}")["models"]


def test_pfam_seeds(tmp_path, shared):
    seeds = [shared / "protein" / "msa" / f"{name}.sto.xz" for name in ("Pkinase", "RRM_1", "XYPPX", "fn3")]
    (tmp_path / "in.sto").write_bytes(b"".join(lzma.decompress(path.read_bytes()) for path in seeds))
    assert_same_files(tmp_path, "hmmbuild", *OUTPUTS, "../in.sto")


GOOD = {"a": "MKVLEF", "b": "MKILEF", "c": "MRVLQF"}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (stockholm(GOOD | {"b": "MKILE"}), "", "line 6: b has 5 of the alignment's 6 columns"),
        (fasta(GOOD | {"b": "MKILEFF"}), "", "line 4: b has 7 columns, which is more than the alignment's 6; align"),
        (fasta(GOOD | {"b": "MKiiILE"}), "--informat a2m", "b has 5 of the alignment's 6 columns, not counting"),
        (stockholm(GOOD | {"b": "MK?LEF"}), "", "line 4: b has '?'"),
        (stockholm(GOOD | {"b": "MK~LEF"}), "", "family: b has ~"),
        (stockholm(GOOD)[:-3], "", "truncated"),
        (stockholm(GOOD, "x", "#=GC RF xx"), "", "#=GC RF needs"),
        (stockholm(GOOD, "x", "#=GF GA high"), "", "line 6: GA needs a number"),
        (stockholm(GOOD, "x", "#=GS a WT 2"), "--wgiven", "b has no weight"),
        (stockholm(GOOD, "two words"), "", "must be one word"),
        (stockholm({}), "", "it is empty"),
        ("", "", "holds no alignment"),
        ("HMMER3/f\n", "", "are the arguments swapped?"),
        (stockholm(GOOD), "--hand", "no #=GC RF line"),
        (stockholm(GOOD), "--dna", "a has the amino acid 'L'"),
        (stockholm({"a": "MK----", "b": "--VL--", "c": "----EF"}), "--fragthresh 0", "no column has 50% residues"),
        (stockholm({"a": "ACGA"}), "", "say so with --amino"),
        (stockholm(GOOD) * 2, "-n one", "several alignments"),
        (stockholm(GOOD) + stockholm(GOOD, ""), "", "alignment 2 has no name"),
        (stockholm(GOOD), "--informat clustal", "holds a Stockholm alignment, not a Clustal alignment"),
        (stockholm(GOOD), "--wgsc --wnone", "--wgsc and --wnone can't be used together"),
        (stockholm(GOOD), "--symfrac 2", "--symfrac needs a number from 0 to 1"),
        (stockholm(GOOD), "--wid 0.5", "--wid needs --wblosum"),
        (stockholm(GOOD), "--EmN 1000000", "limit"),
    ],
)
def test_bad_input_is_named_and_the_old_models_stay(tmp_path, text, options, cause):
    (tmp_path / "in").write_text(text)
    (tmp_path / "models").write_text("old")
    status, errors = biolanes("hmmbuild", *options.split(), "-o", "/dev/null", tmp_path / "models", tmp_path / "in")
    assert status == 1
    assert cause in errors
    assert (tmp_path / "models").read_text() == "old"


def test_swapped_arguments_leave_the_alignment_alone(tmp_path):
    alignment, models = tmp_path / "in.sto", tmp_path / "out.hmm"
    alignment.write_text(stockholm(GOOD))
    (tmp_path / "other.sto").write_text(stockholm(GOOD))
    for second in (models, alignment, tmp_path / "other.sto"):
        assert biolanes("hmmbuild", "-o", "/dev/null", alignment, second)[0] == 1
    assert alignment.read_text() == stockholm(GOOD)
