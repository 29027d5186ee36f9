"""Whole slides and the area step beside their peers. The slides and the peers are those of cases/pathology.py."""

from functools import partial

import shapely
from cases import _overlay as peers
from cases.pathology import Bench
from harness import DIFFERS, Rows, Setting, compete, measure, race, run_once, table

from biolanes import pathology

KINDS = ("staircase", "smooth", "eight")
FORMATS = {"geojson": "GeoJSON", "parquet": "GeoParquet"}


@table("File | Outlines | Fastest peer | Its seconds | biolanes | Gain")
def slides(setting: Setting) -> Rows:
    bench = Bench(setting)
    for suffix, name in FORMATS.items():
        for kind in KINDS:
            outcome = compete(bench.outline_command(200_000, suffix, kind), rounds=setting.rounds)
            peer = outcome.fastest_peer
            yield [name, kind, peer, f"{outcome.peers[peer]:.3g}", f"{outcome.ours:.2g}", outcome.verdict(2)]


@table("A million outlines a side, from GeoParquet | Seconds | Peak (GB)")
def million(setting: Setting) -> Rows:
    bench = Bench(setting)
    for kind in (*KINDS, "precise"):
        process = bench.command(bench.slide_files(1_000_000, "parquet", kind), "--device", setting.device)
        run_once(process)
        cost = measure(process.command, process.output)
        yield [kind, f"{cost.seconds:.2g}", f"{cost.megabytes / 1000:.1f}"]


@table("Outlines | From what `read` returns | From shapely's arrays")
def areas(setting: Setting) -> Rows:
    """One core. Both sides get the pairs whose boxes meet."""
    bench = Bench(setting)
    area = partial(pathology.intersection_area, threads=1)
    for kind in KINDS:
        a, b = bench.slide(20_000, kind)
        pairs = shapely.STRtree(b).query(a)
        read = [pathology.read(side) for side in (a, b)]
        left = a[pairs[0]]
        right = b[pairs[1]]
        ways = partial(peers.shared_areas, left, right), partial(area, *read, pairs=pairs), partial(area, left, right)
        (theirs, expected), *ours = race(ways)
        allowed = 1e-9 * shapely.area(left)
        cells = (
            f"{theirs / time:,.0f}x" if (abs(found - expected) <= allowed).all() else DIFFERS for time, found in ours
        )
        yield [kind, *cells]
