"""hmmbuild, hmmalign, phmmer and jackhmmer beside HMMER 3.4 and pyhmmer."""

import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from cases import _hmmer as shared
from cases._hmmer import Libraries
from cases._proteins import Maker
from harness import Case, Growth, Process, Setting, Trial

SEEDS = ("Caudal_act", "LuxC", "Patched", "Pkinase", "RRM_1", "SMC_N", "XYPPX", "fn3")

PYHMMER = """
import sys, pyhmmer
from concurrent.futures import ThreadPoolExecutor
from pyhmmer import easel, plan7
command, threads, result, *inputs = sys.argv[1:]
threads, amino, out = int(threads), easel.Alphabet.amino(), open(result, "wb")
def read(path):
    return easel.SequenceFile(path, digital=True, alphabet=amino).read_block()
if command == "hmmbuild":
    def build(alignment):
        return plan7.Builder(amino).build_msa(alignment, plan7.Background(amino))[0]
    for model in ThreadPoolExecutor(threads).map(build, easel.MSAFile(inputs[0], digital=True, alphabet=amino)):
        model.write(out)
elif command == "hmmalign":
    pyhmmer.hmmalign(plan7.HMMFile(inputs[0]).read(), read(inputs[1]), cpus=threads).write(out, "stockholm")
else:
    for index, found in enumerate(getattr(pyhmmer, command)(read(inputs[0]), read(inputs[1]), cpus=threads)):
        getattr(found, "hits", found).write(out, "domains", header=not index)
out.close()
"""


