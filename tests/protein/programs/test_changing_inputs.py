"""A run reads the file that it opened, or stops. The same bytes under another path resume."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from biolanes import InputError, InputWarning, protein
from biolanes.flow import coarse
from biolanes.protein.pipeline import database, distributed, run
from biolanes.protein.programs import phmmer
from tests.cli.commands import MODELS, PROTEINS

RECORDS = [f">{record}" for record in PROTEINS.read_text().split(">")[1:]]
TEXT, OTHER = "".join(RECORDS[:30]), "".join(RECORDS[:30]).replace("LL", "WW")
CHANGED = r"db\.fa: has changed while it was in use"


def replace(path):
    path.with_name("new").write_text(OTHER)
    os.replace(path.with_name("new"), path)


def rewrite_and_keep_the_date(path):
    before = path.stat()
    path.write_text(OTHER)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_MOST_BYTES", 0)
    monkeypatch.setattr(distributed, "_LEAST_CELLS", 1)
    monkeypatch.setattr("biolanes.flow.granularity.COARSE_STEPS", 3)
    monkeypatch.setattr(phmmer, "BATCH_NODES", 1)
    (tmp_path / "queries.fa").write_text("".join(record[:300] + "\n" for record in RECORDS[:2]))
    (tmp_path / "db.fa").write_text(TEXT)
    return tmp_path / "queries.fa", tmp_path / "db.fa"


def scores(name, queries, sequences, **options):
    if name == "jackhmmer":
        results = protein.jackhmmer(queries, sequences, N=2, **options)
        return [hits.sequences.score.tolist() for result in results for hits in result.rounds]
    return getattr(protein, name)(
        MODELS if name == "search" else queries, sequences, **options
    ).sequences.score.tolist()


def before_second_call(owner, name, action):
    original = getattr(owner, name)

    def interfering(*arguments, **options):
        if patched.call_count == 2:
            action()
        return original(*arguments, **options)

    return mock.patch.object(owner, name, patched := mock.Mock(side_effect=interfering))


@pytest.mark.parametrize("change", [replace, rewrite_and_keep_the_date, Path.unlink])
@pytest.mark.parametrize("name", ["phmmer", "jackhmmer"])
def test_a_later_pass_does_not_read_another_database(files, name, change):
    with before_second_call(run, "compare", lambda: change(files[1])), pytest.raises(InputError, match=CHANGED):
        scores(name, *files)


def test_a_new_link_or_mode_is_no_change(files):
    expected = scores("jackhmmer", *files)
    with before_second_call(run, "compare", lambda: (os.link(files[1], f"{files[1]}2"), files[1].chmod(0o400))):
        assert scores("jackhmmer", *files) == expected


def test_a_database_in_memory_may_be_replaced(files, monkeypatch):
    monkeypatch.setattr(database, "_MOST_BYTES", 1 << 20)
    expected = scores("jackhmmer", *files)
    with before_second_call(run, "compare", lambda: replace(files[1])):
        assert scores("jackhmmer", *files) == expected


@pytest.mark.parametrize("change", [replace, rewrite_and_keep_the_date])
@pytest.mark.parametrize("name", ["search", "phmmer", "jackhmmer"])
def test_no_checkpoint_is_kept_of_a_changed_database(files, tmp_path, name, change):
    with before_second_call(coarse, "perform", lambda: change(files[1])), pytest.raises(InputError, match=CHANGED):
        scores(name, *files, resume=tmp_path / "steps", threads=1)
    assert len(list((tmp_path / "steps").iterdir())) == 1
    files[1].write_text(TEXT)
    assert scores(name, *files, resume=tmp_path / "steps") == scores(name, *files)


def test_a_database_that_changes_past_its_start_stops_a_cluster(files, cluster):
    files[1].write_text(text := "".join(RECORDS))
    assert len(text) > 1 << 16

    def change():
        with open(files[1], "r+b") as file:
            file.seek(-3, os.SEEK_END)
            file.write(b"WW")

    with before_second_call(coarse, "files_in", change), pytest.raises(InputError, match=CHANGED):
        scores("search", *files, cluster=cluster)


def test_a_database_resumes_under_another_path_which_its_warnings_name(files, tmp_path):
    files[1].write_text(TEXT.replace("\nM", "\nM-"))
    with pytest.warns(InputWarning, match=r"db\.fa"):
        expected = scores("search", *files, resume=tmp_path / "steps")
    moved = files[1].rename(tmp_path / "moved.fa")
    with mock.patch.object(coarse, "perform", side_effect=AssertionError), pytest.warns(match=r"moved\.fa"):
        assert scores("search", files[0], moved, resume=tmp_path / "steps") == expected


def test_pressed_files_resume_under_another_path(files, tmp_path):
    (tmp_path / "here").mkdir()
    protein.press(shutil.copy(MODELS, tmp_path / "here"))
    expected = scores("scan", tmp_path / "here" / MODELS.name, files[1], resume=tmp_path / "steps")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    with mock.patch.object(coarse, "perform", side_effect=AssertionError):
        assert scores("scan", tmp_path / "there" / MODELS.name, files[1], resume=tmp_path / "steps") == expected != []
