"""Whole slides and the area step beside their peers, with the answers checked, as Markdown tables.

    python benchmarks/pathology.py [--data FOLDER] [--objects N] [--keep FOLDER] [--kinds KIND ...] [TABLE ...]

The slides and the peers are those of cases/pathology.py. The exit status is 1 if an answer differs.
"""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from cases import _overlay as peers
from cases.pathology import Bench
from harness import DATA, Setting, measure, race, table

from biolanes import pathology

KINDS = ("staircase", "smooth", "eight", "precise")
ENGINES = {"geojson": ("shapely",), "parquet": ("shapely", "DuckDB", "SedonaDB")}


def slides(bench: Bench, options: argparse.Namespace, suffix: str) -> Iterator[list[str]]:
    """biolanes runs three times, and each peer once."""
    for kind in options.kinds:
        paths = bench.slide_files(options.objects, suffix, kind)
        command = bench.command(paths, "--device", options.device)
        ours = min(measure(command.command, command.output) for _ in range(3))
        if options.alone:
            yield [kind, "", f" | | {ours.seconds:.3g} | {ours.megabytes:,.0f}", ""]
        for engine in () if options.alone else ENGINES[suffix]:
            script = bench.script(engine, *paths)
            theirs = measure(script.command, script.output)
            if not math.isclose(command.read(), script.read(), rel_tol=1e-9):
                sys.exit(f"{engine} has another mean pair IoU for {paths[0].name}")
            costs = (f"{cost.seconds:.3g} | {cost.megabytes:,.0f}" for cost in (theirs, ours))
            yield [kind, engine, *costs, f"{theirs.seconds / ours.seconds:.0f}x"]


def areas(bench: Bench, options: argparse.Namespace) -> Iterator[list[str]]:
    """One core. Both sides get the pairs whose boxes meet."""
    for kind in options.kinds:
        a, b = bench.slide(20_000, kind)
        pairs = shapely.STRtree(b).query(a)
        read = [pathology.read(side) for side in (a, b)]
        left = a[pairs[0]]
        right = b[pairs[1]]
        area = partial(pathology.intersection_area, threads=1)
        ways = partial(peers.shared_areas, left, right), partial(area, *read, pairs=pairs), partial(area, left, right)
        (theirs, expected), *ours = race(ways)
        if any((abs(found - expected) > 1e-9 * shapely.area(left)).any() for _, found in ours):
            sys.exit(f"GEOS has other areas for {kind} outlines")
        yield [kind, f"{np.size(left) / theirs:,.0f}", *(f"{theirs / seconds:,.0f}x" for seconds, _ in ours)]


SLIDE_COLUMNS = "Outlines | Peer | Its seconds | Its MB | biolanes, s | biolanes, MB | Gain"
TABLES = {
    "areas": ("The area step", "Outlines | GEOS, pairs/s | From what `read` returns | From shapely's arrays", areas),
    "geojson": ("Whole process, from GeoJSON", SLIDE_COLUMNS, partial(slides, suffix="geojson")),
    "parquet": ("Whole process, from GeoParquet", SLIDE_COLUMNS, partial(slides, suffix="parquet")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the public data")
    parser.add_argument("--objects", type=int, default=1_000_000, help="on each side of a slide")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS[:3])
    parser.add_argument("--keep", type=Path, help="a folder to keep the slides in, for the next run")
    parser.add_argument("--alone", action="store_true", help="run whole processes without their peers")
    parser.add_argument("--device", default="auto", help="for the whole processes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Setting(options.keep or Path(scratch), options.data, os.cpu_count() or 1))
        for title, heading, rows in (TABLES[name] for name in options.tables or TABLES):
            table(title, heading, rows(bench, options))


if __name__ == "__main__":
    main()
