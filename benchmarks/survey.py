"""How the survey judges a case. Its one target is that no job which someone waits for is slower than its peer."""

import statistics
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from harness import DIFFERS, Case, Growth, Process, Rows, compete, measure, race, run_once

MOST_GROWTH = 13  # ten times the job, with room for its data leaving the caches
UNFELT_SECONDS = 0.01
LEVEL = 0.9  # repeats of one contestant differ by this much

VERDICTS = FASTER, TIED, BRIEF, START_UP, SLOWER, _ = (
    "faster",
    "level",
    "under 10 ms",
    "start-up",
    "**slower**",
    DIFFERS,
)


class Result(NamedTuple):
    feature: str
    shape: str
    interface: str
    peer: str
    theirs: float
    ours: float
    verdict: str

    @property
    def gain(self) -> float:
        return self.theirs / self.ours

    def row(self) -> list[str]:
        return [*self[:4], f"{self.theirs:.3g}", f"{self.ours:.3g}", f"{self.gain:.2f}x", self.verdict]


@cache
def start_up_allowance() -> float:
    """What a command that races a C program is allowed for starting."""
    ((seconds, _),) = race([Process([sys.executable, "-c", "import numpy"])])
    return 2 * seconds


def judge(case: Case, seconds: float, rounds: int, held_to_avx2: bool) -> Result:
    trial = case.prepare()
    outcome = compete(trial, seconds, rounds)
    peer = outcome.fastest_peer
    theirs = outcome.peers[peer]
    rival = trial.peers[peer]
    starts_python = isinstance(rival, Process) and str(rival.command[0]) == sys.executable
    if not outcome.agree:
        verdict = DIFFERS
    elif outcome.gain >= 1:
        verdict = FASTER
    elif outcome.gain >= LEVEL:
        verdict = TIED
    elif outcome.ours < UNFELT_SECONDS:
        verdict = BRIEF
    elif case.interface == "command" and not starts_python and outcome.ours <= theirs + start_up_allowance():
        verdict = START_UP
    else:
        verdict = SLOWER
    return Result(
        case.feature, case.shape + ", AVX2" * held_to_avx2, case.interface, peer, theirs, outcome.ours, verdict
    )


def grow(growth: Growth) -> list[str]:
    process = growth.prepare(1)
    run_once(process)
    usual = measure(process.command, process.output)
    process = growth.prepare(10)
    large = measure(process.command, process.output)
    steady = all(after <= MOST_GROWTH * before for before, after in zip(usual, large, strict=True))
    seconds = f"{usual.seconds:.2f} to {large.seconds:.2f}"
    megabytes = f"{usual.megabytes:.0f} to {large.megabytes:.0f}"
    return [growth.feature, growth.shape, seconds, megabytes, "steady" if steady else "**grows**"]


def summary(results: dict[str, list[Result]]) -> Rows:
    for part, found in results.items():
        counts = (sum(result.verdict == verdict for result in found) for verdict in VERDICTS)
        yield [f"`{part}`", len(found), *counts, f"{statistics.median(result.gain for result in found):.1f}x"]


def tables(entries: list[Any]) -> Iterator[tuple[str, str, Rows]]:
    """The name, heading and rows of each table. An entry has its part, whether it is a race, and its fields."""
    results: dict[str, list[Result]] = {}
    for part, raced, fields in entries:
        if raced:
            results.setdefault(part, []).append(Result(*fields))
    ranked = sorted((result for found in results.values() for result in found), key=lambda result: result.gain)
    heading = "Part | Cases | Faster | Level | Under 10 ms | Behind by start-up | Slower | Differs | Median gain"
    yield "survey", heading, summary(results)
    heading = "Feature | Input | Interface | Fastest peer | Its seconds | biolanes | Gain | Verdict"
    yield "cases", heading, map(Result.row, ranked)
    growths = (fields for _, raced, fields in entries if not raced)
    yield "at ten times the size", "Feature | Input | Seconds | Peak (MB) | Verdict", growths
