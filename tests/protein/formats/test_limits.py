"""Input that would take all the memory there is, read by a process that has little."""

import gzip
import os
import struct
import subprocess
import sys

import pytest

from tests.protein.formats.damage import ROOT

_PROGRAM = """
import resource, sys
from biolanes import InputError, protein
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences.reading import read_sequences

readers = {"fa": lambda path: read_sequences(path, AMINO, block_residues=1 << 20), "hmm": protein.read_models}
for number, path in enumerate(sys.argv[1:]):
    if number == 3:  # the first three have loaded the kernels
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (150 << 20),) * 2)
    try:
        print(len(list(readers.get(path.split(".")[-1], protein.read_alignments)(path))))
    except InputError as error:
        print(error)
"""


def bomb(start, filling):
    """4 GB of text."""
    return gzip.compress(start) + gzip.compress(filling * ((1 << 22) // len(filling))) * 1000


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_bombs_and_huge_claims_are_refused_by_name(tmp_path):
    model = (ROOT / "examples" / "models.hmm").read_bytes().split(b"//\n")[1] + b"//\n"
    no_room = "one of its records does not fit in memory"
    files = {
        "good.fa": (b">a\nMKVL\n", "1"),
        "good.hmm": (model, "1"),
        "good.sto": (b"# STOCKHOLM 1.0\n" + b"a MKVL\n" * 5000 + b"//\n", "1"),
        "line.fa": (bomb(b">a\n", b"M"), no_room),
        "zeros.fa": (bomb(b"", b"\0"), "has zero bytes in place of text"),
        "header.hmm": (bomb(b"HMMER3/f\n", b"DESC  more\n"), no_room),
        "length.hmm": (model.replace(b"LENG  86", b"LENG  99999") * 100, "is truncated at node 87"),
        "binary.hmm": (struct.pack("<Iiii", 0xE8EDEDBA, 0, 2**31 - 1, 3), "expected the start of a binary model"),
        "name.hmm": (bomb(struct.pack("<Iiii", 0xE8EDEDBA, 0, 1, 3) + bytes(296) + b"\xff\xff\xff\x7f", b"n"), no_room),
        "rows.sto": (bomb(b"# STOCKHOLM 1.0\n", b"a MKVL\n"), no_room),
        "line.slx": (bomb(b"a ", b"M"), no_room),
        "counts.phy": (b"2000000000 2000000000\none       MKVL\n", "does not hold the 2000000000 named rows"),
        "insertions.a2m": (b">a\n" + b"m" * 10**6 + b"\n" + b">b\n" * 10**5, no_room),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    command, environment = [sys.executable, "-c", _PROGRAM, *files], os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    for said, (name, (_, cause)) in zip(result.stdout.splitlines(), files.items(), strict=True):
        assert cause in said and (name in said or cause == "1")
