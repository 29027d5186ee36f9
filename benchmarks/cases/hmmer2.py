"""hmm2search and hmm2pfam beside HMMER 2.3.2 (Debian's hmmer2), with their full output. It has no library."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cases._hmmer import Libraries
from cases._proteins import Maker
from harness import BIOLANES, Case, Growth, Process, Setting, Trial


def lines_of(output: Path, threads: int) -> list[bytes]:
    """Two lines name the program, and Debian's build prints nonsense in a third.

    Its threads put ties in any order, and change how many hits it keeps on the way.
    """
    lines = output.read_bytes().split(b"\n")
    unsteady = rb"P\(chi-square\)" + rb"|Total [hm]|Satisfying" * (threads > 1)
    kept = [line for line in lines[:2] + lines[4:] if not re.search(unsteady, line)]
    return sorted(kept) if threads > 1 else kept


def process(setting: Setting, program: str, name: str, models: Maker, sequences: Maker, *switches: str) -> Process:
    output = setting.scratch / f"{program}.txt"
    start = [BIOLANES, name] if program == "biolanes" else [name]
    command = [*start, "--cpu", setting.threads, *switches, models(), sequences()]
    return Process(command, partial(lines_of, output, setting.threads), output)


def as_command(setting: Setting, *job: Any) -> Trial:
    return Trial(process(setting, "biolanes", *job), {"HMMER 2": process(setting, "HMMER", *job)}, list.__eq__)


def as_library(setting: Setting, name: str, models: Maker, sequences: Maker) -> Trial:
    """Beside HMMER's process, without alignments. The coordinates and scores of the domains must be the same."""
    from biolanes import protein

    def search() -> list[bytes]:
        domains = getattr(protein, name)(models(), sequences(), threads=setting.threads).domains
        return sorted(b"%d %d %.1f" % row for row in zip(*domains.lists("ali_from ali_to score"), strict=True))

    def agree(found: list[bytes], lines: list[bytes]) -> bool:
        rows = (words for words in map(bytes.split, lines) if len(words) == 10 and re.fullmatch(rb"\d+/\d+", words[1]))
        return found == sorted(b" ".join([*words[2:4], words[8]]) for words in rows)

    return Trial(search, {"HMMER 2": process(setting, "HMMER", name, models, sequences, "-A", "0")}, agree)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    if not shutil.which("hmm2search"):
        print("HMMER 2 is not installed, so its part is left out.", file=sys.stderr)
        return
    inputs = Libraries(setting)
    peptides = 200 if setting.large else 10
    drawn = inputs.drawn
    esterase = inputs.real("hmm2/Thioesterase.hmm2")
    short = inputs.real("hmm2/class1.hmm2")
    many = partial(inputs.library, 179, "hmmer2")
    motifs = partial(inputs.library, 99, "hmmer2", "hmm/abmotifs.hmm")
    kinase, fn3, longest = (
        partial(inputs.library, 1, "hmmer2", f"hmm/{name}.hmm") for name in ("Pkinase", "fn3", "FAAL_cd05931")
    )
    for name, shape, *files in (
        ("hmm2search", "243 nodes x 1 protein", esterase, drawn(1)),
        ("hmm2search", "243 nodes x 3,000 proteins", esterase, drawn(3000)),
        ("hmm2search", "20 nodes x 20,000 proteins", short, drawn(20_000)),
        ("hmm2search", "6,316 nodes x 50 proteins", longest, drawn(50)),
        ("hmm2search", "260 nodes x 1,000 proteins that all hit", kinase, drawn(1000, "kinases")),
        ("hmm2search", "fn3 x titin", fn3, drawn(1, "titin")),
        ("hmm2pfam", "179 models x 1 protein", many, drawn(1)),
        ("hmm2pfam", f"179 models x {peptides} peptides", many, drawn(peptides, "peptides")),
        ("hmm2pfam", "99 motifs of 4 to 41 nodes x 200 proteins", motifs, drawn(200)),
    ):
        yield Case(name, shape, "command", partial(as_command, setting, name, *files), "3,000" in shape)
        yield Case(name, shape, "library", partial(as_library, setting, name, *files))
    # HMMER's --xnu reads past the end of its table for an ambiguous residue.
    plain = inputs.made(
        "plain.fa", lambda random: [re.sub("[BJOUXZ]", "", text) for text in inputs.proteins(random, 500)]
    )
    for switch, sequences in ("--forward", drawn(500)), ("--xnu", plain):
        job = partial(as_command, setting, "hmm2search", esterase, sequences, switch)
        yield Case("hmm2search", f"{switch}, 243 nodes x 500 proteins", "command", job, switch == "--forward")

    def growth(name: str, shape: str, models: Maker, count: int) -> Growth:
        return Growth(name, shape, lambda times: process(setting, "biolanes", name, models, drawn(count * times)))

    yield growth("hmm2search", "243 nodes x 5,000 proteins", esterase, 5000)
    yield growth("hmm2pfam", "179 models x 20 proteins", many, 20)
