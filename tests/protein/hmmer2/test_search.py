"""The library calls, and the files that they read."""

import contextlib
import gzip
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, protein
from biolanes.flow.testing import SimulatedDevice
from biolanes.protein.formats.hmm import reading as reader
from biolanes.protein.hmmer2 import pipeline
from biolanes.protein.hmmer2 import search as searching
from biolanes.protein.hmmer2.histogram import draw
from tests.protein.hmmer2 import reference

ROOT = Path(__file__).parents[3]
MODEL = reference.invent(0, 30)
TEXT, SEQUENCES = reference.text(MODEL, "EVD   -20.0 0.3\n"), reference.sample(MODEL, 0, 60)
CONSENSUS = "".join(reference.RESIDUES[best] for best in MODEL.match.argmax(axis=1))


def columns(hits):
    return [{name: column.tolist() for name, column in table.items()} for table in (hits.sequences, hits.domains)]


@pytest.fixture
def search(tmp_path):
    def run(text, sequences=SEQUENCES, function=protein.hmm2search, **options):
        (tmp_path / "model").write_bytes(text if isinstance(text, bytes) else text.encode())
        return function(tmp_path / "model", sequences, **options)

    return run


def test_planted_domains_are_found(search):
    gapped = CONSENSUS[:10] + "WW" + CONSENSUS[10:20] + CONSENSUS[23:]
    hits = search(TEXT, {"twice": f"AAAA{CONSENSUS}CCC{gapped}", "none": "AAAA"}, T=0, nonull2=True, alignments=True)
    domains = hits.domains
    assert domains.lists("sequence domain domains") == [["twice"] * 2, [1, 2], [2, 2]]
    assert domains.lists("ali_from ali_to hmm_from hmm_to") == [[5, 38], [34, 66], [1, 1], [30, 30]]
    assert domains.score[0] == pytest.approx(reference.bits(MODEL, CONSENSUS), abs=0.05)
    assert hits.sequences.score.tolist() == [domains.score.sum()]
    assert domains.sequence_line[0] == domains.model_line[0].upper() == domains.match_line[0].upper() == CONSENSUS
    assert (domains.sequence_line[1].count("-"), domains.model_line[1].count(".")) == (3, 2)
    assert domains.evalue[0] == pytest.approx(2 / (1 + 2 ** float(domains.score[0])), rel=1e-5)


def test_biased_composition_is_corrected_or_masked(search):
    plain = MODEL._replace(match=np.tile(np.eye(20)[0] * 0.8 + 0.01, (30, 1)))
    scores = (
        search(reference.text(plain), {"a": "A" * 30}, **options).sequences.score[0]
        for options in ({"nonull2": True}, {}, {"nonull2": True, "xnu": True})
    )
    assert next(scores) - next(scores) == pytest.approx(30 * np.log2(0.81 * 20) - 8, abs=0.05)
    assert next(scores) < 0


def test_blocks_packs_threads_and_devices_change_nothing(search, monkeypatch):
    library = TEXT + "".join(reference.text(reference.invent(seed, 10 + seed)) for seed in range(1, 15))
    jobs = [(TEXT, SEQUENCES, protein.hmm2search), (library, SEQUENCES, protein.hmm2pfam)]
    wanted = [columns(search(*job, threads=1, alignments=True)) for job in jobs]
    assert all(len(sequences["score"]) > 10 for sequences, _ in wanted)
    for name in "_SEARCH_RESIDUES", "_SCAN_RESIDUES":
        monkeypatch.setattr(searching, name, 1000)
    monkeypatch.setattr(pipeline, "_TRACED_RESIDUES", 300)
    monkeypatch.setattr(reader, "_PIECE_BYTES", 30_000)
    assert [columns(search(*job, threads=2, device=SimulatedDevice(), alignments=True)) for job in jobs] == wanted


def test_a_very_long_protein(search):
    filler = "".join(np.random.default_rng(0).choice(list(reference.RESIDUES), 150_000))
    domains = search(TEXT, {"long": filler + CONSENSUS + filler}, domT=30).domains
    assert domains.lists("ali_from ali_to") == [[150_001], [150_030]]


