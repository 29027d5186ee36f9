"""nhmmer and nhmmscan, beside HMMER 3.4 and pyhmmer. All of HMMER's text and table must be matched.

The repeat families are invented, and built by HMMER's hmmbuild from 20 copies each. Their genomes are that of E. coli
with copies put in.
"""

import sys
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from cases._hmmer import content, hmmer, same_parts, texts_of, threaded
from harness import Case, Growth, Process, Setting, Trial, measure

BASES = np.frombuffer(b"ACGT", np.uint8)
ALPHAFOLD = ["--noali", "-E", "0.001", "--rna", "--F3", "1e-05"]
BARRNAP = ["-E", "1e-06", "--w_length", "3878"]

PYHMMER = """
import sys, pyhmmer
from pyhmmer import easel, plan7
queries, targets, threads, table = sys.argv[1:]
if queries.endswith(".hmm"):
    queries, options = list(plan7.HMMFile(queries)), {}
else:
    queries = easel.SequenceFile(queries, digital=True, alphabet=easel.Alphabet.rna()).read_block()
    options = {"E": 0.001, "F3": 1e-5}
targets = easel.SequenceFile(targets, digital=True, alphabet=queries[0].alphabet).read_block()
with open(table, "wb") as file:
    for index, hits in enumerate(pyhmmer.nhmmer(queries, targets, cpus=int(threads), **options)):
        hits.write(file, header=not index)
"""


class Genomes:
    """The inputs. Each file is made when it is first asked for."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._random = np.random.default_rng(setting.seed)

    def real(self, name: str) -> Path:
        return self.setting.data(f"protein/dna/{name}")

    @cached_property
    def _ecoli(self) -> np.ndarray:
        (text,) = texts_of(self.real("ecoli536.fna")).values()
        return np.frombuffer(text.encode(), np.uint8)

    @cached_property
    def _families(self) -> list[np.ndarray]:
        lengths = np.exp(self._random.normal(6.2, 0.8, 30)).astype(int).clip(60, 6000)
        return [self._random.choice(BASES, length, p=[0.29, 0.21, 0.21, 0.29]) for length in lengths]

    def _copy(self, consensus: np.ndarray, changed: float) -> np.ndarray:
        """A row of an alignment with the consensus. One in 13 of its changes is a gap."""
        letters = self._random.choice(np.frombuffer(b"ACGT" * 3 + b"-", np.uint8), len(consensus))
        return np.where(self._random.random(len(consensus)) < changed, letters, consensus)

    @cached_property
    def library(self) -> Path:
        seeds = self.setting.scratch / "families.sto"
        with seeds.open("wb") as file:
            for number, consensus in enumerate(self._families):
                rows = (b"copy%d %b\n" % (row, self._copy(consensus, 0.25).tobytes()) for row in range(20))
                file.writelines([b"# STOCKHOLM 1.0\n#=GF ID family%d\n" % number, *rows, b"//\n"])
        measure([hmmer("hmmbuild"), "--cpu", 0, "--dna", seeds.with_suffix(".hmm"), seeds])
        measure([hmmer("hmmpress"), "-f", seeds.with_suffix(".hmm")])
        return seeds.with_suffix(".hmm")

    def _bases(self, length: int) -> np.ndarray:
        """E. coli, and then again and again with its letters exchanged."""
        orders = [BASES, *(self._random.permutation(BASES) for _ in range(length // len(self._ecoli)))]
        text = b"".join(self._ecoli.tobytes().translate(bytes.maketrans(BASES, order)) for order in orders)
        return np.frombuffer(text, np.uint8)[:length].copy()

    def chromosome(self, megabases: float, repeats: float) -> Path:
        """One sequence, of which about this share is parts of the families."""
        path = self.setting.scratch / f"chromosome {megabases} {repeats}.fa"
        if not path.exists():
            bases = self._bases(int(megabases * 1e6))
            left = repeats * len(bases)
            while left > 0:
                row = self._copy(self._families[self._random.integers(len(self._families))], 0.25)
                part = row[row != ord("-")][self._random.integers(len(row) // 2) :]
                bases[self._random.integers(len(bases) - len(part)) :][: len(part)] = part
                left -= len(part)
            path.write_bytes(_record("chromosome", bases))
        return path

    def short_sequences(self, megabases: float) -> Path:
        """As long as those of RNAcentral, with a median of 250."""
        path = self.setting.scratch / f"short {megabases}.fa"
        if not path.exists():
            bases = self._bases(int(megabases * 1e6))
            ends = (self._random.lognormal(5.5, 1, len(bases) // 300).astype(int) + 20).cumsum()
            parts = np.split(bases, ends[ends < len(bases)])
            path.write_bytes(b"".join(_record(f"URS{n:010X} an RNA", part) for n, part in enumerate(parts)))
        return path

    @cached_property
    def query(self) -> Path:
        """The consensus of 5S rRNA."""
        from biolanes import protein

        (model,) = (each for each in protein.read_models(self.real("rrna_bacteria.hmm")) if each.name == "5S_rRNA")
        path = self.setting.scratch / "query.fa"
        path.write_text(f">query\n{model.consensus.upper()}\n")
        return path


def _record(title: str, bases: np.ndarray) -> bytes:
    text = bases.tobytes()
    return b"\n".join([b">" + title.encode(), *(text[at : at + 60] for at in range(0, len(text), 60)), b""])


def searching(setting: Setting, program: str, name: str, *words: object) -> Process:
    """A search that writes the main text and the table. HMMER's `--cpu 0` would cut the targets in another way."""
    text, table = (setting.scratch / f"{program}.{ending}" for ending in ("txt", "tbl"))
    command = [threaded(program, name, 1)[0], *[name] * (program == "biolanes"), "--cpu", setting.threads]
    command += ["-o", text, "--tblout", table, *words]
    return Process(command, lambda: {"text": content(text), "table": content(table)}, removes=[text, table])


