"""`biolanes nhmmer` beside HMMER 3.4 and pyhmmer, and on many emulated cores. Every figure is of a whole process."""

from dataclasses import replace
from typing import Any

from cases.nhmmer import ALPHAFOLD, BARRNAP, Genomes, searches, searching
from harness import DIFFERS, Outcome, Rows, Setting, Trial, checked, measure, race, run_once, table
from tables.scaling import emulated

_HEADING = "Search | Threads | HMMER (s) | pyhmmer (s) | biolanes (s) | Gain on the faster"


def _once_each(trial: Trial) -> Outcome:
    """The peers take long, and have nothing to warm but the files that biolanes has just read, so each runs once."""
    ((seconds, answer),) = race([trial.ours])
    peers = {name: run_once(peer) for name, peer in trial.peers.items()}
    agree = all(trial.agree(answer, read()) for _, read in peers.values())
    return Outcome(seconds, {name: theirs for name, (theirs, _) in peers.items()}, agree)


def _rows(setting: Setting, name: str, target: float, *words: Any) -> Rows:
    for threads in sorted({1, setting.threads}):
        outcome = _once_each(searches(replace(setting, threads=threads), *words))
        yield [name, threads, *outcome.seconds(), outcome.verdict(target)]


@table(_HEADING)
def speed(setting: Setting) -> Rows:
    """The library takes the faster peer 5 s or more on two threads."""
    inputs = Genomes(setting)
    yield from _rows(setting, "30 families x 5 Mb, 0.5% repeats", 6, inputs.library, inputs.chromosome(5, 0.005))
    files = inputs.real("rrna_bacteria.hmm"), inputs.real("ecoli536.fna")
    yield from _rows(setting, "barrnap's 16S and 5S x E. coli", 3, *files, *BARRNAP)


@table(_HEADING)
def other_shapes(setting: Setting) -> Rows:
    inputs = Genomes(setting)
    yield from _rows(setting, "30 families x 1 Mb, 30% repeats", 6, inputs.library, inputs.chromosome(1, 0.3))
    yield from _rows(
        setting, "One RNA x 200 Mb of short sequences", 6, inputs.query, inputs.short_sequences(200), *ALPHAFOLD
    )


@table("Search | One real core (s) | 32 emulated cores (s) | Emulated gain")
def many_cores(setting: Setting) -> Rows:
    inputs = Genomes(setting)
    files = inputs.library, inputs.chromosome(120, 0.005)
    alone, shared = (searching(replace(setting, threads=n), "biolanes", "nhmmer", *files) for n in (1, 32))
    seconds = measure(alone.command).seconds
    expected = alone.read()
    cost = emulated(setting, 32, shared.command)
    gain = seconds / cost.seconds
    verdict = checked(f"{gain:.1f}x", gain >= 20, "20x") if shared.read() == expected else DIFFERS
    yield ["30 families x one chromosome of 120 Mb", f"{seconds:.1f}", f"{cost.seconds:.2f}", verdict]
