"""Every output of `biolanes hmmscan`, against HMMER's own."""

import base64
import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from Bio import SearchIO

from biolanes import flow, lanes, protein
from biolanes.protein.alphabet import AMINO
from biolanes.protein.pipeline import library, prefilter, run, tophits
from biolanes.protein.pipeline.database import read_blocks
from biolanes.protein.pipeline.pressing import in_memory
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.programs import hmmscan
from biolanes.protein.records import Filters
from tests.cli.commands import MODELS, PROTEINS, hmmer, model_text, proteins, rows
from tests.cli.scans import ENDINGS, biolanes, invented_library, scanned


@pytest.fixture(scope="module")
def pressed(tmp_path_factory):
    """The example's models as HMMER presses them, and few enough proteins to be filtered from the pressed tables."""
    folder = tmp_path_factory.mktemp("pressed")
    hmmer("hmmpress", shutil.copy(MODELS, folder))
    hits = protein.search(MODELS, PROTEINS).sequences
    wanted = {name for model in set(hits.query.tolist()) for name in hits.target[hits.query == model][::5].tolist()}
    records = ("\n" + PROTEINS.read_text()).split("\n>")[1:]
    chosen = [record for number, record in enumerate(records) if record.split()[0] in wanted or number % 50 == 0]
    (folder / "few.fa").write_text("".join(f">{record}\n" for record in chosen))
    return folder / "models.hmm", folder / "few.fa"


@pytest.fixture
def own(tmp_path, pressed):
    """A copy of the pressed files that a test may damage."""
    for ending in ("", *ENDINGS):
        shutil.copy2(f"{pressed[0]}{ending}", tmp_path)
    return tmp_path / "models.hmm"


def same_as_hmmer(folder, *arguments):
    ours = scanned(folder / "biolanes", *arguments)
    assert ours == scanned(folder / "hmmer", *arguments, peer=True)
    return ours


def test_the_example_in_several_blocks(tmp_path, pressed, monkeypatch):
    monkeypatch.setattr(hmmscan, "_BLOCK_RESIDUES", 100_000)
    monkeypatch.setattr(tophits, "QUERIES_AT_ONCE", 70)
    assert len(rows(same_as_hmmer(tmp_path, pressed[0], PROTEINS)["dom"])) > 150


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--acc --noali",
        "--notextw --cpu 1",
        "--textw 150 --qformat fasta",
        "-E 1e-20 --domE 1e-12",
        "-E 0.001 --F1 0.5 --F2 0.002 --F3 0.1",
        "-T -5 --domT -1.5 --F2 0.1 --F3 0.1",
        "--incE 1e-30 --incdomE 1e-12",
        "--incT 60 --incdomT 35",
        "--cut_ga",
        "--cut_tc",
        "--max",
        "--F1=-1",
        "--nobias --nonull2 -Z 20000 --domZ 12.5 --seed 7",
    ],
)
def test_options(tmp_path, pressed, options):
    same_as_hmmer(tmp_path, *options.split(), *pressed)


@pytest.mark.parametrize("screened", [True, False])
@pytest.mark.parametrize("options", ["", "--F1 0.6 --F2 0.05"])
def test_models_of_awkward_sizes(tmp_path, monkeypatch, screened, options):
    monkeypatch.setattr(prefilter, "MOST_SCREENED", 10**9 * screened)
    models, sequences = invented_library(tmp_path)
    hmmer("hmmpress", models)
    assert len(rows(same_as_hmmer(tmp_path, *options.split(), models, sequences)["dom"])) > 25


@pytest.mark.parametrize("F1", [0.02, 0.6])
def test_rough_scores_lose_no_model_that_passes(tmp_path, monkeypatch, F1):
    """Each sequence alone, so that a model that is left out is not kept for another's sake."""
    monkeypatch.setattr(prefilter, "MOST_SCREENED", 10**9)
    models, sequences = invented_library(tmp_path)
    hmmer("hmmpress", shutil.copy(models, tmp_path / "pressed.hmm"))
    expected = re.findall(
        rb"Passed MSV filter: +(\d+)", hmmer("hmmscan", "--F1", F1, tmp_path / "pressed.hmm", sequences)
    )
    listed, left = library.Listed(protein.read_models(models)), []
    with flow.Runtime(threads=1) as runtime:
        for block in read_blocks(sequences, listed.alphabet, None, size=1):
            places = listed.screen(block, Filters(msv=F1), runtime).places
            left += (
                run.scan_library(listed, places, block, Filters(msv=F1), runtime, alignments=False)
                .passed[:, 0]
                .tolist()
            )
    assert left == list(map(int, expected)) and sum(left) > 40


