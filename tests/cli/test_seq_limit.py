"""--seq_limit and --a3m, as AlphaFold's searches use them."""

import pytest

from biolanes import InputError, cli, protein
from biolanes.protein.pipeline import run, shortlist
from biolanes.protein.pipeline.sharding import search, slabs
from biolanes.protein.programs import hmmsearch
from tests.cli.commands import MODELS, PROTEINS, hmmer, model_text, proteins, rows

KINASE = "tr|A0A067FZ49|A0A067FZ49_CITSI"


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """A query and a model, and a database of many blocks in which most hits tie with others."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "BLOCK_RESIDUES", 20_000)
    known = proteins()
    kinases = set(protein.search(MODELS, PROTEINS, E=1e-3).sequences.target)
    copies = [f">{copy}_{name} some text\n{known[name]}\n" for copy in "bca" for name in known if name in kinases]
    (tmp_path / "db.fa").write_text("".join(copies))
    (tmp_path / "query").write_text(f">query\n{known[KINASE][:280]}\n")
    (tmp_path / "model").write_text(model_text("Pkinase"))
    return tmp_path


def table(path):
    return rows(path.read_bytes().split(b"\n"))


@pytest.mark.parametrize("limit", [1, 7, 10_000])
@pytest.mark.parametrize(
    "program, options",
    [
        ("hmmsearch", "-E 1e-40 model"),
        ("hmmsearch", "--cut_ga model"),
        ("phmmer", "query"),
        ("jackhmmer", "-N 1 query"),
    ],
)
def test_the_rows_are_the_first_of_hmmer(inputs, program, options, limit):
    arguments = [*options.split(), "db.fa"]
    hmmer(program, "--tblout", "their.tbl", "--domtblout", "their.dom", *arguments)
    words = ["-o", "main", "--tblout", "tbl", "--domtblout", "dom", "--seq_limit", str(limit), *arguments]
    assert cli.run([program, *words]) == 0
    first = table(inputs / "their.tbl")[:limit]
    assert len(first) >= min(limit, 20)
    assert table(inputs / "tbl") == first
    names = {row[0] for row in first}
    assert table(inputs / "dom") == [row for row in table(inputs / "their.dom") if row[0] in names]
    assert f"# set max sequence hits to return: {limit}\n" in (inputs / "main").read_text()


def test_only_twice_the_limit_is_held(inputs, monkeypatch):
    held = []
    finish = shortlist.Shortlist.comparison
    monkeypatch.setattr(shortlist.Shortlist, "comparison", lambda *given: held.append(finish(*given)) or held[-1])
    limited = protein.search("model", "db.fa", seq_limit=5, alignments=True)
    whole = protein.search("model", "db.fa", alignments=True)
    assert len(held[0].hits) < 10 < 100 < len(held[0].surplus)
    count = len(limited.domains)
    assert all(limited.domains[name].tolist() == whole.domains[name][:count].tolist() for name in vars(whole.domains))


@pytest.mark.parametrize("way", ["shards", "checkpoints"])
def test_the_limit_holds_across_the_steps_of_a_divided_search(inputs, monkeypatch, way):
    expected = protein.search("model", "db.fa", threads=1, E=1e-40, seq_limit=4).domains
    monkeypatch.setattr(hmmsearch, "is_worthwhile", lambda *_: way == "shards")
    monkeypatch.setattr(slabs, "SLAB_BYTES", 20_000)
    monkeypatch.setattr(search, "LEAST_CUT_BYTES", 0)
    found = protein.search("model", "db.fa", E=1e-40, seq_limit=4, resume=None if way == "shards" else "steps").domains
    assert all(found[name].tolist() == expected[name].tolist() for name in vars(expected))


def test_the_next_round_is_built_from_the_limited_hits(inputs):
    (found,) = protein.jackhmmer("query", "db.fa", N=2, seq_limit=3)
    assert [len(hits.sequences) for hits in found.rounds] == [3, 3]
    assert found.model.sequences == 1 + found.rounds[0].domains.included.sum()


@pytest.mark.parametrize("program, options", [("hmmsearch", "model"), ("jackhmmer", "-N 1 query")])
def test_a3m_is_hmmers_alignment_without_the_gaps_between_nodes(inputs, program, options):
    arguments = [*options.split(), "db.fa"]
    hmmer(program, "--notextw", "-A", "their.sto", *arguments)
    lines = [line.split() for line in (inputs / "their.sto").read_text().splitlines() if " " in line]
    nodes = next(line[2] for line in lines if line[:2] == ["#=GC", "RF"])
    expected = [
        (name, "".join(c if mark == "x" else c.lower().strip(".-") for c, mark in zip(row, nodes, strict=True)))
        for name, row in (line for line in lines if not line[0].startswith("#"))
    ]
    assert cli.run([program, "-o", "/dev/null", "--a3m", "our.a3m", *arguments]) == 0
    ours = (inputs / "our.a3m").read_text().splitlines()
    assert [(title[1:].split()[0], row) for title, row in zip(ours[::2], ours[1::2], strict=True)] == expected
    assert ours[-2].endswith(" [subseq from] some text")


def test_what_is_refused(tmp_path, capsys):
    assert cli.run(["hmmsearch", "--a3m", str(tmp_path / "a3m"), str(MODELS), str(PROTEINS)]) == 1
    assert "there are several queries" in capsys.readouterr().err
    with pytest.raises(InputError, match="seq_limit needs a whole number above 0"):
        protein.search(MODELS, PROTEINS, seq_limit=0)


@pytest.mark.parametrize("name", ["orphan.a3m", "orphan.fa"])
def test_the_a3m_of_a_query_with_no_hits_can_be_written_again(tmp_path, name, capsys):
    (tmp_path / "query.fa").write_text(">query of its own\nMWWHHCCW\nPPWWHCMM*\n")
    (tmp_path / "other.fa").write_text(">other\nMWWHHCCWPPWWHCMA\n")

    def jackhmmer(output):
        files = tmp_path / output, tmp_path / "query.fa", PROTEINS
        return cli.run(["jackhmmer", "-o", "/dev/null", "--a3m", *map(str, files)])

    assert [jackhmmer(name), jackhmmer(name)] == [0, 0]
    assert (tmp_path / name).read_text().count(">") == 1
    assert [jackhmmer("other.fa"), jackhmmer("query.fa")] == [1, 1]
    assert (tmp_path / "other.fa").read_text() == ">other\nMWWHHCCWPPWWHCMA\n"
    (tmp_path / "other.fa").rename(tmp_path / "other.A3M")
    assert jackhmmer("other.A3M") == 0
