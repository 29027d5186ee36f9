"""Models and sequences for the parts on proteins."""

import gzip
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness import Setting

Maker = Callable[[], Path]


class Inputs:
    """Real files, and others that are cut from them or drawn from their models."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def real(self, name: str) -> Maker:
        return partial(self.setting.data, f"protein/{name}")

    def made(self, name: str, make: Callable[[Any], Sequence[str]]) -> Maker:
        @cache
        def write() -> Path:
            import numpy as np

            path = self.setting.scratch / name
            letters = make(np.random.default_rng(self.setting.seed))
            path.write_text("".join(f">s{number} made\n{text}\n" for number, text in enumerate(letters)))
            return path

        return write

    def proteins(self, random: Any, count: int) -> list[str]:
        records = self.real("seq/uniprot20k.fa")().read_text().split("\n>")
        return [records[i].partition("\n")[2].replace("\n", "") for i in random.integers(len(records), size=count)]

    def peptides(self, random: Any) -> list[str]:
        """As trypsin cuts them."""
        cut = " ".join(self.proteins(random, 5000)).replace("K", "K ").replace("R", "R ").split()
        return [peptide for peptide in cut if 7 <= len(peptide) <= 40]

    def domains(self, random: Any, name: str, count: int) -> list[str]:
        """Each match state's residue is drawn from its emissions, and a few states are left out."""
        import numpy as np

        from biolanes import protein

        model = protein.read_models(self.real(f"hmm/{name}.hmm")())[0]
        draws = (random.random((count, model.nodes, 1)) > model.match[1:, :-1].cumsum(axis=1)).sum(axis=2)
        letters = np.array(list(model.alphabet.symbols))[draws]
        return ["".join(row[random.random(model.nodes) > 0.02]) for row in letters]

    def kinases(self, random: Any, count: int = 2000) -> list[str]:
        pairs = zip(self.proteins(random, count), self.domains(random, "Pkinase", count), strict=True)
        return [flank[:100] + domain + flank[100:200] for flank, domain in pairs]

    def titin(self, random: Any) -> list[str]:
        """Of titin's length, with its repeats and its kinase."""
        linkers = (protein[:25] for protein in self.proteins(random, 300))
        return ["".join(map(str.__add__, self.domains(random, "fn3", 300), linkers)) + self.kinases(random, 1)[0]]

    def biased(self, random: Any) -> list[str]:
        """Short repeats, as in collagens, mucins and parasites' antigens."""
        return [text[: random.integers(2, 9)] * random.integers(20, 120) + text for text in self.proteins(random, 1000)]

    def shortest_model(self) -> Path:
        models = self.real("hmm/abmotifs.hmm")().read_text().split("//\n")
        path = self.setting.scratch / "four.hmm"
        path.write_text(next(text for text in models if "\nLENG  4\n" in text) + "//\n")
        return path

    def compressed(self, sequences: Maker) -> Path:
        path = self.setting.scratch / "database.fa.gz"
        path.write_bytes(gzip.compress(sequences().read_bytes(), 6))
        return path
