import copy
import io
import pickle
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from pyhmmer import easel

from biolanes import InputError, InputWarning
from biolanes.protein import read_alignments
from biolanes.protein.formats import reading
from biolanes.protein.formats.msa import reading as alignments
from tests.protein.formats.damage import damaged, run_checked

pytestmark = pytest.mark.filterwarnings("error")

ROWS = {"one": "MKV-LAAGIW" * 7, "second": "MRVaLA--IW" * 7, "3": "-KV-LSAGLF" * 7}
ENDINGS = {"stockholm": "sto", "pfam": "txt", "afa": "fa", "a2m": "a2m", "clustal": "aln", "selex": "slx"}
ENDINGS |= {"psiblast": "PB", "phylip": "phy", "phylips": "txt"}
MARKED = b"""\
# STOCKHOLM 1.0
#=GF ID family
#=GF AC PF1.2
#=GF DE Made up
#=GF GA 25.0 20.5;
#=GF TC 30
#=GS b WT 0.5
#=GS a AC P1.1
#=GS a DE first line
#=GS b DR PDB; 1abc
#=GS a DE second line
a MK
b M-
#=GR b SS H.
#=GC RF x.
#=GC SS_cons HH

b V
a v
#=GC RF x
#=GC SS_cons E
//
"""


def written(rows, format):
    sequences = [easel.TextSequence(name=name, sequence=row) for name, row in rows.items()]
    easel.TextMSA(sequences=sequences).write(text := io.BytesIO(), format)
    return text.getvalue()


def summary(path, format=None):
    return [(each.names, each.rows, each.annotation) for each in read_alignments(path, format=format)]


@pytest.fixture
def read(tmp_path):
    def read_content(content, ending="txt", format=None):
        (path := tmp_path / f"é a.{ending}").write_bytes(content)
        return summary(path, format)

    return read_content


@pytest.mark.parametrize("format", ENDINGS)
def test_any_alignment_as_easel_reads_it(tmp_path, monkeypatch, format, target):
    rng, path = random.Random(format), tmp_path / f"a.{ENDINGS[format]}"
    for _ in range(25):
        columns = rng.choices(["ACDEFGHIKLMNPQRSTVWYX-", "acdefg..."], [3, 1], k=rng.choice([1, 63, 64, 65, 129, 450]))
        names = (f"{n}/{'n' * rng.choice([0, 5, 70])}" for n in range(rng.choice([1, 2, 40])))
        path.write_bytes(written({name: "M" + "".join(map(rng.choice, columns)) for name in names}, format))
        with easel.MSAFile(path, format) as file:
            wanted = [(list(each.names), list(each.alignment)) for each in file]
        monkeypatch.setattr(alignments, "_WINDOW_BYTES", rng.choice([100, 1000, 1 << 18]))
        assert [found[:2] for found in summary(path)] == [found[:2] for found in summary(path, format)] == wanted


RESAVINGS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "CR": lambda text: text.replace(b"\n", b"\r"),
    "a byte order mark": lambda text: b"\xef\xbb\xbf" + text,
    "empty rows": lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
    "no empty rows": lambda text: re.sub(b"\n+", b"\n", text).rstrip(),
    "trailing spaces": lambda text: text.replace(b"\n", b" \t\n"),
    "one space": lambda text: re.sub(b" +", b" ", text),
    "tabs": lambda text: re.sub(b"  +", b"\t", text),
    "no-break spaces": lambda text: re.sub(b"(?<= ) (?=[A-Z-])", b"\xc2\xa0", text),
    "indented": lambda text: re.sub(b"(?m)^", b"    ", text),
    "unindented": lambda text: re.sub(b"(?m)^ +", b"", text),
    "the end mark of DOS": lambda text: text + b"\x1a",
}


@pytest.mark.parametrize("format", ENDINGS)
def test_files_as_people_save_them(read, format):
    text, ending = written(ROWS, format), ENDINGS[format]
    clean = read(text, ending)
    assert clean[0][0] == list(ROWS)
    for name, resave in RESAVINGS.items():
        assert read(resave(text), ending) == clean, name
    with pytest.warns(InputWarning, match="line 1: skipped the title 'Our kinases, May'"):
        assert read(b"Our kinases, May\n\n" + text, ending) == clean
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(text.decode().encode("utf-16"), ending)
    with pytest.raises(InputError, match="holds no alignment"):
        read(b"", ending)


@pytest.mark.parametrize("window_bytes", [50, 400, 1 << 18])
def test_stockholms_markup(tmp_path, monkeypatch, window_bytes):
    monkeypatch.setattr(alignments, "_WINDOW_BYTES", window_bytes)
    (tmp_path / "a").write_bytes(MARKED * 5 + MARKED.replace(b"b V", b"b VV"))
    each = read_alignments(tmp_path / "a")
    for found in [next(each) for _ in range(5)]:
        assert len(found) == 2 and (found.name, found.accession, found.description) == ("family", "PF1.2", "Made up")
        for labels in pickle.loads(pickle.dumps(found)).labels, copy.copy(found.labels), found.labels[:]:
            assert labels == [("b", "", ""), ("a", "P1.1", "first line second line")]
        assert (found.rows, found.annotation) == (["M-V", "MKv"], {"RF": b"x.x", "SS_cons": b"HHE"})
        assert found.cutoffs == {"gathering": (25, 20.5), "trusted": (30, -99999)}
        np.testing.assert_array_equal(found.weights, [0.5, np.nan])
    with pytest.raises(InputError, match="line 132: a has 3 of the alignment's 4 columns"):
        next(each)


