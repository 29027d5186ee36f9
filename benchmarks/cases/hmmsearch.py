"""hmmsearch beside HMMER 3.4 and pyhmmer. Every line of HMMER's outputs must be matched, comments apart."""

import gzip
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness import BIOLANES, Case, Growth, Process, Setting, Trial
from protein import PYHMMER, hmmer_binary

Maker = Callable[[], Path]
_OUTPUTS = {"-o": ".txt", "--tblout": ".tbl", "--domtblout": ".dom"}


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


def search_process(setting: Setting, program: str, models: Path, sequences: Path, *switches: str) -> Process:
    prefix, threads = setting.scratch / program, setting.threads
    outputs = {flag: prefix.with_suffix(ending) for flag, ending in _OUTPUTS.items()}
    if "-A" in switches:
        outputs["-A"], switches = prefix.with_suffix(".sto"), ()
    command: list[object] = [BIOLANES, "hmmsearch", "--cpu", threads]
    if program == "HMMER":
        command = [hmmer_binary(), "--cpu", threads if threads > 1 else 0]
    command += [*(word for pair in outputs.items() for word in pair), *switches, models, sequences]
    if program == "pyhmmer":
        outputs = {"--tblout": outputs["--tblout"]}
        command = [sys.executable, "-c", PYHMMER, models, sequences, threads, prefix, *switches]

    def read() -> dict[str, list[bytes]]:
        kept = {flag: path.read_bytes().splitlines() for flag, path in outputs.items()}
        found = {flag: [line for line in lines if not line.startswith(b"#")] for flag, lines in kept.items()}
        hits = {"hits": sorted(b" ".join(line.split()[:4]) for line in found["--tblout"])}
        return hits if program == "pyhmmer" else hits | found

    return Process(command, read, removes=list(outputs.values()))


def as_command(setting: Setting, models: Maker, sequences: Maker, *switches: str) -> Trial:
    """pyhmmer writes neither the main text nor an alignment, so it has less to do."""
    programs = ("biolanes", "HMMER") if "-A" in switches else ("biolanes", "HMMER", "pyhmmer")
    peers = {program: search_process(setting, program, models(), sequences(), *switches) for program in programs}
    return Trial(peers.pop("biolanes"), peers, lambda ours, theirs: all(ours[key] == theirs[key] for key in theirs))


def as_library(setting: Setting, models: Maker, sequences: Maker) -> Trial:
    """From loaded models and sequences as text, to each reported domain's names, coordinates and score."""
    import pyhmmer

    from biolanes import protein

    records = (record.partition("\n") for record in sequences().read_text()[1:].split("\n>"))
    texts = {title.split()[0]: letters.replace("\n", "") for title, _, letters in records}
    ours = protein.read_models(models())
    with pyhmmer.plan7.HMMFile(models()) as file:
        theirs = list(file)

    def search() -> list[tuple]:
        domains = protein.search(ours, texts, threads=setting.threads).domains
        return list(zip(*domains.lists("query target env_from env_to score"), strict=True))

    def search_with_pyhmmer(cpus: int) -> list[tuple]:
        alphabet, easel = theirs[0].alphabet, pyhmmer.easel
        block = easel.TextSequenceBlock(easel.TextSequence(name=name, sequence=text) for name, text in texts.items())
        return [
            (hits.query.name, hit.name, domain.env_from, domain.env_to, domain.score)
            for hits in pyhmmer.hmmsearch(theirs, block.digitize(alphabet), cpus=cpus)
            for hit in hits.reported
            for domain in hit.domains.reported
        ]

    def agree(found: list[tuple], expected: list[tuple]) -> bool:
        pairs = zip(sorted(found), sorted(expected), strict=False)
        return len(found) == len(expected) and all(a[:4] == b[:4] and abs(a[4] - b[4]) < 0.1 for a, b in pairs)

    # Its threads cost a small job more than they save.
    counts = {1, setting.threads} if len(texts) * len(theirs) < 10_000 else {setting.threads}
    return Trial(search, {f"pyhmmer on {cpus}": partial(search_with_pyhmmer, cpus) for cpus in counts}, agree)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    inputs = Inputs(setting)
    many, kinase, motifs = map(inputs.real, ("hmm/pfam179.hmm", "hmm/Pkinase.hmm", "hmm/abmotifs.hmm"))

    def drawn(count: int) -> Maker:
        return inputs.made(f"{count}.fa", partial(inputs.proteins, count=count))

    titin, kinases = inputs.made("titin.fa", inputs.titin), inputs.made("kinases.fa", inputs.kinases)
    shapes = {
        "1 model x 1 kinase": (kinase, inputs.made("kinase.fa", partial(inputs.kinases, count=1))),
        "1 model x 10 proteins": (kinase, drawn(10)),
        "1 model x 300 proteins": (kinase, drawn(300)),
        "1 model x 100,000 proteins": (inputs.real("hmm/LuxC.hmm"), drawn(100_000)),
        "179 models x 1 protein": (many, drawn(1)),
        "179 models x 4,000 proteins": (many, drawn(4000)),
        "a 4-node model x 100,000 proteins": (inputs.shortest_model, drawn(100_000)),
        "99 motifs x 4,000 proteins": (motifs, drawn(4000)),
        "a 6,316-node model x 4,000 proteins": (inputs.real("hmm/FAAL_cd05931.hmm"), drawn(4000)),
        "179 models x tryptic peptides": (many, inputs.made("peptides.fa", inputs.peptides)),
        "179 models x titin": (many, titin),
        "fn3 x titin": (inputs.real("hmm/fn3.hmm"), titin),
        "179 models x proteins with short repeats": (many, inputs.made("biased.fa", inputs.biased)),
        "1 model x 2,000 proteins that all hit": (kinase, kinases),
    }
    if setting.large:
        shapes["179 models x 100,000 proteins"] = many, drawn(100_000)
    for shape, files in shapes.items():
        held = shape.endswith(("all hit", "x 4,000 proteins"))
        yield Case("hmmsearch", shape, "command", partial(as_command, setting, *files), held)
        yield Case("hmmsearch", shape, "library", partial(as_library, setting, *files))
    for shape, *job in (
        ("-A, 2,000 proteins that all hit", kinase, kinases, "-A"),
        ("--max, 1 model x 4,000 proteins", kinase, drawn(4000), "--max"),
        ("1 model x 100,000 proteins, gzipped", kinase, partial(inputs.compressed, drawn(100_000))),
    ):
        yield Case("hmmsearch", shape, "command", partial(as_command, setting, *job))

    def longer(models: Maker, make: Callable[[Any], Sequence[str]], times: int) -> Process:
        sequences = inputs.made(f"growth{times}.fa", lambda random: [*make(random)] * times)
        return search_process(setting, "biolanes", models(), sequences())

    def one_longer(times: int) -> Process:
        sequences = inputs.made(f"growth{times}.fa", lambda random: [inputs.titin(random)[0] * times])
        return search_process(setting, "biolanes", many(), sequences())

    yield Growth(
        "hmmsearch", "179 models x 4,000 proteins", partial(longer, many, partial(inputs.proteins, count=4000))
    )
    yield Growth("hmmsearch", "2,000 proteins that all hit", partial(longer, kinase, inputs.kinases))
    yield Growth("hmmsearch", "179 models x one target of titin's length", one_longer)