def searches(setting: Setting, queries: Path, targets: Path, *options: str) -> Trial:
    """pyhmmer's answers are not compared, since it has windows and E-values of its own."""
    table = setting.scratch / "pyhmmer.tbl"
    peers = {
        "HMMER": searching(setting, "HMMER", "nhmmer", *options, queries, targets),
        "pyhmmer": Process([sys.executable, "-c", PYHMMER, queries, targets, setting.threads, table], dict),
    }
    return Trial(searching(setting, "biolanes", "nhmmer", *options, queries, targets), peers, same_parts)


def scans(setting: Setting, models: Path, queries: Path) -> Trial:
    """pyhmmer has no nhmmscan."""
    ours, theirs = (searching(setting, program, "nhmmscan", models, queries) for program in ("biolanes", "HMMER"))
    return Trial(ours, {"HMMER": theirs}, same_parts)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    inputs = Genomes(setting)
    shapes = {
        "30 families x 1 Mb": lambda: (inputs.library, inputs.chromosome(1, 0.005)),
        "one RNA x 20 Mb of short sequences": lambda: (inputs.query, inputs.short_sequences(20), *ALPHAFOLD),
        "16S and 5S x E. coli": lambda: (inputs.real("rrna_bacteria.hmm"), inputs.real("ecoli536.fna"), *BARRNAP),
    }
    for shape, files in shapes.items():
        yield Case("nhmmer", shape, "command", partial(lambda files: searches(setting, *files()), files))
    yield Case(
        "nhmmscan",
        "2,500 short sequences x 30 families",
        "command",
        lambda: scans(setting, inputs.library, inputs.short_sequences(1)),
    )

    def longer(times: int) -> Process:
        return searching(setting, "biolanes", "nhmmer", inputs.real("MADE1.hmm"), inputs.chromosome(20 * times, 0))

    yield Growth("nhmmer", "one model x a chromosome of 20 Mb", longer)
