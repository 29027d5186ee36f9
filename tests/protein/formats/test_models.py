import dataclasses
import gzip
import lzma
import random
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyhmmer
import pytest

from biolanes import InputError, InputWarning
from biolanes.protein.formats.hmm import reading as reader
from biolanes.protein.formats.hmm.reading import read_models
from biolanes.protein.records import UNCALIBRATED
from tests.cli.commands import hmmer
from tests.protein.formats.damage import ROOT, damaged, run_checked

EXAMPLE = ROOT / "examples" / "models.hmm"
PKINASE, FN3, RRM, *_ = (text + b"//\n" for text in EXAMPLE.read_bytes().split(b"//\n"))
VERSIONS = ["3/a", "3/b", "3/c", "3/d", "3/e", "3/f", "2"]


def converted(path, version):
    return hmmer("hmmconvert", *(["-2"] if version == "2" else ["--outfmt", version]), path)


def built(folder, alphabet, letters):
    """A small model with every kind of annotation."""
    rng = random.Random(5)
    common = rng.choices(letters, k=8)
    rows = ["".join(rng.choice([letter] * 9 + [*letters[:2]]) for letter in common) for _ in range(30)]
    lines = ["# STOCKHOLM 1.0", "#=GF ID small", "#=GF GA 20.1 10.3", *(f"s{i} {row}" for i, row in enumerate(rows))]
    lines += ["#=GC RF xyxxzxxx", "#=GC SS_cons <<<..>>>", "#=GC MM ..mm....", "//", ""]
    (folder / "small.sto").write_text("\n".join(lines))
    hmmer("hmmbuild", f"--{alphabet}", "--enone", folder / "small.hmm", folder / "small.sto")
    return folder / "small.hmm"


def fields(model):
    values = (getattr(model, field.name) for field in dataclasses.fields(model))
    return [value.tobytes() if isinstance(value, np.ndarray) else value for value in values]


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        (tmp_path / "in.hmm").unlink(missing_ok=True)
        (tmp_path / "in.hmm").write_bytes(content)
        return [fields(model) for model in read_models(tmp_path / "in.hmm")]

    return read_content


def assert_as_hmmer_reads(path):
    with pyhmmer.plan7.HMMFile(path) as file:
        for model, expected in zip(read_models(path), file, strict=True):
            assert (model.name, model.accession, model.description) == (
                expected.name,
                expected.accession,
                expected.description,
            )
            assert model.alphabet.symbols == expected.alphabet.symbols
            assert model.match.tobytes() == np.asarray(expected.match_emissions).tobytes()
            assert model.transitions.tobytes() == np.asarray(expected.transition_probabilities).tobytes()
            assert model.composition.tolist() == list(expected.composition or [0] * model.alphabet.size)
            assert (model.consensus, model.reference) == (expected.consensus, expected.reference)
            assert model.structure == expected.consensus_structure
            for name in "gathering", "noise", "trusted":
                assert model.cutoffs.get(name) == getattr(expected.cutoffs, name)
            if path.read_bytes().startswith(b"HMMER2"):
                assert model.calibration is UNCALIBRATED
            else:
                assert list(model.calibration) == list(expected.evalue_parameters.as_vector())


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_is_read_bit_for_bit(tmp_path, version):
    sources = [EXAMPLE, built(tmp_path, "dna", "ACGT")]
    for source in sources:
        (tmp_path / "converted").write_bytes(converted(source, version))
        assert_as_hmmer_reads(tmp_path / "converted")


@pytest.mark.parametrize(("alphabet", "letters"), [("rna", "ACGU"), ("amino", "ACDEFWY")])
def test_annotations(tmp_path, alphabet, letters):
    path = built(tmp_path, alphabet, letters)
    assert_as_hmmer_reads(path)
    assert [(model.reference, model.mask) for model in read_models(path)] == [("xyxxzxxx", "--mm----")]


def test_real_files(shared, tmp_path):
    paths = sorted(shared.glob("protein/hmm*/*.xz"))
    assert paths
    for path in paths:
        (tmp_path / "real").write_bytes(content := lzma.decompress(path.read_bytes()))
        if len(content) < 1 << 20:
            assert_as_hmmer_reads(tmp_path / "real")