@pytest.mark.parametrize(
    ("ending", "text", "names", "rows", "annotation"),
    [
        ("slx", "# a comment\n#=RF x.\none  Mk\n\n#=RF xx\none  VL\n", ["one"], ["MkVL"], {"RF": b"x.xx"}),
        ("slx", "é    MK\nabc  ML\nvery_long MV\n", ["é", "abc", "very_long"], ["MK", "ML", "MV"], {}),
        ("pb", "a Mk-\nb M--\n", ["a", "b"], ["Mk-", "M--"], {"RF": b"x.."}),
        ("a3m", ">a\nkMV\n>b\nMww-e\n", ["a", "b"], ["kM..V.", ".Mww-e"], {"RF": b".x..x."}),
        ("aln", "CLUSTAL\n\na M 1\nb K 1\nb L 1\n\na V\nb W\nb Y\n", ["a", "b", "b"], ["MV", "KW", "LY"], {}),
        ("phy", "2 4 I\nHomo  sap.MK?L\nPan       1 MK VL\n", ["Homo_sap.", "Pan"], ["MK~L", "MKVL"], {}),
        ("phy", "2 4\nHomo_erectus_1 MK\nPan ML\n\nVL\nVI\n", ["Homo_erectus_1", "Pan"], ["MKVL", "MLVI"], {}),
        ("phy", "2 4\nHomo_sapiens MK\nVL\nPan ML\nVI\n", ["Homo_sapiens", "Pan"], ["MKVL", "MLVI"], {}),
    ],
)
def test_what_a_format_allows(read, ending, text, names, rows, annotation):
    assert read(text.encode(), ending) == [(names, rows, annotation)]


@pytest.mark.parametrize(
    ("ending", "text", "cause"),
    [
        ("slx", "one MK L\ntwo M VL\n\none MK\ntwo MV\n", "line 1: expected a name and a row"),
        ("slx", "one  MKV\ntwo   KVL\n", "line 2: the row does not start under the one above"),
        ("slx", "o?e\ntwo M VL\n\none MK\ntwo MV\n", "line 1: expected a name and a row"),
        ("aln", "CLUSTAL W\n", "holds no alignment"),
        ("slx", "# nothing\n", "holds no alignment"),
        ("txt", "one MKVL\ntwo MKVL\n", "SELEX and PSI-BLAST need --informat"),
        ("pb", "one MKVL\ntwo MKVL\nsix MKV\n", "line 3: six has 3 of"),
        ("phy", "3 4\none       MKVL\ntwo       MKVL\n", "does not hold the 3 named rows of 4 columns"),
        ("phy", f"{10**30} {10**30}\none       MKVL\n", "does not hold the"),
        ("phy", "2 4\none       MKVL\ntwo       MK%L\n", "line 3: two has '%'"),
        ("phy", "2 4\nHomo/sapiens/1 MKVL\nHomo/sapiens/2 MK%L\n", "line 3: Homo/sapiens/2 has '%'"),
        ("phy", "2 12\n" + "".join(f"{letter * 10}{letter}\n" for letter in "ACDE"), "may be interleaved or not"),
        ("phy", "2 4\nHomo_sapiens MK\nPan ML\n\nVL\nVI\n", "pad the names to ten columns"),
        ("sto", "# STOCKHOLM 1.0\na MK\n# STOCKHOLM 1.0\na VL\n//\n", "line 3: the alignment is truncated"),
        ("sto", "# STOCKHOLM 1.0\na MK\nb M1\n\na M2\nb MK\n//\n", "line 3: b has '1'"),
        ("fa", ">a\nMK\n> \nMK\n", "line 3: a record has no name"),
    ],
)
def test_faults_are_named(read, ending, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text.encode(), ending)


def test_an_endless_alignment_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading, "LONGEST_ALIGNMENT", 1 << 20)
    with pytest.raises(InputError, match="one alignment is longer than the limit of 1,048,576 bytes"):
        read(b"# STOCKHOLM 1.0\n" + b"a MKVL\n" * 200_000)


def fuzz(folder, rounds=2000):
    """However a file is cut into windows, it gives the same alignments or the same message."""
    warnings.simplefilter("ignore", InputWarning)
    rng = random.Random(13)
    samples = [(written(ROWS, format), ending) for format, ending in ENDINGS.items()] + [(MARKED * 3, "sto")] * 2
    for _ in range(int(rounds)):
        text, ending = rng.choice(samples)
        (path := Path(folder, f"fuzzed.{ending}")).write_bytes(text[:80] + damaged(text[80:], rng))
        outcomes = []
        for alignments._WINDOW_BYTES in 1 << 16, rng.randint(100, 300):
            try:
                outcomes.append(summary(path))
            except InputError as error:
                outcomes.append(str(error).split("found")[0])
        assert outcomes[0] == outcomes[1], (path.read_bytes(), outcomes)
        print("refused" if isinstance(outcomes[0], str) else "read")
        path.unlink()


def test_damaged_files_are_read_or_refused_within_bounds(tmp_path):
    result = run_checked(fuzz, tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"read", "refused"}
