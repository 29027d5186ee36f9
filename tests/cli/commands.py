"""Running biolanes and HMMER on the same arguments."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from biolanes import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS, PROTEINS = EXAMPLES / "models.hmm", EXAMPLES / "proteins.fa"
BIOLANES = [sys.executable, "-m", "biolanes"]
OUTPUTS = {"-o": "main", "-A": "sto", "--tblout": "tbl", "--domtblout": "dom", "--pfamtblout": "pfam"}

_OF_THE_RUN = (b"# CPU time:", b"# Mc/sec:", b"# Date:", b"# Current dir:")


def hmmer(program, *arguments):
    """The standard output of one of HMMER's programs. The test is skipped without them."""
    binary = Path(pytest.importorskip("hmmer").__file__).parent / "data" / "bin" / program
    return subprocess.run([binary, *map(str, arguments)], capture_output=True, check=True).stdout


def hmmsearch(*arguments):
    """The exit status of `biolanes hmmsearch`, run in this process."""
    return cli.run(["hmmsearch", "--quiet", *map(str, arguments)])


def _biolanes(*arguments):
    assert hmmsearch(*arguments) == 0


def outputs(folder, *arguments, peer=False):
    """The lines of each of a search's outputs, without those that name the program or the moment."""
    folder.mkdir()
    with contextlib.chdir(folder):
        words = [*(word for pair in OUTPUTS.items() for word in pair), *arguments]
        hmmer("hmmsearch", *words) if peer else _biolanes(*words)
    found = {}
    for name in OUTPUTS.values():
        lines = [line for line in (folder / name).read_bytes().split(b"\n") if not line.startswith(_OF_THE_RUN)]
        found[name] = [re.sub(rb"^(# Option settings: ).*?hmmsearch ", rb"\1", line) for line in lines]
    del found["main"][2:4]  # whose program it is
    return found


def assert_same_as_hmmer(folder, *arguments):
    """Returns the outputs. HMMER runs serially, since its threads can change its column widths."""
    theirs = outputs(folder / "hmmer", "--cpu", 0, *arguments, peer=True)
    ours = outputs(folder / "biolanes", "--cpu", 0, *arguments)
    for name in ours:
        for number, (our_line, their_line) in enumerate(zip(ours[name], theirs[name], strict=False), 1):
            assert our_line == their_line, f"{name}, line {number}:\n{our_line}\n{their_line}"
        assert len(ours[name]) == len(theirs[name]), name
    return ours


def rows(lines):
    """The fields of a table's rows."""
    return [line.decode(errors="replace").split() for line in lines if line and not line.startswith(b"#")]


def proteins():
    """The example's sequences, by name."""
    records = (record.partition("\n") for record in ("\n" + PROTEINS.read_text()).split("\n>")[1:])
    return {header.split()[0]: letters.replace("\n", "") for header, _, letters in records}


def model_text(name):
    """One of the example's models."""
    return next(text + "\n//\n" for text in MODELS.read_text().split("\n//\n") if f"NAME  {name}\n" in text)