def test_every_usual_number_is_hmmers_probability(tmp_path, target):
    """All million words from 0.00000 to 9.99999, as match emissions."""
    header, table = FN3.replace(b"LENG  86", b"LENG  50000").split(b"      1   3.16986")
    rest = table.split(b"\n")[1:3]
    line = b"%7d " + b"  %.5f" * 20 + b" 1 p - - -\n" + b"\n".join(rest) + b"\n"
    rows = (np.arange(10**6).reshape(-1, 20) / 1e5).tolist()
    (tmp_path / "all").write_bytes(header + b"".join(line % (n, *row) for n, row in enumerate(rows, 1)) + b"//\n")
    assert_as_hmmer_reads(tmp_path / "all")


def test_numbers_in_any_notation(tmp_path):
    rng = random.Random(2)
    notations = [
        "{:.0f}",
        "{:.0f}.",
        "{:+.3f}",
        "{:.12f}",
        "{!r}",
        "{:.30f}",
        "{:e}",
        "{:.3E}",
        "{:09.2f}",
        "*",
        "-0.0",
    ]
    header, table = FN3.split(b"COMPO")
    respell = lambda _: rng.choice(notations).format(rng.random() * 10 ** rng.randint(-9, 2)).encode()  # noqa: E731
    (tmp_path / "odd").write_bytes(header + b"COMPO" + re.sub(rb"\d+\.\d+", respell, table))
    assert_as_hmmer_reads(tmp_path / "odd")


@pytest.mark.parametrize("piece_bytes", [100, 50_000, 1 << 21])
def test_mixed_versions_in_pieces_of_any_size(read, monkeypatch, piece_bytes):
    texts = [converted(EXAMPLE, version) for version in ("3/b", "2", "3/f")]
    expected = [model for text in texts for model in read(text)]
    monkeypatch.setattr(reader, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(reader, "_SECONDS_PER_BYTE", 1e-3 / piece_bytes)
    assert read(b"".join(texts)) == expected
    broken = b"".join(texts) + FN3.replace(b"LENG  86", b"LENG  many")
    line = broken[: broken.index(b"many")].count(b"\n") + 1
    with pytest.raises(InputError, match=f"line {line}: model fn3 has 'many' on its LENG line"):
        read(broken)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b" \n\n# remark\n"),
        lambda text: re.sub(b"  +", b"\t", text),
        lambda text: text.replace(b"HMMER3", b"\xef\xbb\xbfHMMER3"),
        lambda text: b"\n# remark\n" + text.rstrip(),
        lambda text: re.sub(rb"(?m)^((GA|TC|NC) .*)", rb"\1;", text),
        lambda text: text.replace(b"DESC  ", b"DESC\xc2\xa0").replace(b"domain\n", b"domain\0\0\n"),
        gzip.compress,
    ],
)
def test_files_as_people_save_them(read, resave):
    assert read(resave(FN3 + RRM)) == read(FN3 + RRM)


def test_a_title_is_skipped_with_a_warning(read):
    with pytest.warns(InputWarning, match="skipped the title 'Our models, May'"):
        assert read(b"Our models, May\n\n" + FN3) == read(FN3)


def test_what_a_model_may_lack(read, tmp_path):
    read(re.sub(rb"(?m)^(STATS|  COMPO|ACC|DESC|GA|TC|NC).*\n", b"", FN3.replace(b"CONS  yes", b"CONS  no")))
    (model,) = read_models(tmp_path / "in.hmm")
    assert (model.accession, model.description, model.cutoffs) == (None, None, {})
    assert model.calibration is UNCALIBRATED
    assert not model.composition.any()
    assert model.consensus == read_models(EXAMPLE)[1].consensus


