"""hmmsearch beside HMMER 3.4 and pyhmmer. Every line of HMMER's outputs must be matched, comments apart."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cases import _hmmer as shared
from cases._proteins import Inputs, Maker
from harness import Case, Growth, Process, Setting, Trial

PYHMMER = """
import sys, pyhmmer
models, sequences, threads, prefix, *unfiltered = sys.argv[1:]
options = dict(F1=1, F2=1, F3=1, bias_filter=False) if unfiltered else {}
with pyhmmer.plan7.HMMFile(models) as file:
    models = list(file)
with pyhmmer.easel.SequenceFile(sequences, digital=True, alphabet=models[0].alphabet) as file:
    sequences = file.read_block()
with open(prefix + ".tbl", "wb") as targets, open(prefix + ".dom", "wb") as domains:
    for index, hits in enumerate(pyhmmer.hmmsearch(models, sequences, cpus=int(threads), **options)):
        hits.write(targets, "targets", header=not index)
        hits.write(domains, "domains", header=not index)
"""
_OUTPUTS = {"-o": ".txt", "--tblout": ".tbl", "--domtblout": ".dom"}


def search_process(setting: Setting, program: str, models: Path, sequences: Path, *switches: str) -> Process:
    prefix = setting.scratch / program
    threads = setting.threads
    outputs = {flag: prefix.with_suffix(ending) for flag, ending in _OUTPUTS.items()}
    if "-A" in switches:
        outputs["-A"] = prefix.with_suffix(".sto")
        switches = ()
    command = shared.threaded(program, "hmmsearch", threads)
    command += ["--device", setting.device] * (program == "biolanes")
    command += [*(word for pair in outputs.items() for word in pair), *switches, models, sequences]
    if program == "pyhmmer":
        command = [sys.executable, "-c", PYHMMER, models, sequences, threads, prefix, *switches]

    def read() -> dict[str, Any]:
        hits = shared.hits_in(outputs["--domtblout"])
        if program == "pyhmmer":
            return hits
        texts = {flag: shared.content(path) for flag, path in outputs.items()}
        if threads > 1:  # HMMER's threads change the widths of the main text's columns
            texts["-o"] = re.sub(rb" +", b" ", re.sub(rb"--+", b"-", texts["-o"]))
        return hits | texts

    return Process(command, read, removes=list(outputs.values()))


def as_command(setting: Setting, models: Maker, sequences: Maker, *switches: str) -> Trial:
    """pyhmmer writes neither the main text nor an alignment, so it has less to do."""
    programs = ("biolanes", "HMMER") if "-A" in switches else ("biolanes", "HMMER", "pyhmmer")
    peers = {program: search_process(setting, program, models(), sequences(), *switches) for program in programs}
    return Trial(peers.pop("biolanes"), peers, shared.same_parts)


def as_library(setting: Setting, models: Maker, sequences: Maker) -> Trial:
    """From loaded models and sequences as text, to each reported domain's names, coordinates and score."""
    import pyhmmer

    from biolanes import protein

    texts = shared.texts_of(sequences())
    ours = protein.read_models(models())
    with pyhmmer.plan7.HMMFile(models()) as file:
        theirs = list(file)

    def search() -> list[tuple]:
        return shared.our_domains(protein.search(ours, texts, threads=setting.threads))

    def search_with_pyhmmer(cpus: int) -> list[tuple]:
        searches = pyhmmer.hmmsearch(theirs, shared.digital(texts), cpus=cpus)
        return shared.their_domains(searches, [model.name for model in ours])

    # Its threads cost a small job more than they save.
    counts = {1, setting.threads} if len(texts) * len(theirs) < 10_000 else {setting.threads}
    return Trial(
        search, {f"pyhmmer on {cpus}": partial(search_with_pyhmmer, cpus) for cpus in counts}, shared.same_domains
    )


def cases(setting: Setting) -> Iterator[Case | Growth]:
    inputs = Inputs(setting)
    many, kinase, motifs = map(inputs.real, ("hmm/pfam179.hmm", "hmm/Pkinase.hmm", "hmm/abmotifs.hmm"))

    def drawn(count: int) -> Maker:
        return inputs.made(f"{count}.fa", partial(inputs.proteins, count=count))

    titin = inputs.made("titin.fa", inputs.titin)
    kinases = inputs.made("kinases.fa", inputs.kinases)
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
