"""No command takes a part of a damaged file for the whole."""

import bz2
import gzip
import lzma
import os
import random

import nibabel
import numpy as np
import pytest
import shapely

from benchmarks.cases._slides import WRITERS
from biolanes import InputError, cli, imaging, pathology, protein
from biolanes.imaging.assessment.studies.table import read_table
from biolanes.imaging.formats.projections import read_angles
from biolanes.pathology.formats import json_records, opening, text_tables
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences import reading as sequences
from tests.cli.commands import MODELS, PROTEINS, hmmsearch, proteins

ZEROS = "has zero bytes in place of text"
ROWS = {f"row{number}": "".join(random.Random(number).choices("ACDEFGHIKLMNPQRSTVWY", k=30)) for number in range(60)}
TEXTS = {
    "fa": "".join(f">{name} a long description of the row\n{row}\n" for name, row in ROWS.items()),
    "sto": "# STOCKHOLM 1.0\n" + "".join(f"#=GS {name} DE text\n{name} {row}\n" for name, row in ROWS.items()) + "//\n",
    "embl": "".join(f"ID   {name}\nCC   a comment\nSQ   \n     {row}\n//\n" for name, row in ROWS.items()),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holes_are_refused(path, read, size=512, count=25):
    """Zeros go over many places in turn, and over the file's end."""
    whole = path.read_bytes()
    read(path)
    for start in [*random.Random(0).sample(range(1, len(whole) - size), count), len(whole) - size]:
        path.write_bytes(whole[:start] + bytes(size) + whole[start + size :])
        with pytest.raises(InputError, match=f"{path.name}, byte {start:,}: {ZEROS}"):
            read(path)


@pytest.mark.parametrize("suffix", TEXTS)
def test_zeros_among_sequences(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(sequences, "_WINDOW_BYTES", 1000)
    (path := tmp_path / f"rows.{suffix}").write_text(TEXTS[suffix])
    assert_holes_are_refused(path, lambda path: list(sequences.read_sequences(path, AMINO, block_residues=500)))


@pytest.mark.parametrize("suffix", ["fa", "sto"])
def test_zeros_in_an_alignment(tmp_path, suffix):
    (path := tmp_path / f"rows.{suffix}").write_text(TEXTS[suffix])
    assert_holes_are_refused(path, lambda path: list(protein.read_alignments(path)))


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix.endswith(("json", "csv", "xml"))])
def test_zeros_among_outlines(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(opening, "HEAD_BYTES", 2000)
    monkeypatch.setattr(json_records, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(text_tables, "BLOCK_BYTES", 1000)
    corners = np.arange(100) * 20.0
    WRITERS[suffix](path := tmp_path / f"cells.{suffix}", shapely.box(corners, corners, corners + 9, corners + 9))
    assert_holes_are_refused(path, lambda path: pathology.read(path, vertices="corners"), count=10)


def test_zeros_in_a_table_of_patients_or_angles(tmp_path):
    rows = "".join(f"patient{number},scan{number}.nii\n" for number in range(99))
    (tmp_path / "study.csv").write_text("patient,scan\n" + rows)
    assert_holes_are_refused(tmp_path / "study.csv", read_table)
    (tmp_path / "angles.txt").write_text("".join(f"{angle} # a view\n" for angle in range(180)))
    assert_holes_are_refused(tmp_path / "angles.txt", lambda path: read_angles(str(path)))


def test_zeros_that_hide_the_spacing_of_a_nrrd(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\n# a note%s\nencoding: raw\n\n1234"
    (tmp_path / "scan.nrrd").write_bytes(header % bytes(len("\nspacings: 3 3")))
    with pytest.raises(InputError, match=ZEROS):
        imaging.read(tmp_path / "scan.nrrd")


@pytest.mark.parametrize(
    "command",
    [
        "hmmsearch good.hmm bad.fa",
        "hmmsearch bad.hmm good.fa",
        "hmmscan bad.hmm good.fa",
        "phmmer good.fa bad.fa",
        "jackhmmer bad.fa good.fa",
        "hmmbuild new.hmm bad.fa",
        "hmmconvert bad.hmm",
        "hmmpress bad.hmm",
        "hmmfetch bad.hmm fn3",
        "compare bad.wkt bad.wkt",
    ],
)
def test_commands_refuse_zeros_that_start_in_free_text(tmp_path, capfd, command):
    polygons = "".join(f"POLYGON ((0 0, {size} 0, 0 9, 0 0))\tname\n" for size in range(1, 99))
    for suffix, text, word in (
        ("hmm", MODELS.read_text(), "DESC  "),
        ("fa", TEXTS["fa"], "long"),
        ("wkt", polygons, "na"),
    ):
        start = text.index(word) + len(word)
        end = text.index(word, start + 100)
        (tmp_path / f"good.{suffix}").write_text(text)
        (tmp_path / f"bad.{suffix}").write_text(text[:start] + "\0" * (end - start) + text[end:])
    assert cli.run(command.split()) == 1
    assert ZEROS in capfd.readouterr().err


def test_an_index_does_not_join_two_models_across_zeros(tmp_path, capfd):
    text = MODELS.read_bytes()
    (path := tmp_path / "models.hmm").write_bytes(text)
    assert cli.run(["hmmfetch", "--index", "models.hmm"]) == 0
    indexed = path.stat()
    start = text.index(b"DESC  ") + 8
    end = text.index(b"DESC  ", start) + 8
    path.write_bytes(text[:start] + bytes(end - start) + text[end:])
    os.utime(path, ns=(indexed.st_atime_ns, indexed.st_mtime_ns))
    assert cli.run(["hmmfetch", "models.hmm", protein.read_models(MODELS)[0].name]) == 1
    assert ZEROS in capfd.readouterr().err


def test_a_search_reads_every_stream_or_fails(tmp_path, capfd):
    text = PROTEINS.read_bytes()
    cut = text.index(b"\n>", len(text) // 2) + 1
    (tmp_path / "padded.xz").write_bytes(lzma.compress(text[:cut]) + bytes(8) + lzma.compress(text[cut:]))
    assert hmmsearch(MODELS, "padded.xz") == 0
    assert f" {len(proteins())}  (" in capfd.readouterr().out.partition("Target sequences:")[2].splitlines()[0]
    for module in bz2, gzip, lzma:
        (tmp_path / "damaged").write_bytes(module.compress(text[:cut]) + b"?" + module.compress(text[cut:])[1:])
        assert hmmsearch(MODELS, "damaged") == 1
        assert "file is corrupt" in capfd.readouterr().err


def test_a_nrrd_of_several_streams(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\nencoding: bzip2\nbyte skip: -1\n\n"
    first, second = bz2.compress(b"skipped\1\2"), bz2.compress(b"\3\4")
    (path := tmp_path / "scan.nrrd").write_bytes(header + first + second)
    assert imaging.read(path).data.T.tolist() == [[1, 2], [3, 4]]
    path.write_bytes(header + first + b"?" + second[1:])
    with pytest.raises(InputError, match="bz2 file is corrupt"):
        imaging.read(path)


def test_one_frame_of_an_image_is_checked_too(tmp_path):
    frames = np.full((32, 32, 32, 4), 7, np.uint8)
    stored = bytearray(gzip.compress(nibabel.Nifti1Image(frames, np.eye(4)).to_bytes(), 0))
    (path := tmp_path / "series.nii.gz").write_bytes(stored)
    assert (imaging.read(path, frame=0).data == 7).all()
    stored[1000] = 8
    path.write_bytes(stored)
    with pytest.raises(InputError, match="gz file is corrupt"):
        imaging.read(path, frame=0)