def test_every_truncation_is_named(read):
    for size in [*range(60, 1400, 13), *range(len(FN3) - 500, len(FN3) - 1, 7), len(FN3) - 2, len(FN3) - 3]:
        for rest in b"", b"\n" + RRM, RRM:
            with pytest.raises(InputError, match=r"line \d+: model fn3 is truncated"):
                read(RRM + FN3[:size] + rest)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"3.16986", b"3,16986", "line 27: model fn3 is corrupt at node 1: expected a number, but found '3,16986"),
        (b"3.16986", b"nan", "line 27: .* expected a number"),
        (b"3.16986", b"-3.16986", "line 27: .* a probability is above 1"),
        (b"3.16986", b"3.1 6986", "line 27: .* expected a number"),
        (b"2.68629  ", b"", "line 28: .* too few fields"),
        (b"0.09796", b"0.09 796", "line 29: .* too many fields"),
        (b"      2   2.7", b"      3   2.7", "line 30: .* at node 2: expected the node's number"),
        (b"LENG  86", b"LENG  85", "should end with // after its 85 nodes"),
        (b"LENG  86", b"LENG  87", "is truncated at node 87 of 87"),
        (b"LENG  86", b"LENG  99999999999", "line 5: .* not a length from 1 to 100,000"),
        (b"NAME  fn3\n", b"", "line 1: a model has no NAME line"),
        (b"amino", b"coins", "line 6: .* not amino, DNA or RNA"),
        (b"GA    8.00 7.20", b"GA    8.00", "line 16: .* on its GA line, not 2 numbers"),
        (b"GA    8.00 7.20", b"GA    8,00 7,20", "line 16: .* on its GA line, not 2 numbers"),
        (b"STATS LOCAL MSV", b"STATS LOCAL XYZ", "has no STATS LOCAL MSV line"),
        (b"0.71847", b"0", "slope"),
        (b"HMMER3/f", b"HMMER3/z", "line 1: expected HMMER3/a to HMMER3/f"),
    ],
)
def test_corruption_is_named(read, old, new, message):
    with pytest.raises(InputError, match=f"in.hmm, .*{message}"):
        read(FN3.replace(old, new, 1) + RRM)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n\n", "is empty"),
        (b">a\nMKV\n", "holds FASTA sequences, not profile HMMs; are the arguments swapped"),
        (b"# STOCKHOLM 1.0\n", "holds a Stockholm alignment, not profile HMMs"),
        (FN3.decode().encode("utf-16"), "save it as UTF-8"),
        (FN3[-100:] + RRM, "line 1: expected profile HMMs"),
    ],
    ids=range(6),
)
def test_other_files_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_pressed_files_are_named(tmp_path):
    hmmer("hmmpress", shutil.copy(EXAMPLE, tmp_path))
    for ending in "fpi":
        with pytest.raises(InputError, match="binary or pressed"):
            read_models(tmp_path / f"models.hmm.h3{ending}")


def test_alphabets_may_not_be_mixed(read, tmp_path):
    with pytest.raises(InputError, match="small has the DNA alphabet, but fn3 has the amino"):
        read(FN3 + built(tmp_path, "dna", "ACGT").read_bytes())


@pytest.mark.parametrize("piece_bytes", [100, 50_000, 1 << 20])
def test_binary_models_in_pieces_of_any_size(read, monkeypatch, piece_bytes):
    expected, binary = read(EXAMPLE.read_bytes()), hmmer("hmmconvert", "-b", EXAMPLE)
    monkeypatch.setattr(reader, "_PIECE_BYTES", piece_bytes)
    assert read(binary) == read(gzip.compress(binary, 1)) == expected
    with pytest.raises(InputError, match=f"byte {len(binary)}: a binary model is truncated"):
        read(binary + binary[:999])


def fuzz(folder, rounds=3000):
    warnings.simplefilter("ignore", InputWarning)
    rng, path = random.Random(7), Path(folder, "fuzzed")
    small = built(Path(folder), "dna", "ACGT")
    originals = [*(converted(small, version) for version in ("3/a", "3/f", "2")), hmmer("hmmconvert", "-b", small)]
    originals.append(built(Path(folder), "amino", "ACDEFWY").read_bytes())
    for _ in range(int(rounds)):
        path.unlink(missing_ok=True)  # ext4 waits for the disk to replace a file
        path.write_bytes(damaged(rng.choice(originals), rng))
        try:
            for model in read_models(path, complete=rng.random() < 0.5):
                assert len(model.consensus) == model.nodes
                assert all(0 <= table.min() <= table.max() < 1.01 for table in (model.match, model.transitions))
            print("read")
        except InputError:
            print("refused")


def test_damaged_files_are_read_or_refused_within_bounds(tmp_path):
    pytest.importorskip("hmmer")
    result = run_checked(fuzz, tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"read", "refused"}
