"""`biolanes hmmsearch` on public data, beside HMMER 3.4 and pyhmmer: speed, start-up, agreement and memory.

Every figure is of a whole process. All three write --tblout and --domtblout; HMMER and biolanes also write the main
text with its alignments, which pyhmmer can't. HMMER's one thread is `--cpu 0`, and `--cpu 2` adds a third for reading.
"""

import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from cases._hmmer import DATABASE, KINASE, MANY, PROTEOME, content
from cases._proteins import Inputs
from cases.hmmsearch import as_command, search_process
from harness import (
    DIFFERS,
    ROOT,
    Cost,
    Process,
    Rows,
    Setting,
    checked,
    compete,
    instruction_set,
    measure,
    race,
    run_once,
    table,
)

SEARCHES = [
    (MANY, DATABASE),
    (MANY, PROTEOME),
    (MANY, "seq/query500.fa"),
    ("hmm/abmotifs.hmm", DATABASE),
    ("hmm/SMC_N.hmm", DATABASE),
    ("hmm/Patched.hmm", DATABASE),
    ("hmm/FAAL_cd05931.hmm", PROTEOME),
    ("hmm2/RREFam.hmm2", DATABASE),
]
PFAM_COPIES = 112  # of the 179 models, which makes about as many as Pfam has


def title(models: str | Path, sequences: str | Path, *switches: str) -> str:
    return " ".join([Path(models).stem, "x", Path(sequences).stem, *(f"`{switch}`" for switch in switches)])


@table("Search | Threads | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster")
def speed(setting: Setting) -> Rows:
    real = Inputs(setting).real
    headline = (9, 8) if instruction_set().startswith("avx512") else (5.5, 5.5)
    jobs = [
        (headline, MANY, DATABASE),
        ((2, 2), MANY, PROTEOME),
        ((0, 0), KINASE, DATABASE),
        ((2, 2), KINASE, DATABASE, "--max"),
    ]
    for targets, models, sequences, *switches in jobs:
        for threads, target in zip(sorted({1, setting.threads}), targets, strict=False):
            trial = as_command(replace(setting, threads=threads), real(models), real(sequences), *switches)
            outcome = compete(trial, 1, setting.rounds)
            yield [title(models, sequences, *switches), threads, *outcome.seconds(), outcome.verdict(target)]


@table('Search | `python -c "import numpy"` (ms) | HMMER (ms) | pyhmmer (ms) | biolanes (ms)')
def start_up(setting: Setting) -> Rows:
    real = Inputs(setting).real
    ((numpy, _),) = race([Process([sys.executable, "-c", "import numpy"])], 2)
    for models in KINASE, "hmm/RRM_1.hmm":
        outcome = compete(as_command(replace(setting, threads=1), real(models), real(PROTEOME)), 2)
        allowed = 2 * numpy + outcome.peers["HMMER"]
        ours = checked(f"{1000 * outcome.ours:.0f}", outcome.ours <= allowed, f"{1000 * allowed:.0f}")
        others = (f"{1000 * seconds:.0f}" for seconds in (numpy, *outcome.peers.values()))
        yield [title(models, PROTEOME), *others, ours if outcome.agree else DIFFERS]


@table("The README's example | Seconds | Peak (MB)")
def first_run(setting: Setting) -> Rows:
    process = search_process(setting, "biolanes", ROOT / "examples/models.hmm", ROOT / "examples/proteins.fa")
    for name in "With an empty cache", "Again":
        cost = measure(process.command, BIOLANES_CACHE=str(setting.scratch / "cache"))
        yield [name, checked(f"{cost.seconds:.2g}", cost.seconds <= 60, "60"), f"{cost.megabytes:.0f}"]


@table("Search | Hits | Domains | Main text and tables")
def agreement(setting: Setting) -> Rows:
    """HMMER has one thread, since more can change its padding. biolanes runs with one and with all."""
    for names in SEARCHES:
        files = [setting.data(f"protein/{name}") for name in names]
        answers = []
        for program, threads in ("HMMER", 1), ("biolanes", 1), ("biolanes", setting.threads):
            process = search_process(replace(setting, threads=threads), program, *files)
            run_once(process)
            answers.append([content(path) for path in process.removes])
        counts = (text.count(b"\n") for text in answers[0][1:])
        same = all(answer == answers[0] for answer in answers)
        yield [title(*names), *(f"{count:,}" for count in counts), "The same" if same else DIFFERS]


def repeated(setting: Setting, path: Path, times: int) -> Path:
    copy = setting.scratch / f"{times}x{path.name}"
    with copy.open("wb") as whole:
        for _ in range(times):
            with path.open("rb") as part:
                shutil.copyfileobj(part, whole)
    return copy


@table("Search | Program | Seconds | Peak (MB)")
def memory(setting: Setting) -> Rows:
    models, database, proteome = (setting.data(f"protein/{name}") for name in (MANY, DATABASE, PROTEOME))

    def cells(cost: Cost, most: float = float("inf")) -> list[str]:
        return [f"{cost.seconds:.1f}", checked(f"{cost.megabytes:.0f}", cost.megabytes <= most, f"{most:.0f}")]

    def domains(process: Process) -> Counter[bytes]:
        return Counter(process.read()["--domtblout"].splitlines())

    small = search_process(setting, "biolanes", models, proteome)
    run_once(small)
    expected = Counter({line: PFAM_COPIES * count for line, count in domains(small).items()})
    for peer in "HMMER", "pyhmmer":
        yield [title(MANY, DATABASE), peer, *cells(measure(search_process(setting, peer, models, database).command))]
    usual = measure(search_process(setting, "biolanes", models, database).command)
    yield [title(MANY, DATABASE), "biolanes", *cells(usual, 500)]
    longer = search_process(setting, "biolanes", models, repeated(setting, database, 10))
    yield [
        "The same, with ten copies of the database",
        "biolanes",
        *cells(measure(longer.command), 1.5 * usual.megabytes),
    ]
    library = search_process(setting, "biolanes", repeated(setting, models, PFAM_COPIES), proteome)
    cost = measure(library.command)
    name = f"{179 * PFAM_COPIES:,} models x {proteome.stem}"
    yield [name, "biolanes", *cells(cost, 2000)] if domains(library) == expected else [name, DIFFERS, "", ""]
