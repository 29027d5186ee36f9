"""What the tests of hmmscan and of the model files share."""

import contextlib
import re

import numpy as np

from biolanes import cli
from tests.cli.commands import hmmer
from tests.protein import inventions

ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")
SIZES = (1, 2, 3, 4, 15, 16, 17, 32, 33, 63, 64, 65, 127, 129, 256, 257, 300, 530)

_OUTPUTS = {"-o": "main", "--tblout": "tbl", "--domtblout": "dom", "--pfamtblout": "pfam"}
_OF_THE_RUN = re.compile(
    rb"(?m)^# (CPU time|Mc/sec|Date|Current dir|Copyright|Freely|This is biolanes|Distributed).*\n"
)


def biolanes(command, *arguments):
    """The exit status of a command, run in this process."""
    return cli.run([command, "--quiet", *map(str, arguments)])


def scanned(folder, *arguments, peer=False):
    """The lines of each of a scan's outputs, without those that name the program or the moment."""
    folder.mkdir()
    with contextlib.chdir(folder):
        words = [*(word for pair in _OUTPUTS.items() for word in pair), *arguments]
        assert hmmer("hmmscan", *words) == b"" if peer else biolanes("hmmscan", *words) == 0
    texts = {name: _OF_THE_RUN.sub(b"", (folder / name).read_bytes()) for name in _OUTPUTS.values()}
    return {name: re.sub(rb"(Option settings: ).*?hmmscan ", rb"\1", text).split(b"\n") for name, text in texts.items()}


def invented_library(folder):
    """Models of every awkward size, and relatives of them among noise. Returns the two paths."""
    rng = np.random.default_rng(5)
    made = [inventions.model_text(rng, f"m{size}", size, impossible=0.05 * (size % 2)) for size in SIZES]
    (folder / "invented.hmm").write_text("".join(text for text, _ in made))
    sequences = ["", "W", "ACDX*BZJUO" * 3, *(inventions.noise(rng, length) for length in rng.integers(2, 400, 25))]
    for _, consensus in made[4:]:
        first, second = (inventions.relative(rng, consensus, identity) for identity in (0.3, 0.7))
        sequences += [first, second + inventions.noise(rng, 30) + "XB" + consensus]
    (folder / "invented.fa").write_text("".join(f">s{n}\n{letters}\n" for n, letters in enumerate(sequences)))
    return folder / "invented.hmm", folder / "invented.fa"
