"""hmmscan and the commands for model files, beside HMMER 3.4 and pyhmmer. All of HMMER's output must be matched."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cases import _hmmer as shared
from cases._hmmer import Libraries, hmmer
from cases._proteins import Maker
from harness import BIOLANES, Case, Growth, Process, Setting, Trial

ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")

# For one query pyhmmer is faster if it leaves the profiles on disk, and for more if it loads them first.
PYHMMER = """
import os, sys, pyhmmer
from pyhmmer import easel, plan7
models, sequences, threads, table = sys.argv[1:]
sequences = easel.SequenceFile(sequences, digital=True, alphabet=easel.Alphabet.amino()).read_block()
profiles = plan7.HMMPressedFile(models) if os.path.exists(models + ".h3m") else plan7.HMMFile(models)
if len(sequences) == 1 and isinstance(profiles, plan7.HMMPressedFile):
    scans = [plan7.Pipeline(sequences.alphabet).scan_seq(sequences[0], profiles)]
else:
    scans = pyhmmer.hmmscan(sequences, list(profiles), cpus=int(threads))
with open(table, "wb") as file:
    for index, hits in enumerate(scans):
        hits.write(file, "domains", header=not index)
"""


def scans(setting: Setting, models: Maker, sequences: Maker) -> Trial:
    """HMMER starts its threads for each query, which only slows a scan of many. It refuses models not pressed."""
    files = (models(), sequences())
    table = setting.scratch / "pyhmmer.dom"
    command = [sys.executable, "-c", PYHMMER, *files, setting.threads, table]
    peers = {"pyhmmer": Process(command, partial(shared.hits_in, table), removes=[table])}
    counts = {1, setting.threads} if files[1].read_bytes().count(b">") < 100 else {1}
    for threads in counts if Path(f"{files[0]}.h3m").exists() else ():
        peers[f"HMMER on {threads}"] = shared.searching(setting, "HMMER", "hmmscan", *files, threads=threads)
    return Trial(shared.searching(setting, "biolanes", "hmmscan", *files), peers, shared.same_parts)


def scan_calls(setting: Setting, models: Maker, sequences: Maker, held: str) -> Trial:
    """Each program starts from a `path`, from a `list` of models, or from a `library` that it has made ready."""
    import pyhmmer
    from pyhmmer import easel, plan7

    from biolanes import protein

    path = models()
    texts = shared.texts_of(sequences())
    amino = easel.Alphabet.amino()
    ours: Any = {"path": Path, "list": protein.read_models, "library": getattr(protein, "Library", Path)}[held](path)
    theirs: Any = None
    if held != "path":
        file = plan7.HMMFile(path)
        theirs = list(file) if held == "list" else plan7.OptimizedProfileBlock(amino, file.optimized_profiles())

    def scan_with_pyhmmer() -> list[tuple]:
        queries = shared.digital(texts)
        profiles = theirs or plan7.HMMPressedFile(path)
        if len(queries) == 1 and held != "list":
            return shared.their_domains([plan7.Pipeline(amino).scan_seq(queries[0], profiles)], texts)
        return shared.their_domains(pyhmmer.hmmscan(queries, profiles, cpus=min(setting.threads, len(texts))), texts)

    def scan() -> list[tuple]:
        return shared.our_domains(protein.scan(ours, texts, threads=setting.threads))

    return Trial(scan, {"pyhmmer": scan_with_pyhmmer}, shared.same_domains)


def file_process(setting: Setting, program: str, source: Path, line: str, *made: str) -> Process:
    """Runs in a folder of its own, where the library is m.hmm. Its answer is its output, and the files `made`."""
    folder = setting.scratch / f"{program} {source.stem} {line}".replace("/", "")
    folder.mkdir(exist_ok=True)
    for ending in ("", *ENDINGS):
        if (original := Path(f"{source}{ending}")).exists() and not (folder / f"m.hmm{ending}").exists():
            (folder / f"m.hmm{ending}").hardlink_to(original)
    (name, *words) = line.split()
    output = folder / "output"
    results = [folder / f"m.hmm{ending}" for ending in made]
    start = [BIOLANES, name] if program == "biolanes" else [hmmer(name)]
    command = [shutil.which("env"), "-C", folder, *start, *words]
    return Process(command, lambda: [path.read_bytes() for path in (output, *results)], output, results)


def file_commands(setting: Setting, source: Maker, line: str, *made: str) -> Trial:
    ours, theirs = (file_process(setting, program, source(), line, *made) for program in ("biolanes", "HMMER"))
    return Trial(ours, {"HMMER": theirs}, list.__eq__)


def file_calls(setting: Setting, source: Maker, job: str) -> Trial:
    """pyhmmer has no index to fetch by. Its files differ from HMMER's in unused bytes, so their models are compared."""
    import pyhmmer
    from pyhmmer import plan7

    from biolanes import protein

    path = source()
    (ours, theirs) = (setting.scratch / f"{program}.{job}" for program in ("ours", "theirs"))
    last = protein.read_models(path)[-1].name

    def fresh(output: Path, write: Callable[[], object]) -> Callable[[], Path]:
        def run() -> Path:
            for ending in ENDINGS if job == "press" else [""]:
                Path(f"{output}{ending}").unlink(missing_ok=True)
            write()
            return output

        return run

    def convert_with_pyhmmer() -> None:
        with theirs.open("wb") as file:
            for model in plan7.HMMFile(path):
                model.write(file, binary=job == "binary")

    def same_models(*outputs: Path) -> bool:
        found, expected = ([(m.name, m.match.tobytes()) for m in protein.read_models(each)] for each in outputs)
        return found == expected

    if job == "fetch":
        peer = lambda: next(model.M for model in plan7.HMMFile(path) if model.name == last)  # noqa: E731
        return Trial(lambda: protein.fetch(path, last)[0].nodes, {"pyhmmer": peer}, int.__eq__)
    writers = partial(protein.convert, path, ours, format=job), convert_with_pyhmmer
    if job == "press":
        ours.unlink(missing_ok=True)
        ours.hardlink_to(path)
        writers = (
            partial(protein.press, ours, threads=setting.threads),
            lambda: pyhmmer.hmmpress(plan7.HMMFile(path), theirs),
        )
    return Trial(fresh(ours, writers[0]), {"pyhmmer": fresh(theirs, writers[1])}, same_models)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    inputs = Libraries(setting)
    size = 20_000 if setting.large else 5000
    large, many, text = (partial(inputs.library, *kind) for kind in ([size], [179], [500, "text"]))
    motifs = partial(inputs.library, 99, source="hmm/abmotifs.hmm")
    longest = partial(inputs.library, 1, source="hmm/FAAL_cd05931.hmm")
    protein, kinase, peptide, titin = (inputs.drawn(1, kind) for kind in ("proteins", "kinases", "peptides", "titin"))
    shapes = {
        f"1 protein x {size:,} models": (large, protein),
        f"1 kinase x {size:,} models": (large, kinase),
        f"1 peptide x {size:,} models": (large, peptide),
        f"5 proteins x {size:,} models": (large, inputs.drawn(5)),
        "1 kinase x 179 models": (many, kinase),
        "1 peptide x 179 models": (many, peptide),
        "titin x 179 models": (many, titin),
        "300 proteins x 179 models": (many, inputs.drawn(300)),
        "1,000 peptides x 179 models": (many, inputs.drawn(1000, "peptides")),
        "100 kinases x 179 models": (many, inputs.drawn(100, "kinases")),
        "1,000 proteins x 99 motifs of 4 to 41 nodes": (motifs, inputs.drawn(1000)),
        "300 proteins x a 6,316-node model": (longest, inputs.drawn(300)),
    }
    for shape, files in shapes.items():
        held = shape.startswith(("5 proteins", "300 proteins x 179"))
        yield Case("hmmscan", shape, "command", partial(scans, setting, *files), held)
        yield Case("hmmscan", f"{shape}, loaded", "library", partial(scan_calls, setting, *files, "library"), held)
        if shape.startswith("1 "):
            yield Case("hmmscan", f"{shape}, by path", "library", partial(scan_calls, setting, *files, "path"))
    yield Case(
        "hmmscan", "1 kinase x 179 models, listed", "library", partial(scan_calls, setting, many, kinase, "list")
    )
    yield Case("hmmscan", "1 protein x 500 models, not pressed", "command", partial(scans, setting, text, protein))

    keys = setting.scratch / "keys"
    keys.write_text("".join(f"X{number}\n" for number in range(size - 1, 179, -(size // 500))))
    for shape, *job in (
        ("500 models", text, "hmmpress m.hmm", *ENDINGS),
        ("500 models", text, "hmmconvert m.hmm"),
        ("-b, 500 models", text, "hmmconvert -b m.hmm"),
        ("-2, 500 models", text, "hmmconvert -2 m.hmm"),
        ("--index, 500 models", text, "hmmfetch --index m.hmm", ".ssi"),
        ("the last of 500 models", text, "hmmfetch m.hmm X499"),
        (f"1 of {size:,} pressed models", large, "hmmfetch m.hmm X499"),
        (f"500 of {size:,} pressed models", large, "hmmfetch -f m.hmm ../keys"),
    ):
        yield Case(job[1].split()[0], shape, "command", partial(file_commands, setting, *job))
    one = inputs.real("hmm/RRM_1.hmm")
    for feature, job in ("hmmpress", "press"), ("hmmconvert", "text"), ("hmmconvert", "binary"), ("hmmfetch", "fetch"):
        for shape, source in ("1 model", one), ("500 models", text):
            yield Case(feature, f"{job}, {shape}", "library", partial(file_calls, setting, source, job))

    def more_queries(times: int) -> Process:
        return shared.searching(setting, "biolanes", "hmmscan", many(), inputs.drawn(1000 * times)())

    def more_models(times: int) -> Process:
        return shared.searching(setting, "biolanes", "hmmscan", inputs.library(size // 10 * times), inputs.drawn(5)())

    def pressing(times: int) -> Process:
        return file_process(setting, "biolanes", inputs.library(50 * times, "text"), "hmmpress -f m.hmm", *ENDINGS)

    yield Growth("hmmscan", "1,000 proteins x 179 models", more_queries)
    yield Growth("hmmscan", f"5 proteins x {size // 10:,} models", more_models)
    yield Growth("hmmpress", "50 models", pressing)
