"""SELEX, PSI-BLAST and PHYLIP, as HMMER's hmmalign writes them."""

import io

import pytest

from biolanes import InputError
from biolanes.protein import read_alignments

ROWS = {"one": "MKV-LAAGIW" * 7, "second": "MRVaLA--IW" * 7, "3": "-KV-LSAGLF" * 7}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("format", "name"), [("selex", "a.slx"), ("psiblast", "a.PB"), ("phylip", "a.txt"), ("phylips", "a.txt")]
)
def test_what_easel_writes_is_read(tmp_path, format, name, line_end):
    easel = pytest.importorskip("pyhmmer").easel
    msa = easel.TextMSA(sequences=[easel.TextSequence(name=name, sequence=row) for name, row in ROWS.items()])
    msa.write(text := io.BytesIO(), format)
    (tmp_path / name).write_bytes(text.getvalue().replace(b"\n", line_end))
    for given in (None, format):
        (found,) = read_alignments(tmp_path / name, format=given)
        assert found.names == list(ROWS)
        assert [row.tobytes().decode().upper() for row in found.letters] == [row.upper() for row in ROWS.values()]
        assert found.annotation == ({"RF": b"xxx.xxxxxx" * 7} if format == "psiblast" else {})


def test_selex_annotation(tmp_path):
    (path := tmp_path / "a.selex").write_text("# a comment\n#=RF x.\none  Mk\n\n#=RF xx\none  VL\n")
    (found,) = read_alignments(path)
    assert (found.letters.tobytes(), found.annotation) == (b"MkVL", {"RF": b"x.xx"})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.slx", "one MK L\ntwo M VL\n", "line 1: expected a name and a row"),
        ("a.slx", "# nothing\n", "holds no alignment"),
        ("a.pb", "one MKVL\ntwo MKVL\nsix MKV\n", "line 3: six has 3 of"),
        ("a.phy", "3 4\none       MKVL\ntwo       MKVL\n", "does not hold the 3 named rows of 4 columns"),
        ("a.phy", "2 4\none       MKVL\ntwo       MK%L\n", "line 3: two has"),
    ],
)
def test_faults_are_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        list(read_alignments(tmp_path / name))
