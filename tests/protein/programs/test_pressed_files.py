"""Pressed files are judged by content, and may be replaced or written over while they are in use."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from biolanes import InputError, InputWarning, protein
from biolanes.protein.formats.hmm import freshness
from tests.cli.commands import MODELS, hmmer, model_text
from tests.cli.scans import ENDINGS, biolanes, scanned

QUERY = {"mine": "KLFIGGLSFETTDESLRSHFEQWGTLTDCVVMRDPNTKRSRGFGFVTYATVEEVDAAMNARPHKVDGRVVEPK"}

pytestmark = pytest.mark.filterwarnings("error::biolanes.InputWarning")


@pytest.fixture(params=["hmmer", "biolanes"])
def path(request, tmp_path):
    copy = Path(shutil.copy(MODELS, tmp_path))
    hmmer("hmmpress", copy) if request.param == "hmmer" else protein.press(copy)
    return copy


def found(models, **options):
    hits = protein.scan(models, QUERY, **options).sequences
    return list(zip(hits.target.tolist(), hits.score.tolist(), strict=True))


def is_used(path):
    return freshness.is_pressed(str(path), ENDINGS)


def test_dates_do_not_count(path):
    for ending in ENDINGS:
        os.utime(f"{path}{ending}", (0, 0))
    path.touch()
    assert is_used(path)
    assert protein.fetch(path, "fn3")[0].nodes == 86


EDITS = {
    "a name": lambda text: text.replace("NAME  RRM_1", "NAME  RRM_2"),
    "a cutoff": lambda text: re.sub(r"(?s)(NAME  RRM_1.*?\nGA +)\d\d", r"\g<1>99", text),
    "a last digit": lambda text: re.sub(
        r"(?s)(NAME  RRM_1.*?\n +30 +\d\.\d{4})(\d)", lambda at: f"{at[1]}{int(at[2]) ^ 1}", text
    ),
    "one model more": lambda text: text + model_text("RRM_1").replace("RRM_1", "copy").replace("PF00076", "X"),
    "one model fewer": lambda text: text[: text.rindex("HMMER3/")],
}


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_counts_though_the_date_is_kept(path, tmp_path, monkeypatch, edit):
    monkeypatch.setattr(freshness, "_NOTED_BYTES", 0)
    time.sleep(0.03)
    assert is_used(path)
    before = path.stat()
    path.write_text(EDITS[edit](path.read_text()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.03)
    with pytest.warns(InputWarning, match="pressed from other models"):
        assert found(path, cutoff="gathering") == found(shutil.copy(path, tmp_path / "plain"), cutoff="gathering")
    with pytest.warns(InputWarning, match="pressed from other models"):
        protein.fetch(path, protein.read_models(path)[-1].name)


@pytest.mark.parametrize("options", ["-2", "-b", "--outfmt 3/a", "--outfmt 3/b"])
def test_other_formats_match_their_pressed_files(tmp_path, options):
    (path := tmp_path / "m.hmm").write_bytes(
        hmmer("hmmconvert", *options.split(), MODELS).replace(
            b"MAP   yes", b"MAP   no" if options == "-2" else b"MAP   yes"
        )
    )
    hmmer("hmmpress", path)
    assert is_used(path)


def test_a_large_file_is_compared_once_and_not_at_all_after_our_pressing(tmp_path, monkeypatch):
    monkeypatch.setattr(freshness, "_NOTED_BYTES", 0)
    path = Path(shutil.copy(MODELS, tmp_path))
    time.sleep(0.03)
    if not path.stat().st_ctime_ns % 10**9:
        pytest.skip("needs a file system with a fine clock")
    with mock.patch.object(freshness, "_has_same_models", wraps=freshness._has_same_models) as compare:
        protein.press(path)
        assert is_used(path)
        assert compare.call_count == 0
        hmmer("hmmpress", "-f", path)
        assert is_used(path)
        assert is_used(path)
        assert compare.call_count == 1


def test_an_empty_file_stands_for_its_pressed_files(path, tmp_path, capfd):
    (queries := tmp_path / "q.fa").write_text(f">mine\n{QUERY['mine']}\n")
    path.write_bytes(b"")
    assert scanned(tmp_path / "ours", path, queries) == scanned(tmp_path / "theirs", path, queries, peer=True)
    assert protein.search(path, queries).sequences.query.tolist() == ["RRM_1"]
    assert protein.fetch(path, "fn3")[0].nodes == 86
    assert len(protein.Library(path)) == protein.convert(path, tmp_path / "text") == 5
    assert capfd.readouterr().err == ""
    assert biolanes("hmmpress", "-f", path) == biolanes("hmmfetch", "--index", path) == 1
    assert capfd.readouterr().err.count("is empty") == 2


@pytest.mark.parametrize("resumed", [False, True])
def test_a_library_keeps_the_files_that_it_opened(path, tmp_path, resumed):
    library, expected = protein.Library(path), found(MODELS)
    path.write_text(model_text("fn3"))
    protein.press(path, overwrite=True)
    assert found(library, resume=tmp_path / "steps" if resumed else None) == expected


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_library_that_was_written_over_says_so(path, ending):
    library = protein.Library(path)
    Path(f"{path}{ending}").write_bytes(b"")
    with pytest.raises(InputError, match=f"{ending}: has changed while it was in use"):
        found(library)


TRUNCATING = """
import importlib, os, sys
from biolanes import cli
module, name, victim, *command = sys.argv[1:]
module = importlib.import_module(module)
original = getattr(module, name)
def truncating(*arguments, **options):
    os.truncate(victim, 0)
    return original(*arguments, **options)
setattr(module, name, truncating)
sys.exit(cli.run(command))
"""


@pytest.mark.parametrize(
    ("moment", "ending", "command"),
    [
        ("pipeline.library PressedTables", ".h3f", "hmmscan"),
        ("pipeline.prefilter _targets", ".h3f", "hmmscan"),
        ("pipeline.prefilter _StoredPack", ".h3p", "hmmscan"),
        ("pipeline.library parse_binary", ".h3m", "hmmscan"),
        ("programs.hmmfetch parse_binary", ".h3m", "hmmfetch"),
    ],
)
def test_truncation_in_the_middle_of_a_read_gives_a_message(tmp_path, moment, ending, command):
    protein.press(path := shutil.copy(MODELS, tmp_path))
    (queries := tmp_path / "q.fa").write_text(f">mine\n{QUERY['mine']}\n")
    words = [*f"biolanes.protein.{moment}".split(), path + ending, command, path]
    words.append(queries if command == "hmmscan" else "fn3")
    done = subprocess.run([sys.executable, "-c", TRUNCATING, *words], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.count("RRM_1")) == (1, 0)
    assert f"{path}{ending}: has changed while it was in use" in done.stderr