@pytest.mark.parametrize("count", [1, 12, 250])
def test_a_library_gives_what_its_models_give(pressed, count):
    queries = dict(list(proteins().items())[:count]) | {"kinase": proteins()["tr|A0A067FZ49|A0A067FZ49_CITSI"]}
    expected = protein.scan(pressed[0], queries, cutoff="gathering").to_pandas()
    for models in pressed[0], MODELS, protein.read_models(MODELS):
        for source in models, protein.Library(models):
            assert protein.scan(source, queries, cutoff="gathering").to_pandas().equals(expected)
    assert "Pkinase" in expected.target.tolist()


@pytest.mark.parametrize("options", ["", "--nobias --F1 0.5", "--F2 0.01 --F3 0.5"])
def test_one_protein(tmp_path, pressed, options):
    (tmp_path / "one.fa").write_text(f">one\n{proteins()['tr|A0A067FZ49|A0A067FZ49_CITSI']}\n")
    assert rows(same_as_hmmer(tmp_path, *options.split(), pressed[0], tmp_path / "one.fa")["dom"])


@pytest.mark.parametrize("target", lanes.cpu_targets(), ids=lambda target: target.name)
def test_models_side_by_side_gain_what_they_gain_in_a_strip(tmp_path, target):
    path, sequences = invented_library(tmp_path)
    models = protein.read_models(path) * 3
    (block,), tables = (
        read_blocks(sequences, AMINO, None),
        prefilter.PressedTables(*in_memory(models), len(models), None),
    )
    with lanes.use(target):
        _, gains = tables._ssv.run(prefilter._targets(block, AMINO), 1)
    assert (gains == ProfilePack(models).best_diagonals(block, 0, len(block))).all()


def test_few_proteins_load_only_the_models_that_pass(pressed, monkeypatch):
    loaded, load = [], library.Pressed.load
    monkeypatch.setattr(library.Pressed, "load", lambda self, places: loaded.extend(places) or load(self, places))
    rrm = "KLFIGGLSFETTDESLRSHFEQWGTLTDCVVMRDPNTKRSRGFGFVTYATVEEVDAAMNARPHKVDGRVVEPK"
    assert protein.scan(pressed[0], {"mine": rrm}).sequences.target.tolist() == ["RRM_1"]
    assert loaded == [4, 2]  # the last one shows that the file is whole


def test_nucleotides(tmp_path):
    gene = "ATGGCTAGCAAAGGAGAAGAACTTTTCACTGGAGTTGTCCCAATTCTTGTTGAATTAGATGGTGATGTTAATGGG"
    (tmp_path / "a.sto").write_text(f"# STOCKHOLM 1.0\na {gene}\nb {gene.replace('GTT', 'GTC')}\n//\n")
    (tmp_path / "q.fa").write_text(f">q\nCCCCNNRY{gene[:40]}N{gene[41:]}TTTT\n>r\n{gene[::-1]}\n")
    hmmer("hmmbuild", "--dna", tmp_path / "a.hmm", tmp_path / "a.sto")
    hmmer("hmmpress", tmp_path / "a.hmm")
    assert rows(same_as_hmmer(tmp_path, tmp_path / "a.hmm", tmp_path / "q.fa")["tbl"])[0][2] == "q"


@pytest.mark.parametrize("removed", [ENDINGS, ("",)], ids=["never pressed", "only pressed"])
def test_either_form_of_the_library_is_enough(tmp_path, own, pressed, removed, capfd):
    expected = scanned(tmp_path / "hmmer", own, pressed[1], peer=True)
    for ending in removed:
        os.remove(f"{own}{ending}")
    assert scanned(tmp_path / "biolanes", own, pressed[1]) == expected
    assert capfd.readouterr().err == ""


def test_stale_pressed_files_are_named_and_not_used(tmp_path, own, pressed, capfd):
    own.write_text(model_text("fn3"))
    assert {row[0] for row in rows(scanned(tmp_path / "out", own, pressed[1])["tbl"])} == {"fn3"}
    assert re.search(r"warning: .*models\.hmm\.h3m was pressed from other models .*hmmpress -f", capfd.readouterr().err)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("share", [0, 0.01])
def test_truncated_pressed_files_are_named(own, pressed, capfd, ending, share):
    os.truncate(f"{own}{ending}", int(os.path.getsize(f"{own}{ending}") * share))
    assert biolanes("hmmscan", own, pressed[1]) == 1
    assert f"error: {own}{ending}: " in capfd.readouterr().err


