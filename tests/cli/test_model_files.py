"""hmmpress, hmmfetch and hmmconvert write HMMER's bytes, and so each program reads what the other writes."""

import contextlib
import gzip
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from biolanes import InputError, protein
from tests.cli.commands import MODELS, hmmer, model_text, proteins
from tests.cli.scans import ENDINGS, biolanes, invented_library
from tests.protein.formats.damage import damaged


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "rna.sto").write_text(
        "# STOCKHOLM 1.0\n#=GF GA 5.0 5.0\na ACGUACGGU-ACGGAU\nb ACGUUCGGUAACGG-U\n"
        "#=GC RF xxxxxxxxx.xxxxxx\n#=GC MM ..mm............\n#=GC SS_cons <<<...>>>.......\n//\n"
    )
    hmmer("hmmbuild", "--rna", "--hand", folder / "rna.hmm", folder / "rna.sto")
    # With a map, HMMER would write four uninitialised bytes of a HMMER2 model into its binary files.
    (folder / "hmmer2.hmm").write_bytes(hmmer("hmmconvert", "-2", MODELS).replace(b"MAP   yes", b"MAP   no"))
    (folder / "old.hmm").write_bytes(hmmer("hmmconvert", "--outfmt", "3/b", MODELS))
    (folder / "binary.hmm").write_bytes(hmmer("hmmconvert", "-b", MODELS))
    shutil.copy(MODELS, folder / "pfam.hmm")
    invented_library(folder)
    return folder


@pytest.fixture
def both(tmp_path, capfdbinary):
    """Runs a command with each program, in a folder of its own, and requires equal output and equal files."""
    folders = tmp_path / "hmmer", tmp_path / "biolanes"

    def run(source, command, *arguments):
        for folder in folders:
            if not folder.exists():
                folder.mkdir()
                shutil.copy(source, folder / "m.hmm")
        with contextlib.chdir(folders[0]):
            expected = hmmer(command, *arguments)
        with contextlib.chdir(folders[1]):
            assert biolanes(command, *arguments) == 0
        assert capfdbinary.readouterr() == (expected, b"")
        theirs, ours = ({path.name: path.read_bytes() for path in folder.iterdir()} for folder in folders)
        assert [name for name in theirs | ours if theirs.get(name) != ours.get(name)] == []
        return expected

    return run


KINDS = ["pfam", "invented", "rna", "hmmer2", "old", "binary"]


@pytest.mark.parametrize("kind", KINDS)
def test_press(both, libraries, kind):
    both(libraries / f"{kind}.hmm", "hmmpress", "m.hmm")


@pytest.mark.parametrize("kind", KINDS)
def test_convert(both, libraries, kind):
    for options in "", "-b", "-2", "--outfmt 3/a", "--outfmt 3/c", "--outfmt 3/e", "-b --outfmt 3/a", "-b --outfmt 3/d":
        both(libraries / f"{kind}.hmm", "hmmconvert", *options.split(), "m.hmm")


def test_the_map_of_a_hmmer2_model_is_kept(tmp_path, both):
    (tmp_path / "two").write_bytes(hmmer("hmmconvert", "-2", MODELS))
    assert b"MAP   yes" in both(tmp_path / "two", "hmmconvert", "m.hmm")


@pytest.mark.parametrize("version", "abcef")
def test_each_binary_version_is_read(tmp_path, both, version):
    (tmp_path / "binary").write_bytes(hmmer("hmmconvert", "-b", "--outfmt", f"3/{version}", MODELS))
    assert both(tmp_path / "binary", "hmmconvert", "m.hmm").count(b"\n//\n") == 5


@pytest.mark.parametrize("preparation", ["", "hmmfetch --index m.hmm", "hmmpress m.hmm"])
def test_fetch(tmp_path, both, preparation):
    if preparation:
        both(MODELS, *preparation.split())
    (tmp_path / "keys").write_text("# wanted\nLuxC and more words\n\nPF00041.13\n")
    assert b"NAME  RRM_1" in both(MODELS, "hmmfetch", "m.hmm", "RRM_1")
    both(MODELS, "hmmfetch", "-O", "m.hmm", "PF00069.17")
    both(MODELS, "hmmfetch", "-o", "two", "-f", "m.hmm", tmp_path / "keys")
    assert len(protein.read_models(tmp_path / "biolanes" / "two")) == 2
    with pytest.raises(InputError, match="has no model with the name or accession fn4"):
        protein.fetch(tmp_path / "biolanes" / "m.hmm", ["fn3", "fn4"])


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_files_as_people_save_them_are_indexed_and_fetched(tmp_path, capfdbinary, line_end):
    (tmp_path / "m.hmm").write_bytes(
        b"\xef\xbb\xbf\n# mine\n\n".replace(b"\n", line_end) + MODELS.read_bytes().replace(b"\n", line_end)
    )
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfPkinase%sLuxC" % line_end)
    assert biolanes("hmmfetch", "--index", tmp_path / "m.hmm") == 0
    capfdbinary.readouterr()
    assert biolanes("hmmfetch", "-f", tmp_path / "m.hmm", tmp_path / "keys") == 0
    assert capfdbinary.readouterr().out == b"".join(hmmer("hmmfetch", MODELS, name) for name in ("Pkinase", "LuxC"))


