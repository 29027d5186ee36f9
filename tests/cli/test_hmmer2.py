"""hmm2search and hmm2pfam beside HMMER 2.3.2, as Debian's hmmer2 has it."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest

from biolanes import cli
from tests.cli.commands import PROTEINS
from tests.protein.hmmer2 import reference

HEADER = "ACC   MADE1\nDESC  Made up\nGA    25.0 12.0\nTC    60.0 40.0\nEVD   -20.0 0.3\n"
MODELS = {
    "glocal": reference.text(reference.invent(0, 60), HEADER),
    "local": reference.text(reference.invent(0, 60, local=True)._replace(name="local"), HEADER.replace("-20", "-8")),
    "single": reference.text(reference.invent(0, 60, repeat=0)._replace(name="a_rather_long_name")),
    "dna": reference.text(reference.invent(1, 70, size=4)),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (
        MODELS | {"cut": MODELS["glocal"] + MODELS["local"], "all": "".join([*MODELS.values()][:3])}
    ).items():
        (tmp_path / name).write_text(text)
    proteins = reference.sample(reference.invent(0, 60), 0, 60) | {"odd": "MKXBZUJO*"}
    genes = reference.sample(reference.invent(1, 70, size=4), 0, 30) | {"odd": "ACGUNRYKXUUU"}
    for name, sequences in ("proteins", proteins), ("genes", genes):
        (tmp_path / name).write_text(
            "".join(f">{label} of {name}\n{letters}\n" for label, letters in sequences.items())
        )
    (tmp_path / "repeats").write_text(">a\nMAAAAAAAAKQPQPQPQPQPQPK\n>b\nWWCDWWEFGHIKLPGSPGSPGSPGSPGS\n>c\nCCCC\n")
    (tmp_path / "real").write_text(">".join(PROTEINS.read_text().split(">")[:150]))


def hmmer(program, *arguments):
    if not shutil.which(program):
        pytest.skip("needs HMMER 2.3.2")
    return subprocess.run([program, *arguments], capture_output=True, check=True, text=True).stdout


def biolanes(capfd, *arguments):
    assert cli.run([*arguments, "--quiet"]) == 0
    return capfd.readouterr().out


def comparable(text):
    """Without the lines that name the program, and a P-value that Debian's build prints as a random number."""
    lines = text.split("\n")
    return [line for line in lines[:2] + lines[4:] if "P(chi-square)" not in line]


@pytest.mark.parametrize(
    "line",
    [
        "hmm2search glocal proteins",
        "hmm2search local real",
        "hmm2search -E 1000 local proteins",
        "hmm2search --compat --null2 -A 2 single proteins",
        "hmm2search -T 50 --domT 60 -Z 1000 -A 0 glocal proteins",
        "hmm2search --domE 1e-20 -E 0.01 glocal proteins",
        "hmm2search --cut_ga glocal proteins",
        "hmm2search --forward local proteins",
        "hmm2search --xnu -E 100 glocal repeats",
        "hmm2search -T 1000 glocal proteins",
        "hmm2search -E 100 dna genes",
        "hmm2pfam all proteins",
        "hmm2pfam -E 0.5 --acc --compat -A 1 all real",
        "hmm2pfam --cut_tc cut proteins",
        "hmm2pfam --forward --xnu -Z 50 all repeats",
        "hmm2pfam -n dna genes",
    ],
)
def test_every_line_is_hmmers(capfd, line):
    program, *arguments = line.split()
    wanted = hmmer(program, "--cpu", "1", *arguments)
    assert comparable(biolanes(capfd, program, *arguments)) == comparable(wanted)


def test_binary_models(capfd):
    hmmer("hmm2convert", "-b", "all", "binary")
    wanted = hmmer("hmm2pfam", "--cpu", "1", "binary", "proteins")
    assert comparable(biolanes(capfd, "hmm2pfam", "binary", "proteins")) == comparable(wanted)


@pytest.mark.parametrize(("program", "models", "queries"), [("hmm2search", "glocal", 1), ("hmm2pfam", "all", 61)])
def test_biopython_parses_the_output(capfd, program, models, queries):
    parse = pytest.importorskip("Bio.SearchIO").parse
    Path(models).write_text(Path(models).read_text().replace("    yes", "    no"))
    results = list(parse(io.StringIO(biolanes(capfd, program, "-T", "20", models, "proteins")), "hmmer2-text"))
    assert len(results) == queries and results[0].version == "2.3.2"
    assert max(len(hit.hsps) for result in results for hit in result) >= 3


def test_the_fit_of_the_histogram(capfd):
    from scipy.stats import chi2

    rows = biolanes(capfd, "hmm2search", "-A", "0", "local", "real").split("-----    ---    ---\n")[1].split("\n")
    bins = sum(min(map(int, row[5:19].split())) >= 5 for row in rows if "|" in row and row[0] not in "<>")
    statistic, p_value = (float(row.split("=")[1]) for row in rows if "chi-sq" in row)
    assert p_value == pytest.approx(chi2.sf(statistic, bins - 1), rel=1e-3, abs=1e-44)


def test_models_are_looked_for_in_hmmerdb(capfd, tmp_path, monkeypatch):
    wanted = biolanes(capfd, "hmm2pfam", "all", "proteins")
    (tmp_path / "library").mkdir()
    shutil.move("all", "library")
    monkeypatch.setenv("HMMERDB", "nowhere:library")
    assert biolanes(capfd, "hmm2pfam", "all", "proteins") == wanted


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hmm2pfam --cut_ga all proteins", "model a_rather_long_name has no gathering (GA) cutoff"),
        ("hmm2pfam proteins all", "are the arguments swapped?"),
        ("hmm2pfam -n all proteins", "are of proteins"),
        ("hmm2pfam all genes", "holds nucleotide sequences"),
        ("hmm2search --pvm glocal proteins", "--pvm is not supported"),
        ("hmm2search --domE 0 glocal proteins", "--domE needs a number above 0"),
        ("hmm2search missing proteins", "missing"),
    ],
)
def test_bad_input_is_one_message_and_no_output(capfd, line, message):
    assert cli.run([*line.split(), "--quiet"]) == 1
    output, errors = capfd.readouterr()
    assert not output and errors.count("\n") == 1 and message in errors


def test_an_empty_database(capfd, tmp_path):
    (tmp_path / "empty").touch()
    assert "Total sequences searched: 0\n" in biolanes(capfd, "hmm2search", "glocal", "empty")
    assert biolanes(capfd, "hmm2pfam", "all", "empty").endswith("- - -\n")