@pytest.mark.parametrize("press", [True, False])
def test_a_missing_cutoff_is_named_before_the_scan(tmp_path, pressed, capfd, press):
    (tmp_path / "m.hmm").write_text(model_text("fn3") + re.sub(r"GA .*\n", "", model_text("LuxC")))
    if press:
        hmmer("hmmpress", tmp_path / "m.hmm")
    assert biolanes("hmmscan", "--cut_ga", tmp_path / "m.hmm", pressed[1]) == 1
    output, error = capfd.readouterr()
    assert (output, "model LuxC has no gathering (GA) cutoff" in error) == ("", True)


def test_bad_queries(tmp_path, own, pressed, capfd):
    (tmp_path / "empty.fa").touch()
    assert scanned(tmp_path / "out", own, tmp_path / "empty.fa")["main"][-2] == b"[ok]"
    assert "holds no sequences" in capfd.readouterr().err
    assert biolanes("hmmscan", pressed[1], own) == 1
    assert "are the arguments swapped?" in capfd.readouterr().err
    assert biolanes("hmmscan", "-o", f"{own}.h3m", own, pressed[1]) == 1
    assert "would overwrite the input" in capfd.readouterr().err


def test_biopython_and_the_library_call_agree_with_the_tables(tmp_path, pressed):
    found = scanned(tmp_path / "out", "--tsv", "tsv", *pressed)
    expected = [(row[3], row[0], int(row[17])) for row in rows(found["dom"])]
    for name, form in ("main", "hmmer3-text"), ("dom", "hmmscan3-domtab"):
        with open(tmp_path / "out" / name) as file:
            parts = [part for query in SearchIO.parse(file, form) for part in query.hsps]
        assert [(part.query_id, part.hit_id, part.query_start + 1) for part in parts] == expected
    domains = protein.scan(*pressed, alignments=True).domains
    assert list(zip(*domains.lists("query target ali_from"), strict=True)) == expected
    assert len((tmp_path / "out" / "tsv").read_text().splitlines()) == len(expected) + 1
    letters = proteins()[domains.query[0]]
    assert domains.query_alignment[0].replace("-", "").upper() == letters[domains.ali_from[0] - 1 : domains.ali_to[0]]
    assert (domains.query_length[0], set(domains.Z)) == (len(letters), {5})


def test_best_per_region(tmp_path, pressed):
    """A weaker copy of a model loses every domain to it, in a scan and in a search alike."""
    weaker = re.sub(r"(FORWARD +)\S+", r"\g<1>-1.0", model_text("Pkinase")).replace("NAME  Pkinase", "NAME  A_copy")
    (tmp_path / "m.hmm").write_text(weaker + model_text("Pkinase") + model_text("fn3"))
    inputs, strong = (tmp_path / "m.hmm", pressed[1]), {"T": 20, "domT": 20}

    def spans(domains, names):
        return sorted(zip(*domains.lists(f"{names} ali_from ali_to"), strict=True))

    everything = spans(protein.scan(*inputs, **strong).domains, "query target")
    expected = [span for span in everything if span[1] != "A_copy"]
    assert len(everything) > len(expected) > 10
    assert spans(protein.scan(*inputs, **strong, best_per_region=True).domains, "query target") == expected
    assert spans(protein.search(*inputs, **strong, best_per_region=True).domains, "target query") == expected
    found = scanned(tmp_path / "out", "-T", 20, "--domT", 20, "--best-per-region", *inputs)
    assert sorted((row[3], row[0], int(row[17]), int(row[18])) for row in rows(found["dom"])) == expected
    assert not any(b"A_copy" in line for lines in found.values() for line in lines)


@pytest.mark.parametrize("command", ["hmmscan", "hmmsearch"])
def test_the_report_draws_each_domain_in_its_place(tmp_path, command):
    name, letters = "<b>&\x7f", proteins()["tr|A0A067FZ49|A0A067FZ49_CITSI"]
    (tmp_path / "q.fa").write_bytes(b">none\nMKV\n>%s caf\xe9 <script>\n%s\n" % (name.encode(), letters.encode()))
    assert (
        biolanes(command, "-o", os.devnull, "--cut_ga", "--report", tmp_path / "r.html", MODELS, tmp_path / "q.fa") == 0
    )
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page and "&lt;b&gt;&amp;\\x7f: Pkinase 19\N{EN DASH}271" in page
    (drawing,) = (ElementTree.fromstring(base64.b64decode(each)) for each in re.findall(r'base64,([^"]+)', page))
    (box,) = drawing.findall("*/{*}svg")
    assert "<b>&\\x7f caf\\xe9 <script>" in "".join(drawing.itertext())
    assert (box.get("x"), box.get("width")) == (f"{18 / len(letters):.3%}", f"{253 / len(letters):.3%}")