class Families(Libraries):
    """Adds alignments."""

    def family(self, rows: int, *models: str) -> Maker:
        """Domains drawn from these models, end to end. Half of the rows are near copies, and some are fragments."""

        @cache
        def write() -> Path:
            import numpy as np

            from biolanes import protein

            random = np.random.default_rng(self.setting.seed)
            found = []
            for name in models:
                model = protein.read_models(self.real(f"hmm/{name}.hmm")())[0]
                for shares in model.match[1:, :-1].cumsum(axis=1):
                    column = np.frombuffer(model.alphabet.symbols.encode(), np.uint8)[
                        shares.searchsorted(random.random(rows))
                    ]
                    found += [
                        np.where(random.random(rows) < gaps, ord("-"), column)
                        for gaps in (0.05, 0.97)[: 1 + (random.random() < 0.3)]
                    ]
            letters = np.array(found, np.uint8).T.copy()
            copied = random.random(letters[1::2].shape) < 0.9
            letters[1::2][copied] = letters[::2][: rows // 2][copied]
            letters[9::10, : letters.shape[1] * 2 // 3] = ord("-")
            lines = b"".join(b"s%-8d %s\n" % (number, row.tobytes()) for number, row in enumerate(letters))
            path = self.setting.scratch / f"{rows}x{letters.shape[1]}.sto"
            path.write_bytes(b"# STOCKHOLM 1.0\n#=GF ID made\n%s//\n" % lines)
            return path

        return write

    def seeds(self, times: int) -> Path:
        path = self.setting.scratch / f"{times}seeds.sto"
        path.write_bytes(b"".join(self.real(f"msa/{name}.sto")().read_bytes() for name in SEEDS) * times)
        return path


def pyhmmer_process(setting: Setting, name: str, files: list[Path], read: Any = lambda _: {}) -> Process:
    result = setting.scratch / "pyhmmer.result"
    command = [sys.executable, "-c", PYHMMER, name, setting.threads, result, *files]
    return Process(command, partial(read, result), removes=[result])


def writing(setting: Setting, program: str, name: str, *words: object) -> Process:
    """hmmbuild or hmmalign. The posteriors of a sequence with several domains may differ from HMMER's by a digit."""
    result = setting.scratch / f"{program}.result"
    start = shared.threaded(program, name, setting.threads)
    command = [*start, *words[:-1], result, words[-1]] if name == "hmmbuild" else [*start, "-o", result, *words]
    return Process(command, partial(written, result), removes=[result])


def written(path: Path) -> dict[str, list[bytes]]:
    skipped = b"#=GR", b"#=GC PP_cons"
    return {"lines": [line for line in shared.content(path).splitlines() if not line.startswith(skipped)]}


def commands(setting: Setting, name: str, inputs: list[Maker], *switches: str) -> Trial:
    files = [make() for make in inputs]
    searches = name.endswith("hmmer")
    process = shared.searching if searches else writing
    ours, theirs = (process(setting, program, name, *switches, *files) for program in ("biolanes", "HMMER"))
    peers = {"HMMER": theirs}
    if not switches:
        peers["pyhmmer"] = pyhmmer_process(setting, name, files, *[shared.hits_in] * (name == "phmmer"))
    return Trial(ours, peers, shared.same_parts)


def build_calls(setting: Setting, alignments: Maker) -> Trial:
    """From alignments that each has read."""
    import numpy as np
    from pyhmmer import easel, plan7

    from biolanes import protein

    amino = easel.Alphabet.amino()
    ours = list(protein.read_alignments(alignments()))
    theirs = list(easel.MSAFile(alignments(), digital=True, alphabet=amino))
    builder = plan7.Builder(amino)

    def build_with_pyhmmer() -> list[Any]:
        return [builder.build_msa(each.copy(), plan7.Background(amino))[0] for each in theirs]  # it changes its input

    def agree(found: list[Any], expected: list[Any]) -> bool:
        return all(
            np.allclose(a.match, b.match_emissions, atol=1e-5)
            and abs(a.calibration.forward_tau - b.evalue_parameters.f_tau) < 0.01
            for a, b in zip(found, expected, strict=True)
        )

    build = partial(protein.build, ours, alphabet="amino", threads=setting.threads)
    return Trial(build, {"pyhmmer": build_with_pyhmmer}, agree)


def align_calls(setting: Setting, model: Maker, sequences: Maker) -> Trial:
    """From a loaded model and sequences as text, to the rows as text."""
    import pyhmmer

    from biolanes import protein

    (ours,) = protein.read_models(model())
    theirs = pyhmmer.plan7.HMMFile(model()).read()
    texts = shared.texts_of(sequences())

    def align_with_pyhmmer() -> list[str]:
        cpus = setting.threads if len(texts) > 10 else 1
        return list(pyhmmer.hmmalign(theirs, shared.digital(texts), cpus=cpus).alignment)

    align = partial(protein.align, ours, texts, threads=setting.threads)
    return Trial(lambda: align().rows, {"pyhmmer": align_with_pyhmmer}, list.__eq__)


def search_calls(setting: Setting, name: str, queries: Maker, sequences: Maker) -> Trial:
    """From sequences as text, to the last round's domains."""
    import pyhmmer

    from biolanes import protein

    texts = [shared.texts_of(make()) for make in (queries, sequences)]

    def search() -> list[tuple]:
        found = getattr(protein, name)(*texts, threads=setting.threads)
        every = [found] if name == "phmmer" else [each.rounds[-1] for each in found]
        return [row for hits in every for row in shared.our_domains(hits)]

    def search_with_pyhmmer() -> list[tuple]:
        found = getattr(pyhmmer, name)(*map(shared.digital, texts), cpus=min(setting.threads, len(texts[0])))
        return shared.their_domains((getattr(each, "hits", each) for each in found), texts[0])

    return Trial(search, {"pyhmmer": search_with_pyhmmer}, shared.same_domains)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    inputs = Families(setting)
    drawn = inputs.drawn
    kinase = inputs.real("hmm/Pkinase.hmm")
    titin = inputs.drawn(1, "titin")
    for shape, alignments in {
        "3 rows of a 5-node motif": inputs.family(3, "XYPPX"),
        "3 rows of 71 nodes": inputs.family(3, "RRM_1"),
        "8 Pfam seeds": partial(inputs.seeds, 1),
        "30,000 rows of 260 nodes": inputs.family(30_000, "Pkinase"),
        "50 rows of 6,316 nodes": inputs.family(50, "FAAL_cd05931"),
    }.items():
        yield Case("hmmbuild", shape, "command", partial(commands, setting, "hmmbuild", [alignments]), "seeds" in shape)
        yield Case("hmmbuild", shape, "library", partial(build_calls, setting, alignments))
    for switch in "--wgsc", "--wblosum", "--eclust":
        job = partial(commands, setting, "hmmbuild", [inputs.family(1500, "Pkinase")], switch)
        yield Case("hmmbuild", f"{switch}, 1,500 rows of 260 nodes", "command", job)

    for shape, files in {
        "1 peptide x 71 nodes": [inputs.real("hmm/RRM_1.hmm"), drawn(1, "peptides")],
        "3 kinases x 260 nodes": [kinase, drawn(3, "kinases")],
        "1,000 kinases x 260 nodes": [kinase, drawn(1000, "kinases")],
        "5,000 peptides x 4 nodes": [inputs.shortest_model, drawn(5000, "peptides")],
        "20 proteins x 6,316 nodes": [inputs.real("hmm/FAAL_cd05931.hmm"), drawn(20)],
        "titin x fn3": [inputs.real("hmm/fn3.hmm"), titin],
    }.items():
        yield Case("hmmalign", shape, "command", partial(commands, setting, "hmmalign", files), "1,000" in shape)
        yield Case("hmmalign", shape, "library", partial(align_calls, setting, *files))
    job = partial(commands, setting, "hmmalign", [kinase, drawn(1000, "kinases")], "--outformat", "a2m")
    yield Case("hmmalign", "1,000 kinases x 260 nodes, as A2M", "command", job)

    database = inputs.real("seq/uniprot20k.fa")
    for name, shape, *files in (
        ("phmmer", "1 peptide x 10 proteins", drawn(1, "peptides"), drawn(10)),
        ("phmmer", "1 protein x 10 proteins", drawn(1), drawn(10)),
        ("phmmer", "1 protein x 20,000 proteins", drawn(1), database),
        ("phmmer", "100 peptides x 2,000 proteins", drawn(100, "peptides"), drawn(2000)),
        ("phmmer", "10 proteins x 4,000 proteins", drawn(10), drawn(4000)),
        ("phmmer", "1 kinase x 500 kinases", drawn(1, "kinases"), drawn(500, "kinases")),
        ("phmmer", "titin x 10 proteins", titin, drawn(10)),
        ("jackhmmer", "1 kinase x 10 kinases", drawn(1, "kinases"), drawn(10, "kinases")),
        ("jackhmmer", "1 protein x 20,000 proteins", drawn(1), database),
        ("jackhmmer", "1 kinase x 4,000 proteins", drawn(1, "kinases"), drawn(4000)),
    ):
        yield Case(name, shape, "command", partial(commands, setting, name, files), shape.startswith("10 proteins"))
        yield Case(name, shape, "library", partial(search_calls, setting, name, *files))

    def growth(name: str, shape: str, make: Any) -> Growth:
        process = shared.searching if name.endswith("hmmer") else writing
        return Growth(name, shape, lambda n: process(setting, "biolanes", name, *(each() for each in make(n))))

    yield growth("hmmbuild", "3,000 rows", lambda n: [inputs.family(3000 * n, "Pkinase")])
    yield growth("hmmbuild", "8 seeds", lambda n: [partial(inputs.seeds, n)])
    yield growth("hmmalign", "500 kinases", lambda n: [kinase, drawn(500 * n, "kinases")])
    yield growth("phmmer", "5 proteins x 4,000 proteins", lambda n: [drawn(5 * n), drawn(4000)])
    yield growth("jackhmmer", "1 kinase x 4,000 proteins", lambda n: [drawn(1, "kinases"), drawn(4000 * n)])
