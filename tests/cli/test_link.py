"""The commands under HMMER's names."""

import argparse
import os
import re
import subprocess

import pytest

from biolanes import InputError, cli
from biolanes.cli.hmmer.hmmer_options import OPTIONS, Given
from tests.cli.commands import MODELS, proteins


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked") / "my tools"
    assert cli.run(["link", str(folder)]) == 0
    return folder


def test_linking_again_changes_nothing(linked):
    assert cli.run(["link", str(linked)]) == 0
    assert sorted(os.listdir(linked)) == sorted(cli.LINKED)


@pytest.mark.parametrize("make", [lambda path: path.write_text("mine"), lambda path: path.symlink_to("nowhere")])
def test_no_file_is_replaced(tmp_path, capfd, make):
    make(tmp_path / "hmmscan")
    before = os.lstat(tmp_path / "hmmscan")
    assert cli.run(["link", str(tmp_path)]) == 1
    assert "already has hmmscan" in capfd.readouterr().err
    assert (os.listdir(tmp_path), os.lstat(tmp_path / "hmmscan").st_ino) == (["hmmscan"], before.st_ino)


@pytest.mark.parametrize("name", [name for name in cli.LINKED if "2" not in name])
def test_the_help_has_the_version_line_that_pipelines_parse(name, capfd):
    assert cli.run([name, "-h"], linked=True) == 0
    lines = capfd.readouterr().out.splitlines()
    assert lines[0].startswith(f"# {name} :: ") and lines[1].split()[1:3] == ["HMMER", "3.4"]
    assert "biolanes" in lines[2]


def test_a_pipeline_calls_hmmscan_as_prokka_does(linked):
    name = "tr|A0A067FZ49|A0A067FZ49_CITSI"
    command = [linked / "hmmscan", "--noali", "--notextw", "--acc", "-E", "1e-9", "--cpu", "1", MODELS, "/dev/stdin"]
    output = subprocess.run(
        command, input=f">1\n{proteins()[name]}\n", capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r"(?m)^>> (\S+)", output) == ["PF00069.17"]


def threads(linked, default, cpu=None, threads=None):
    parsed = argparse.Namespace(linked=linked, threads=threads, **{"--cpu": cpu})
    Given(parsed, {"": (OPTIONS["--cpu"]._replace(default=default),)})
    return parsed.threads


def test_only_hmmers_names_take_hmmers_threads(monkeypatch):
    monkeypatch.delenv("HMMER_NCPU", raising=False)
    assert (threads(False, "2"), threads(True, "2"), threads(True, "0")) == (None, 2, 1)
    monkeypatch.setenv("HMMER_NCPU", "5")
    assert (threads(False, "2"), threads(True, "2")) == (None, 5)
    assert (threads(True, "2", cpu="3"), threads(True, "2", threads=4)) == (3, 4)
    monkeypatch.setenv("HMMER_NCPU", "many")
    with pytest.raises(InputError, match="HMMER_NCPU needs a whole number"):
        threads(True, "2")
