"""Files that are valid, but that a reader could take for something else."""

import pytest

from biolanes import InputError, InputWarning, cli, imaging, protein
from tests.cli.commands import MODELS, PROTEINS, assert_same_as_hmmer
from tests.imaging.formats.dicom_files import save, series

A3M = ">one\nMKVLAW\n>two\nMK-LggAW\n>ss_predator\nMRVLAF\n"
STRUCTURE = ">ss_dssp\nCC-HHC\n>sa_dssp\nABB-CA\n>ss_pred PSIPRED\nCCH\nHHC\n>ss_conf PSIPRED\n987\n789\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_protein_of_glycine_alanine_and_threonine_is_searched(tmp_path):
    (path := tmp_path / "repeat.fa").write_text(">repeat\nM" + "GATGATGCTGNTGATGAT" * 10 + "\n")
    assert_same_as_hmmer(tmp_path, MODELS, path)
    for command in ["phmmer", path, path], ["jackhmmer", "-N", "1", path, path], ["hmmscan", MODELS, path]:
        assert cli.run(list(map(str, command))) == 0


@pytest.mark.parametrize(
    "text",
    [A3M + "\0", A3M + "\0\n", A3M[:-1] + "\0", STRUCTURE + A3M, A3M + STRUCTURE + "\0", f"#6\t1\n{STRUCTURE}{A3M}"],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a3m_as_hhsuite_and_mmseqs_write_it(tmp_path, text, line_end):
    (tmp_path / "family.a3m").write_text(text, newline=line_end)
    (alignment,) = protein.read_alignments("family.a3m")
    assert (alignment.names, alignment.rows) == (["one", "two", "ss_predator"], ["MKVL..AW", "MK-LggAW", "MRVL..AF"])


def test_the_extras_of_a3m_do_not_change_the_model(tmp_path):
    models = []
    for text in A3M, STRUCTURE + A3M + "\0":
        (tmp_path / "family").write_text(text)
        assert cli.run(["hmmbuild", "--amino", "--informat", "a3m", "family.hmm", "family"]) == 0
        models.append([line for line in (tmp_path / "family.hmm").read_text().splitlines() if line[:4] != "DATE"])
    assert models[0] == models[1] and "NSEQ  3" in models[0]


@pytest.mark.parametrize(
    ("text", "cause"), [(STRUCTURE, "holds no alignment"), (STRUCTURE + A3M + "\0" + A3M, "holds several alignments")]
)
def test_a3m_with_no_alignment_or_several(tmp_path, text, cause):
    (tmp_path / "family.a3m").write_text(text)
    with pytest.raises(InputError, match=cause):
        list(protein.read_alignments("family.a3m"))


@pytest.mark.parametrize("command", ["hmmsearch", "phmmer", "jackhmmer", "hmmsearch --resume steps"])
@pytest.mark.parametrize("database", [PROTEINS, "blast"])
def test_blast_databases_are_said_to_be_unsupported(capfd, command, database):
    queries = MODELS if "hmmsearch" in command else PROTEINS
    assert cli.run([*command.split(), "--tformat", "ncbi", str(queries), str(database)]) == 1
    assert "'ncbi', a binary database of BLAST, is not supported" in capfd.readouterr().err


@pytest.fixture
def unspaced(tmp_path):
    slices = series(range(12))
    save(slices, tmp_path / "spaced")
    for one in slices:
        del one.PixelSpacing
    return save(slices, tmp_path / "unspaced")


@pytest.mark.parametrize(
    "command",
    [
        "segment unspaced --box 5,5,2,20,20,9 -o out.nii",
        "segment spaced --mask unspaced -o out.nii",
        "assess spaced unspaced --box 5,5,2,20,20,9 -o out",
        "register spaced unspaced -o out.nii",
        "denoise unspaced --blur 2 --sigma 1 -o out.nii",
    ],
)
def test_dicom_without_pixel_spacing_is_not_measured(unspaced, capfd, command):
    assert cli.run(command.split()) == 1
    assert "unspaced: has no pixel spacing" in capfd.readouterr().err
    assert not list(unspaced.parent.glob("out.*"))


def test_dicom_without_pixel_spacing_still_gives_its_pixels(unspaced):
    volume = imaging.read(unspaced)
    assert (volume.data == imaging.read("spaced").data).all() and not volume.has_spacing
    with pytest.raises(InputError, match="has no pixel spacing"):
        _ = volume.voxel_ml
    with pytest.warns(InputWarning, match="is written with no pixel spacing"):
        imaging.write(volume, "copy.nii")


@pytest.mark.parametrize("length", [30, 50_000])
def test_one_sequence_is_not_taken_for_an_earlier_alignment(tmp_path, capsys, length):
    (query := tmp_path / "query.fa").write_text(text := f">query\n{'MKVLAW' * length}\n")
    (tmp_path / "more.fa").write_text(">more\nMKVLAW\n")
    assert cli.run(["hmmalign", "--outformat", "afa", "-o", "query.fa", str(MODELS), "more.fa"]) == 1
    assert "holds sequences" in capsys.readouterr().err
    assert query.read_text() == text
