"""Lists of keys, score matrices, indexes, pressed files and HMMER2's binaries: as people save them, and damaged."""

import gzip
import random
import resource
import shutil
import struct
import subprocess
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from biolanes import InputError, InputWarning, flow, protein
from biolanes.protein.alphabet import AMINO
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.substitution import substitutions
from biolanes.protein.formats.hmm.index import Index, Key, index_bytes
from biolanes.protein.pipeline.database import read_blocks
from biolanes.protein.pipeline.library import Pressed
from biolanes.protein.programs.hmmfetch import read_keys, write_index
from biolanes.protein.records import Filters
from tests.cli.commands import BIOLANES, MODELS, model_text
from tests.protein.formats.damage import damaged, run_checked

RRM = {"mine": "KLFIGGLSFETTDESLRSHFEQWGTLTDCVVMRDPNTKRSRGFGFVTYATVEEVDAAMNARPHKVDGRVVEPKXB", "short": "W"}


def saved(path, rows, rng):
    """A table, in one of the ways that editors and spreadsheets save one."""
    separator, end, quote = (
        rng.choice([" ", "\t", ",", ";", ", "]),
        rng.choice(["\n", "\r\n", "\r"]),
        rng.choice(["", '"']),
    )
    lines = [separator.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
    lines.insert(rng.randrange(len(lines)), rng.choice(["", separator * 2, "# a comment"]))
    path.write_bytes((rng.choice(["", "\ufeff"]) + end.join(lines) + end * rng.randrange(3)).encode())
    return path


@pytest.fixture(params=["plain", "indexed", "pressed"])
def models(request, tmp_path):
    path = shutil.copy(MODELS, tmp_path / "my modèles.hmm")
    {"plain": str, "indexed": write_index, "pressed": protein.press}[request.param](path)
    return path


@pytest.mark.filterwarnings("ignore:.*first column")
def test_keys_as_people_save_them(tmp_path, models):
    rng, names = random.Random(0), {"Pkinase": "Pkinase", "PF00041.13": "fn3", "LuxC": "LuxC"}
    for _ in range(20):
        keys = rng.sample(list(names), rng.randint(1, 3))
        path = saved(tmp_path / "clés", [[key, *["a note"] * rng.randrange(3)] for key in keys], rng)
        assert sorted(model.name for model in protein.fetch(models, read_keys(path))) == sorted(map(names.get, keys))


def test_a_key_that_is_nearly_right(models):
    with pytest.warns(InputWarning, match="no key fn3,x, so fn3 is taken"):
        protein.fetch(models, "fn3,x")
    for key, near in ("pkinase", "Pkinase"), ("PF00041", "PF00041.13"):
        with pytest.raises(InputError, match=rf"accession {key} \(it has {near}\)"):
            protein.fetch(models, key)


def test_a_name_with_a_comma_is_not_cut(tmp_path):
    (tmp_path / "m.hmm").write_text(model_text("fn3") + model_text("RRM_1").replace("NAME  RRM_1", "NAME  fn3,2"))
    assert [model.name for model in protein.fetch(tmp_path / "m.hmm", "fn3,2")] == ["fn3,2"]


@pytest.mark.filterwarnings("ignore:.*skipped the title")
def test_matrices_as_people_save_them(tmp_path):
    from Bio.Align import substitution_matrices

    rng, scores = random.Random(0), substitution_matrices.load("BLOSUM62")
    for _ in range(30):
        columns, lines = (rng.sample(scores.alphabet, len(scores.alphabet)) for _ in range(2))
        spell, labelled = rng.choice([str, str.lower]), rng.random() < 0.7
        heading = [*rng.choice([[], [""], ["residue"]]), *map(spell, columns)]
        rows = [
            [*[spell(a)] * labelled, *(int(scores[a][b]) for b in columns)] for a in (lines if labelled else columns)
        ]
        path = saved(tmp_path / "ma matrice", [*rng.choice([[], [["A matrix of mine"]]]), heading, *rows], rng)
        assert (substitutions(AMINO, BuilderOptions(mxfile=path)) == substitutions(AMINO, BuilderOptions())).all()
        path.write_bytes(damaged(path.read_bytes(), rng))
        try:
            assert np.allclose(substitutions(AMINO, BuilderOptions(mxfile=path))[: AMINO.size].sum(axis=1), 1)
        except InputError as error:
            assert str(path) in str(error)


def test_an_index_finds_each_of_its_keys_and_no_other(tmp_path):
    rng = random.Random(0)
    for _ in range(20):
        words = list({"".join(rng.choices("aAb.é_1", k=rng.randint(1, 5))): 0 for _ in range(rng.randint(3, 90))})
        names, others = words[::3], words[1::3]
        keys = [
            Key(name, other if rng.random() < 0.5 else None, rng.getrandbits(40))
            for name, other in zip(names, others, strict=False)
        ]
        (tmp_path / "index").write_bytes(index_bytes(keys, "models"))
        index, expected = Index(f"{tmp_path}/index"), {word: key.offset for key in keys for word in key[:2] if word}
        assert [index.offset(word) for word in words] == list(map(expected.get, words))
        assert set(index) == set(expected)


def _spoil(files, rounds, use):
    """Counts what `use` gives while one of the files is damaged."""
    rng, outcomes = random.Random(rounds), Counter()
    warnings.simplefilter("ignore", InputWarning)
    for file in files * int(rounds):
        whole = file.read_bytes()
        at = rng.choice([rng.randrange(90), rng.randrange(len(whole)), len(whole) - 1 - rng.randrange(140)])
        word = rng.choice([rng.randbytes(4), bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", rng.randbytes(1)])
        file.unlink()  # it may still be mapped
        file.write_bytes(damaged(whole, rng) if rng.random() < 0.2 else whole[:at] + word + whole[at + len(word) :])
        try:
            use()
            outcomes["used"] += 1
        except InputError:
            outcomes["refused"] += 1
        file.unlink()
        file.write_bytes(whole)
    assert min(outcomes["used"], outcomes["refused"]) > 0.1 * outcomes.total(), outcomes


def fuzz_pressed(path, rounds):
    (block,) = read_blocks(RRM, AMINO, None)

    def use():
        with flow.Runtime(threads=1) as runtime:
            library = Pressed(path)
            library.load(library.screen(block, Filters(msv=0.9), runtime).places)
        protein.fetch(path, "PF00076.13")

    _spoil(sorted(Path(path).parent.glob("*.h3?")), rounds, use)


def fuzz_hmmer2(path, rounds):
    _spoil([Path(path)], rounds, lambda: protein.hmm2pfam(path, RRM, threads=1, alignments=True))


def test_damaged_pressed_files_are_not_read_out_of_bounds(tmp_path):
    (tmp_path / "m.hmm").write_text(model_text("fn3") + model_text("RRM_1"))
    protein.press(tmp_path / "m.hmm")
    (tmp_path / "m.hmm").unlink()
    finished = run_checked(fuzz_pressed, tmp_path / "m.hmm", 60)
    assert (finished.returncode, "Warning" in finished.stderr) == (0, False), finished.stderr


@pytest.mark.skipif(not shutil.which("hmm2convert"), reason="needs HMMER 2")
def test_damaged_hmmer2_binaries_are_searched_or_refused(tmp_path):
    protein.convert(protein.fetch(MODELS, ["fn3", "RRM_1"]), tmp_path / "text", format="hmmer2")
    subprocess.run(["hmm2convert", "-b", tmp_path / "text", tmp_path / "binary"], check=True, capture_output=True)
    with warnings.catch_warnings():
        fuzz_hmmer2(tmp_path / "binary", 100)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hmmfetch -f m.hmm bomb", "bomb: is longer than the limit"),
        ("phmmer --mxfile bomb q.fa q.fa", "bomb: is longer than the limit"),
        ("hmmfetch m.hmm fn3", "m.hmm.ssi: is not an index"),
        ("hmm2pfam huge q.fa", "model m is corrupt"),
    ],
)
def test_input_beyond_the_limits_is_refused_in_little_memory(tmp_path, arguments, cause):
    shutil.copy(MODELS, tmp_path / "m.hmm")
    (tmp_path / "q.fa").write_text(">q\nMKW\n")
    (tmp_path / "bomb").write_bytes(gzip.compress(b"A" * 2**22) * 1000)
    index = index_bytes([Key("fn3", None, 0)], "m.hmm")
    (tmp_path / "m.hmm.ssi").write_bytes(index[:14] + (2**40).to_bytes(8) + index[22:])
    (tmp_path / "huge").write_bytes(struct.pack("<3I2sII", 0xE8EDEDB5, 0, 2, b"m", 2**31 - 1, 3))
    finished = subprocess.run(
        [*BIOLANES, *arguments.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert (finished.returncode, cause in finished.stderr) == (1, True), finished.stderr
