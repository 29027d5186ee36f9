"""Every feature beside its fastest peer, as a command and as a library call, on small, large and awkward inputs.

    python benchmarks/everything.py [PART ...] [--only TEXT] [--seed N] [--threads N] [--large]

The parts are the modules of cases/. Contestants take turns, the best time of each counts, and every answer is checked.
A command that races a C program is allowed twice the time of `python -c "import numpy"` for starting. The exit status
is 1 if an answer differs, biolanes is slower than a peer, or time or memory grows faster than the job.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import DATA, Case, Growth, Process, Setting, measure, race, run_once, table

PARTS = sorted(path.stem for path in Path(__file__).with_name("cases").glob("[a-z]*.py"))
MOST_GROWTH = 13  # ten times the job, with room for its data leaving the caches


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
    return 2 * race([Process([sys.executable, "-c", "import numpy"])])[0][0]


def compete(case: Case, options: argparse.Namespace) -> Result:
    trial = case.prepare()
    run_once(trial.ours)  # compiles its kernels, if they are not yet in the cache
    (ours, answer), *others = race([trial.ours, *trial.peers.values()], options.seconds, options.rounds)
    theirs, peer = min((seconds, name) for (seconds, _), name in zip(others, trial.peers, strict=True))
    rival = trial.peers[peer]
    starts_python = isinstance(rival, Process) and str(rival.command[0]) == sys.executable
    if not all(trial.agree(answer, other) for _, other in others):
        verdict = "**differs**"
    elif ours <= theirs:
        verdict = "faster"
    elif case.interface == "command" and not starts_python and ours <= theirs + start_up_allowance():
        verdict = "start-up"
    else:
        verdict = "**slower**"
    return Result(case.feature, case.shape + ", AVX2" * options.held, case.interface, peer, theirs, ours, verdict)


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


def work(options: argparse.Namespace) -> None:
    """Runs one part in this process, so that no peer's threads or settings reach the next, and adds to the ledger."""
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        setting = Setting(Path(scratch), options.data, options.threads, options.seed, options.large)
        for case in importlib.import_module(f"cases.{options.worker}").cases(setting):
            name = " ".join([case.feature, case.shape, case.interface if isinstance(case, Case) else "growth"])
            if not all(text.lower() in name.lower() for text in options.only):
                continue
            if options.held and not (isinstance(case, Case) and case.avx2):
                continue
            entry = compete(case, options) if isinstance(case, Case) else grow(case)
            print(f"| {' | '.join(entry.row() if isinstance(entry, Result) else entry)} |", file=sys.stderr, flush=True)
            with options.ledger.open("a") as ledger:
                print(json.dumps([options.worker, isinstance(case, Case), entry]), file=ledger)


def has_avx512() -> bool:
    ask = "from biolanes import lanes; print(lanes.current_target().name)"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).startswith("avx512")


def summary(results: dict[str, list[Result]]) -> Iterator[list[object]]:
    for part, found in results.items():
        verdicts = [result.verdict for result in found]
        counts = [verdicts.count(verdict) for verdict in ("faster", "start-up", "**slower**", "**differs**")]
        yield [part, len(found), *counts, f"{statistics.median(result.gain for result in found):.1f}x"]


def survey(options: argparse.Namespace) -> bool:
    """Runs the parts, and prints the tables with the worst gain first. Progress goes to standard error."""
    runs = [([], {}), (["--held"], {"BIOLANES_ISA": "avx2"})][: 1 + has_avx512()]
    with tempfile.NamedTemporaryFile("r") as ledger:
        command = [sys.executable, *sys.argv, "--ledger", ledger.name]
        statuses = [
            subprocess.call([*command, "--worker", part, *flags], env=os.environ | variables)
            for part in options.parts or PARTS
            for flags, variables in runs
        ]
        entries = [json.loads(line) for line in ledger]
    results: dict[str, list[Result]] = {}
    for part, _, fields in filter(lambda entry: entry[1], entries):
        results.setdefault(part, []).append(Result(*fields))
    ranked = sorted((result for found in results.values() for result in found), key=lambda result: result.gain)
    print(f"# biolanes and its peers on {options.threads} threads, with seed {options.seed}")
    table("Summary", "Part | Cases | Faster | Behind by start-up | Slower | Differs | Median gain", summary(results))
    heading = "Feature | Input | Interface | Fastest peer | Its seconds | biolanes | Gain | Verdict"
    table("Cases", heading, map(Result.row, ranked))
    growths = (fields for _, raced, fields in entries if not raced)
    table("At ten times the size", "Feature | Input | Seconds | Peak (MB) | Verdict", growths)
    return not any(statuses) and not any(fields[-1].startswith("**") for *_, fields in entries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--only", action="append", default=[], metavar="TEXT", help="only the cases whose name holds this; repeatable")
    add("--data", type=Path, default=DATA, help="the folder of the public data")
    add("--threads", type=int, default=os.cpu_count(), help="for biolanes and its peers (default: all)")
    add("--seed", type=int, default=0, help="for the inputs that are made")
    add("--large", action="store_true", help="add the cases whose peers take minutes")
    add("--rounds", type=int, default=1, help="the least number of runs behind a time (default: 1)")
    add("--seconds", type=float, default=0.3, help="quick runs are repeated for this long (default: 0.3)")
    add("--worker", help=argparse.SUPPRESS)
    add("--held", action="store_true", help=argparse.SUPPRESS)
    add("--ledger", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if options.worker:
        work(options)
    else:
        sys.exit(not survey(options))


if __name__ == "__main__":
    main()