def test_a_score_that_would_overflow_is_refused(search):
    with pytest.raises(InputError, match="tandem scores over the limit of 1,000,000 bits with made0"):
        search(TEXT, {"tandem": CONSENSUS * 40_000})


def test_a_sequence_without_a_path_is_no_hit(search):
    strict = MODEL._replace(match=np.tile(np.eye(20)[0], (30, 1)))
    sequences = {"none": "C" * 40, "empty": "", "some": "A" * 30} | {f"c{n}": "CCC" * n for n in range(1, 30)}
    assert search(reference.text(strict), sequences, E=100).sequences.sequence.tolist() == ["some"]


@pytest.mark.parametrize("function", [protein.hmm2search, protein.hmm2pfam])
def test_an_empty_database_gives_typed_columns(search, function):
    with pytest.warns(InputWarning, match="holds no sequences"):
        hits = search(TEXT, {}, function, alignments=True)
    assert (len(hits.sequences), len(hits.domains), hits.domains.score.dtype) == (0, 0, np.float32)


def test_a_search_takes_the_first_model_and_says_so(search):
    with pytest.warns(InputWarning, match="only made0, the first of 2 models"):
        assert columns(search(TEXT + reference.text(reference.invent(1, 9)))) == columns(search(TEXT))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: re.sub(" +", "\t", text),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_models_as_people_save_them(search, save):
    assert columns(search(save(TEXT))) == columns(search(TEXT))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT[: len(TEXT) // 2], {}, r"line \d+: model made0 is truncated at node 15 of 30"),
        (TEXT.replace("     5 ", "     5 x"), {}, "is corrupt at node 5: expected a number"),
        (TEXT.replace("     5 ", "     5 999999 "), {}, "model made0 has a score that is out of range"),
        (re.sub("XT .*\n", "", TEXT), {}, "model made0 has no XT line"),
        (TEXT.replace("-20.0 0.3", "-20.0 -1"), {}, "out of range"),
        (">a\nACD\n", {}, "are the arguments swapped"),
        ("", {}, "is empty"),
        ((ROOT / "examples" / "models.hmm").read_text(), {}, "Pkinase is in HMMER 3's format"),
        (b"\xb5\xed\xed\xe8\0\0\0\0\2\0\0\0a\0\5", {}, "model a is truncated"),
        (b"\xb5\xed\xed\xe8\0\0\0\0\xff\xff\xff\xff", {}, "model number 1 is corrupt"),
        (TEXT + reference.text(reference.invent(1, 5, size=4)), {}, "made0 and made1 differ in alphabet"),
        (reference.text(reference.invent(1, 5, size=4)), {"xnu": True}, "XNU filter is for proteins"),
        (TEXT, {"cutoff": "gathering"}, r"model made0 has no gathering \(GA\) cutoff"),
        (TEXT, {"E": -1}, "E needs a number above 0"),
        (TEXT, {"sequences": {"gene": "ACGT" * 50}}, "holds nucleotide sequences"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) and len(value) < 80 else "",
)
def test_bad_input_is_named(search, text, options, message):
    with pytest.raises(InputError, match=message):
        search(text, **options)


def test_a_bar_runs_over_a_wide_label_as_in_hmmer():
    assert "\n-12000      3      -===" in draw(Counter({-12000: 3}), None)


def test_damaged_models_are_searched_or_refused(search):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        damaged = bytearray(TEXT.encode())
        at = random.integers(len(damaged))
        damaged[at : at + random.integers(8)] = random.choice([b"", b"*", b" * ", b"99", b"\n", b"-"])
        try:
            outcomes.add(np.isfinite(search(bytes(damaged), threads=1, alignments=True).domains.score).all())
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_the_manual(tmp_path, capfd):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    manual = (ROOT / "docs" / "hmmer2.md").read_text()
    with contextlib.chdir(tmp_path):
        for line in re.findall(r"^biolanes (.*)", manual, re.MULTILINE):
            words, _, output = line.partition(" > ")
            assert cli.run(words.split()) == 0
            Path(output or "output").write_text(capfd.readouterr().out)
        exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
