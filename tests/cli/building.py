"""Made-up alignments, and running any of HMMER's commands beside ours."""

import contextlib
import io
import re

import numpy as np

from biolanes import cli
from tests.cli.commands import hmmer

AMINO = "ACDEFGHIKLMNPQRSTVWY"
_OF_THE_RUN = re.compile(rb"# (CPU time|Mc/sec|Date|Current dir|Option s|Copyright|Freely|This is|Distributed)|DATE ")


def family(seed, rows=14, columns=50, residues=AMINO, odd="XBZ*"):
    """Related rows by name, with sparse columns, gaps beside insertions, fragments, copies and ambiguity codes."""
    rng = np.random.default_rng(seed)
    letters, sparse = [rng.choice(list(residues), columns)], rng.random(columns) < 0.2
    while len(letters) < rows:
        parent, rate = letters[rng.integers(len(letters))], rng.choice([0, 0.1, 0.3, 0.6])
        letters.append(np.where(rng.random(columns) < rate, rng.choice(list(residues * 9 + odd), columns), parent))
    table = np.where(rng.random((rows, columns)) < np.where(sparse, 0.75, 0.1), "-", letters)
    for row in table[3::4]:
        start = rng.integers(0, columns // 2) * rng.integers(0, 3)
        row[:start] = row[start + rng.integers(0, columns // 2) :] = "-"
    return {f"row{number}": "".join(row) for number, row in enumerate(table)}


def stockholm(rows, name="family", *markup):
    lines = ["# STOCKHOLM 1.0", f"#=GF ID {name}", *(f"{key} {row}" for key, row in rows.items()), *markup, "//", ""]
    return "\n".join(lines)


def fasta(rows):
    return "".join(f">{name}\n{row}\n" for name, row in rows.items())


def biolanes(*arguments):
    """The exit status and the standard error of a command, run in this process."""
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        return cli.run([arguments[0], "--quiet", *map(str, arguments[1:])]), errors.getvalue()


def assert_same_files(folder, *arguments):
    """Runs a command both ways, each in an empty folder, and returns the files that it wrote there."""
    found = []
    for side in ("hmmer", "biolanes"):
        (folder / side).mkdir()
        with contextlib.chdir(folder / side):
            if side == "hmmer":
                hmmer(*arguments)
            else:
                status, errors = biolanes(*arguments)
                assert status == 0, errors
        files = {path.name: path.read_bytes().split(b"\n") for path in (folder / side).iterdir()}
        found.append({name: [line for line in lines if not _OF_THE_RUN.match(line)] for name, lines in files.items()})
    theirs, ours = found
    assert ours.keys() == theirs.keys()
    for name in ours:
        for number, (our_line, their_line) in enumerate(zip(ours[name], theirs[name], strict=False), 1):
            assert our_line == their_line, f"{name}, line {number}"
        assert len(ours[name]) == len(theirs[name]) > 1, name
    return ours
