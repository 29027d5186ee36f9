"""The benchmark runner: every feature beside its fastest peer, and the tables of the manual.

    python benchmarks/everything.py [PART ...] [--only TEXT]    the survey, from the modules of cases/
    python benchmarks/everything.py --tables [NAME ...]         the tables, from the modules of tables/

The survey runs each feature as a command and as a library call, on small, large and awkward inputs. Every contestant
has an untimed run, then they take turns, the best time of each counts, and every answer is checked. With --write,
the results take the place of those in docs/. The exit status is 1 only if an answer differs or a target
is missed.
"""

import argparse
import importlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import survey
from harness import DATA, ROOT, Case, Rows, Setting, Table, instruction_set

DOCS = ROOT / "docs"


def modules(folder: str) -> list[str]:
    return sorted(path.stem for path in Path(__file__).with_name(folder).glob("[a-z]*.py"))


def line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def markdown(heading: str, rows: Rows) -> Iterator[str]:
    yield f"| {heading} |"
    yield "|---" * (heading.count("|") + 1) + "|"
    yield from map(line, rows)


def show(name: str, lines: Iterable[str], options: argparse.Namespace) -> bool:
    """Prints a table as its rows come, and says whether it has no wrong answer and no missed target."""
    print(f"\n## {name}\n")
    text = ""
    for each in lines:
        print(each, flush=True)
        text += each + "\n"
    if options.write:
        write(name, f"{merged(name, text) if options.only else text}\n{machine(options)}\n")
    return "**" not in text


def machine(options: argparse.Namespace) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else os.uname().machine
    return f"*{name}, {instruction_set()}, {os.cpu_count()} cores{options.note and ', ' + options.note}.*"


def marks(name: str) -> re.Pattern[str]:
    return re.compile(rf"(<!-- table {re.escape(name)} -->\n)(.*?)(<!-- end -->)", re.S)


def merged(name: str, text: str) -> str:
    """The page's table, with these rows in place of those that have the same first cell."""
    found = marks(name).search("".join(page.read_text() for page in DOCS.glob("*.md")))
    old = found[2] if found and found[2].startswith(text.partition("\n")[0]) else ""  # unless its columns have changed
    rows = [row for row in (old + text).splitlines(keepends=True) if row.startswith("|")]
    return "".join({row.split("|")[1]: row for row in rows}.values())


def write(name: str, text: str) -> None:
    """Replaces what stands between a table's two marks, on the page that has them."""
    for page in DOCS.glob("*.md"):
        rewritten, count = marks(name).subn(lambda found: found[1] + text + found[3], page.read_text())
        if count:
            page.write_text(rewritten)


def take_tables(setting: Setting, options: argparse.Namespace) -> bool:
    """The tables of one module, or the one that is named as `module.table`."""
    module, _, wanted = options.worker.partition(".")
    found = vars(importlib.import_module(f"tables.{module}"))
    tables = {name: each for name, each in found.items() if isinstance(each, Table) and wanted in ("", name)}
    if not tables:
        sys.exit(f"there is no table {options.worker}")
    passed = []
    for name, (heading, take, draw) in tables.items():
        rows, kept = itertools.tee(take(setting))
        passed.append(show(f"{module}.{name}", markdown(heading, rows), options))
        if draw and options.write:
            (DOCS / f"{module}-{name}.svg").write_bytes(draw(list(kept)))
    return all(passed)


def take_cases(setting: Setting, options: argparse.Namespace) -> bool:
    """The cases of one part. They go to the ledger, which is judged as a whole."""
    for case in importlib.import_module(f"cases.{options.worker}").cases(setting):
        raced = isinstance(case, Case)
        name = " ".join([case.feature, case.shape, case.interface if raced else "growth"]).lower()
        if not setting.wants(name) or (options.held and not (raced and case.avx2)):
            continue
        entry = survey.judge(case, options.seconds, options.rounds, options.held) if raced else survey.grow(case)
        print(line(entry.row() if raced else entry), file=sys.stderr, flush=True)
        with options.ledger.open("a") as ledger:
            print(json.dumps([options.worker, raced, entry]), file=ledger)
    return True


def work(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(prefix="biolanes-benchmark-") as scratch:
        given = {name: getattr(options, name) for name in ("threads", "seed", "large", "rounds", "device", "only")}
        setting = Setting(Path(scratch), options.data, **given)
        return (take_tables if options.tables else take_cases)(setting, options)


def in_a_process(name: str, *flags: Any, **variables: str) -> bool:
    """Each module has a process of its own, so that no peer's threads or settings reach the next."""
    return subprocess.call([sys.executable, *sys.argv, "--worker", name, *flags], env=os.environ | variables) == 0


def run_survey(options: argparse.Namespace) -> bool:
    """Runs the parts, and prints the cases with the worst gain first. Progress goes to standard error."""
    passed = []
    with tempfile.NamedTemporaryFile("r") as ledger:
        for part in options.names or modules("cases"):
            passed.append(in_a_process(part, "--ledger", ledger.name))
            if instruction_set().startswith("avx512"):
                passed.append(in_a_process(part, "--ledger", ledger.name, "--held", BIOLANES_ISA="avx2"))
        entries = [json.loads(each) for each in ledger]
    for name, heading, rows in survey.tables(entries):
        passed.append(show(name, markdown(heading, rows), options))
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="parts, or modules of tables, or MODULE.TABLE (default: all)")
    add("--tables", action="store_true", help=f"take the tables of {', '.join(modules('tables'))}")
    add("--write", action="store_true", help="put the results into the manual")
    add("--note", default="", help="words for the line under a written table, such as 'beside other work'")
    add(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="only the cases or slow rows whose name holds this; repeatable",
    )
    add("--data", type=Path, default=DATA, help="the folder of the public data")
    add("--threads", type=int, default=os.cpu_count(), help="for biolanes and its peers (default: all)")
    add("--device", default="auto", help="for biolanes, where a GPU can take the work")
    add("--seed", type=int, default=0, help="for the inputs that are made")
    add("--large", action="store_true", help="add the cases whose peers take minutes")
    add("--rounds", type=int, default=1, help="the least number of timed runs behind a figure (default: 1)")
    add("--seconds", type=float, default=0.3, help="the survey repeats quick runs for this long (default: 0.3)")
    add("--worker", help=argparse.SUPPRESS)
    add("--held", action="store_true", help=argparse.SUPPRESS)
    add("--ledger", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    known = modules("tables" if options.tables else "cases")
    if unknown := [name for name in options.names if name.partition(".")[0] not in known]:
        parser.error(f"there is no {unknown[0]}; the names are {', '.join(known)}")
    if options.write and not options.tables and (options.names or options.only):
        parser.error("--write needs the whole survey, or --tables")
    if options.worker:
        passed = work(options)
    elif options.tables:
        passed = all([in_a_process(name) for name in options.names or known])  # noqa: C419  (all of them must run)
    else:
        passed = run_survey(options)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
