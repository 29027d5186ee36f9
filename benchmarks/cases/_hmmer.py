"""What the benchmarks of HMMER's other commands share: their processes, and inputs besides those of hmmsearch."""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from cases._proteins import Inputs, Maker
from harness import BIOLANES, ROOT, Process, Setting

MANY = "hmm/pfam179.hmm"
KINASE = "hmm/Pkinase.hmm"
DATABASE = "seq/uniprot20k.fa"
PROTEOME = "seq/prodigal_proteome.faa"

_OF_THE_RUN = re.compile(rb"(?m)^(?:#(?!=)|DATE).*\n")


def hmmer(program: str) -> Path:
    """The program itself: the command that its package puts on the path is a Python script, slow to start."""
    package = importlib.util.find_spec("hmmer")
    if package is None or package.origin is None:
        sys.exit(f"The peers are missing. Run: {sys.executable} -m pip install '{ROOT}[benchmark]'")
    return Path(package.origin).parent / "data" / "bin" / program


def content(path: Path) -> bytes:
    """Without comments and dates."""
    return _OF_THE_RUN.sub(b"", path.read_bytes())


def texts_of(path: Path) -> dict[str, str]:
    """A FASTA file's sequences, by name."""
    records = (record.partition("\n") for record in path.read_text()[1:].split("\n>"))
    return {title.split()[0]: letters.replace("\n", "") for title, _, letters in records}


def digital(texts: dict[str, str]) -> Any:
    from pyhmmer import easel

    block = easel.TextSequenceBlock(easel.TextSequence(name=name, sequence=text) for name, text in texts.items())
    return block.digitize(easel.Alphabet.amino())


def threaded(program: str, name: str, threads: int) -> list[object]:
    """The start of a command line. HMMER's one thread is `--cpu 0`, and its hmmalign has no more."""
    if program == "biolanes":
        return [BIOLANES, name, "--cpu", threads]
    return [hmmer(name), *["--cpu", threads if threads > 1 else 0] * (name != "hmmalign")]


def searching(setting: Setting, program: str, name: str, *words: object, threads: int = 0) -> Process:
    """A search that writes the main text and the table of domains."""
    text, table = (setting.scratch / f"{program}{threads}.{ending}" for ending in ("txt", "dom"))
    command = [*threaded(program, name, threads or setting.threads), "-o", text, "--domtblout", table, *words]
    return Process(
        command, lambda: {"text": content(text), "table": content(table), **hits_in(table)}, removes=[text, table]
    )


def hits_in(table: Path) -> dict[str, set[bytes]]:
    """What pyhmmer's table of domains has in common with HMMER's."""
    return {"hits": {b" ".join(line.split()[0:4:3]) for line in content(table).splitlines()}}


def same_parts(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return all(ours[key] == theirs[key] for key in theirs)


def our_domains(hits: Any) -> list[tuple]:
    return list(zip(*hits.domains.lists("query target env_from env_to score"), strict=True))


def their_domains(searches: Iterable[Any], names: Iterable[str]) -> list[tuple]:
    return [
        (name, hit.name, domain.env_from, domain.env_to, domain.score)
        for name, hits in zip(names, searches, strict=True)
        for hit in hits.reported
        for domain in hit.domains.reported
    ]


def same_domains(found: list[tuple], expected: list[tuple]) -> bool:
    pairs = zip(sorted(found), sorted(expected), strict=False)
    return len(found) == len(expected) and all(a[:4] == b[:4] and abs(a[4] - b[4]) < 0.1 for a, b in pairs)


class Libraries(Inputs):
    """Adds files of models, and queries."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.drawn = cache(self._drawn)
        self.library = cache(self._library)

    def _drawn(self, count: int, kind: str = "proteins") -> Maker:
        """So many of what another method makes."""
        make: Callable[..., Sequence[str]] = getattr(self, kind)
        if kind in ("proteins", "kinases"):
            make = partial(make, count=count)
        return self.made(f"{count}{kind}.fa", lambda random: make(random)[:count])

    def shuffled(self, source: str, count: int) -> Iterator[Any]:
        """A file's models, and then copies with their inner nodes in other orders: as many families, as unrelated."""
        import numpy as np

        from biolanes import protein

        models = protein.read_models(self.real(source)(), complete=True)
        random = np.random.default_rng(self.setting.seed)
        yield from models[:count]
        for number in range(len(models), count):
            model = models[number % len(models)]
            rows = np.array([0, *1 + random.permutation(model.nodes - 1), model.nodes])
            tables = {name: getattr(model, name)[rows] for name in ("match", "inserts", "transitions")}
            consensus = np.frombuffer(model.consensus.encode(), np.uint8)[rows[1:] - 1].tobytes().decode()
            yield replace(model, name=f"{model.name}_{number}", accession=f"X{number}", consensus=consensus, **tables)

    def _library(self, count: int, form: str = "pressed", source: str = MANY) -> Path:
        """`form` is "pressed", or a format of `protein.convert`. The pressed files are HMMER's, byte for byte."""
        from biolanes import protein

        path = self.setting.scratch / f"{count}_{Path(source).stem}_{form}.hmm"
        protein.convert(self.shuffled(source, count), path, format="binary" if form == "pressed" else form)
        if form == "pressed":
            protein.press(path)
            path.unlink()
        return path