def test_a_stale_index_is_named_and_not_used(tmp_path):
    path = Path(shutil.copy(MODELS, tmp_path))
    hmmer("hmmfetch", "--index", path)
    path.write_text(model_text("LuxC") + model_text("fn3"))
    os.utime(path, (0, 0))
    with pytest.warns(match=r"models\.hmm\.ssi is not the index of"):
        assert protein.fetch(path, "fn3")[0].nodes == 86
    assert biolanes("hmmfetch", "--index", path) == 0
    os.utime(f"{path}.ssi", (0, 0))
    assert [model.name for model in protein.fetch(path, ["fn3", "LuxC"])] == ["fn3", "LuxC"]
    assert biolanes("hmmfetch", "--index", path) == 1


def test_pressing_replaces_nothing_unasked_and_leaves_nothing_if_it_fails(tmp_path):
    path = tmp_path / "m.hmm.gz"
    path.write_bytes(gzip.compress(MODELS.read_bytes()))
    assert protein.press(path) == (5, 5)
    with pytest.raises(InputError, match=r"m\.hmm\.gz\.h3m exists already"):
        protein.press(path)
    path.write_text(model_text("fn3") * 2)
    before = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(InputError, match="2 models have the name fn3"):
        protein.press(path, overwrite=True)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hmmpress -", "is not a regular file"),
        ("hmmpress absent.hmm", "does not exist"),
        ("hmmfetch m.hmm", "a KEY is needed"),
        ("hmmfetch -o m.hmm m.hmm fn3", "would overwrite the input"),
        ("hmmfetch -O m.hmm ../fn3", "can't name a file"),
        ("hmmfetch -f m.hmm twice", "has the key fn3 more than once"),
        ("hmmfetch cut.hmm fn3", r"cut\.hmm, line \d+: model Pkinase is truncated"),
        ("hmmconvert cut.bin", r"cut\.bin, byte 0: a binary model is truncated"),
        ("hmmconvert -2 --outfmt 3/b m.hmm", "can't be used together"),
    ],
)
def test_refusals(tmp_path, libraries, monkeypatch, capfd, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODELS, "m.hmm")
    Path("twice").write_text("fn3\nfn3\n")
    Path("cut.hmm").write_text(model_text("Pkinase")[:9000] + "\n" + model_text("RRM_1"))
    Path("cut.bin").write_bytes((libraries / "binary.hmm").read_bytes()[:9000])
    assert biolanes(*arguments.split()) == 1
    assert re.search(message, capfd.readouterr().err)


def test_models_read_for_a_search_are_not_written_without_their_inserts(tmp_path):
    with pytest.raises(InputError, match="complete=True"):
        protein.convert(protein.read_models(MODELS), tmp_path / "out")
    assert protein.convert(protein.read_models(MODELS, complete=True), tmp_path / "out") == 5
    assert (tmp_path / "out").read_bytes() == hmmer("hmmconvert", MODELS)


@pytest.mark.filterwarnings("ignore:.*pressed from other models")
def test_damaged_pressed_files_give_a_result_or_a_message(tmp_path):
    path, rng = tmp_path / "m.hmm", random.Random(3)
    path.write_text(model_text("fn3") + model_text("RRM_1"))
    protein.press(path)
    hits = protein.search(path, MODELS.with_name("proteins.fa"), E=1e-10).sequences
    queries, refused = {name: proteins()[name][:400] for name in hits.target[[0, -1]].tolist()}, 0
    for ending in ENDINGS * 40:
        file = Path(f"{path}{ending}")
        whole = file.read_bytes()
        at = rng.choice([rng.randrange(60), rng.randrange(len(whole)), len(whole) - 1 - rng.randrange(200)])
        file.write_bytes(rng.choice([damaged(whole, rng), whole[:at] + rng.randbytes(4) + whole[at + 4 :]]))
        try:
            protein.scan(path, queries, threads=1, cutoff="gathering")
            protein.fetch(path, "PF00076.13")
        except InputError:
            refused += 1
        file.write_bytes(whole)
    assert 40 < refused < 160
