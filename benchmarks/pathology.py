"""`biolanes compare` beside shapely, DuckDB and stardist, with the answers checked, as Markdown tables.

    python benchmarks/pathology.py [--data FOLDER] [--objects N] [--keep FOLDER] [--kinds KIND ...] [CASE ...]

Slides are made by tiling real outlines. "staircase" is two algorithms' outlines of one tile, along pixel edges.
"smooth" and "eight" are MoNuSeg's nuclei resampled to 32 or 8 vertices, against a copy that is moved, scaled and
roughened at random; outlines that GEOS finds invalid are left out, since the peers can't take them. The peers compute
only the mean pair IoU, and biolanes all its default scores. The exit status is 1 if a target is missed.
"""

import argparse
import gzip
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import shapely

from biolanes import flow, pathology
from biolanes.pathology import methods, shapes
from biolanes.pathology.formats.in_memory import shapely_rings

ROOT = Path(__file__).resolve().parent.parent
KINDS = {"staircase": 0, "smooth": 32, "eight": 8}
TILE = 4200

GEOPANDAS = """
import sys, geopandas, shapely
read = geopandas.read_parquet if sys.argv[1].endswith("parquet") else lambda p: geopandas.read_file(p, use_arrow=True)
a, b = (read(path).geometry.to_numpy() for path in sys.argv[1:])
i, j = shapely.STRtree(b).query(a)
shared = shapely.area(shapely.intersection(a[i], b[j]))
print((shared / (shapely.area(a)[i] + shapely.area(b)[j] - shared))[shared > 1e-8].mean())
"""
DUCKDB = """
import sys, duckdb, duckdb_extensions
duckdb_extensions.import_extension("spatial")
duckdb.sql("LOAD spatial; SET enable_progress_bar = false")
print(duckdb.execute('''
    SELECT avg(shared / (total - shared)) FROM (
        SELECT ST_Area(ST_Intersection(a.geometry, b.geometry)) shared, ST_Area(a.geometry) + ST_Area(b.geometry) total
        FROM read_parquet(?) a JOIN read_parquet(?) b ON ST_Intersects_Extent(a.geometry, b.geometry) OFFSET 0
    ) WHERE shared > 1e-8''', sys.argv[1:]).fetchone()[0])
"""
# The child of a small process, because Linux counts the parent's size as the floor of a child's peak.
MEASURE = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    answer: float


class Row(NamedTuple):
    what: str
    peer: str
    theirs: float  # seconds
    ours: float
    target: float | None
    remark: str = ""
    sound: bool = True


def resampled(outlines: Any, vertices: int) -> Any:
    steps = np.arange(vertices) / vertices
    points = shapely.line_interpolate_point(shapely.get_exterior_ring(outlines)[:, None], steps, normalized=True)
    return shapely.get_coordinates(points).reshape(-1, vertices, 2)


@cache
def tile_pair(data: Path, kind: str) -> tuple[Any, Any]:
    """Two arrays of polygons that fit in a square of side TILE."""
    if kind == "staircase":
        with gzip.open(data / "sccg/oligoastroIII.2-tile.tsv.gz", "rt") as file:
            rows = [line.split("\t") for line in file]
        sides = (shapely.from_wkt([row[2] for row in rows if row[1] == side]) for side in "12")
        return tuple(shapely.transform(side, lambda points: points - 32769) for side in sides)
    drawn = []
    for place, path in enumerate(sorted(data.glob("monuseg/*.xml.gz")) * 3):
        for region in ElementTree.fromstring(gzip.decompress(path.read_bytes())).iter("Region"):
            points = np.array([[float(vertex.get(axis)) for axis in "XY"] for vertex in region.iter("Vertex")])
            drawn += [shapely.Polygon(points + 1040 * np.array(divmod(place, 4)))] if len(points) > 3 else []
    random, points = np.random.default_rng(1), resampled(np.array(drawn), KINDS[kind])
    centres = points.mean(axis=1, keepdims=True)
    moved = centres + (points - centres) * random.normal(1, 0.08, (len(points), 1, 1))
    moved += random.normal(0, 1.5, centres.shape) + random.normal(0, 0.2, points.shape)
    sides = (shapely.polygons(side.round(2)) for side in (points, moved))
    return tuple(side[shapely.is_valid(side)] for side in sides)


def tiles(polygons: Any, count: int) -> Iterator[tuple[Any, Any]]:
    """The vertices of each copy, and where its rings start."""
    _, points, (starts, _) = shapely.to_ragged_array(polygons)
    for place in range(count):
        yield (points + TILE * np.array(divmod(place, 24))).round(2), starts.astype(np.int32)


def as_polygons(points: Any, starts: Any) -> Any:
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (starts, np.arange(len(starts))))


def write_geojson(path: Path, copies: Iterator[tuple[Any, Any]]) -> None:
    with path.open("w") as file:
        for number, (points, starts) in enumerate(copies):
            x, y = (pa.array(values).cast(pa.string()) for values in points.T)
            rings = pc.binary_join(
                pa.ListArray.from_arrays(starts, pc.binary_join_element_wise("[", x, ", ", y, "]", "")), ", "
            )
            file.write(",\n" if number else '{"type": "FeatureCollection", "features": [\n')
            feature = (
                '{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[%s]]}, '
                '"properties": {"objectType": "detection", "classification": {"name": "Tumor"}}}'
            )
            file.write(",\n".join(feature % ring for ring in rings.to_pylist()))
        file.write("\n]}\n")


def write_parquet(path: Path, copies: Iterator[tuple[Any, Any]]) -> None:
    """As geopandas does: well-known binary, Snappy, and a million rows to a group."""
    column = pa.chunked_array(pa.array(shapely.to_wkb(as_polygons(*copy))) for copy in copies)
    columns = {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}}
    geo = json.dumps({"version": "1.0.0", "primary_column": "geometry", "columns": columns})
    pyarrow.parquet.write_table(pa.table({"geometry": column}, metadata={"geo": geo}), path)


def slide_files(options: argparse.Namespace, kind: str, suffix: str) -> list[Path]:
    paths = [options.keep / f"{kind}-{options.objects}-{side}.{suffix}" for side in "ab"]
    for side, path in enumerate(paths):
        if not path.exists():
            pair, draft = tile_pair(options.data, kind), path.with_suffix(".part")
            write = write_parquet if suffix == "parquet" else write_geojson
            write(draft, tiles(pair[side], math.ceil(options.objects / min(map(len, pair)))))
            draft.rename(path)
    return paths


def process(*arguments: object) -> Cost:
    """Runs Python with these arguments. What it prints is the mean pair IoU, or JSON that holds it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    output, cost = subprocess.check_output(command, env=environment, text=True).strip().rsplit("\n", 1)
    answer = json.loads(output)
    return Cost(*map(float, cost.split()), answer["mean_pair_iou"] if isinstance(answer, dict) else answer)


def whole_process(options: argparse.Namespace, suffix: str, peers: dict[str, str], target: float) -> Iterator[Row]:
    for kind in options.kinds:
        paths = slide_files(options, kind, suffix)
        command = "-m", "biolanes", "compare", *paths, "--json", "-", "--device", options.device
        ours = min(process(*command) for _ in range(3))
        for peer, script in peers.items():
            theirs = process("-c", script, *paths)
            sound = abs(ours.answer - theirs.answer) < 1e-9 and ours.megabytes < 2000
            remark = f"{ours.megabytes:,.0f} MB against {theirs.megabytes:,.0f} MB"
            yield Row(f"Whole process, {suffix}, {kind}", peer, theirs.seconds, ours.seconds, target, remark, sound)


def timed(function: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    best = math.inf
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - started)
    return best, result


def area_rows(what: str, a: Any, b: Any, target: float | None) -> Iterator[Row]:
    """One core. Both sides get the pairs whose boxes meet, and outlines in their own form in memory."""
    pairs = shapely.STRtree(b).query(a)
    left, right = a[pairs[0]], b[pairs[1]]
    theirs, expected = timed(lambda: shapely.area(shapely.intersection(left, right)), 1)
    read, raw, listed = (
        [pathology.read(side) for side in (a, b)],
        list(map(shapely_rings, (a, b))),
        pairs.T.astype(np.int32).copy(),
    )
    ways = {
        "": lambda: pathology.intersection_area(*read, pairs=pairs, threads=1),
        ", with checking and rasterising": lambda: methods.shared_areas(
            *(shapes.prepare(side).shapes for side in raw), listed
        ),
        ", from shapely's arrays": lambda: pathology.intersection_area(left, right, threads=1),
    }
    for way, function in ways.items():
        with flow.Runtime(threads=1):
            ours, found = timed(function)
        error = (abs(found - expected) / np.maximum(shapely.area(left), shapely.area(right))).max()
        remark = f"{len(left) / ours / 1e6:.2f} M pairs/s; error {error:.0e}"
        yield Row(
            f"Area step, {what}{way}", "GEOS", theirs, ours, None if "shapely" in way else target, remark, error < 1e-9
        )


def areas(options: argparse.Namespace) -> Iterator[Row]:
    for kind in options.kinds:
        a, b = (
            np.concatenate([as_polygons(*copy) for copy in tiles(side, 4)]) for side in tile_pair(options.data, kind)
        )
        yield from area_rows(kind, a, b, {"staircase": 200, "smooth": 40}.get(kind))


def regions(options: argparse.Namespace) -> Iterator[Row]:
    turns = np.linspace(0, 2 * np.pi, 100_000, endpoint=False)
    radii = 1500 + 300 * np.sin(7 * turns) + 40 * np.sin(301 * turns)
    region = shapely.polygons(2100 + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)]))
    yield from area_rows(
        "nuclei and a region of 100,000 vertices", tile_pair(options.data, "smooth")[0][::4], np.array([region]), None
    )


def sparse_count(a: Any, b: Any) -> float:
    """PQ in plain NumPy, with no table of all pairs."""
    both = (a > 0) & (b > 0)
    keys, shared = np.unique(a[both].astype(np.int64) << 32 | b[both], return_counts=True)
    areas_a, areas_b = np.bincount(a.ravel()), np.bincount(b.ravel())
    ious = shared / (areas_a[keys >> 32] + areas_b[keys & 0xFFFFFFFF] - shared)
    return 2 * ious[ious > 0.5].sum() / (np.count_nonzero(areas_a[1:]) + np.count_nonzero(areas_b[1:]))


def masks(options: argparse.Namespace) -> Iterator[Row]:
    """In one process, from arrays. stardist's threshold is nudged, since it also matches at exactly 0.5."""
    import tifffile
    from stardist.matching import matching

    a, b = (tifffile.imread(options.data / f"sccg/derived_labels_alg{side}.tif") for side in "12")
    ours, result = timed(lambda: pathology.compare(a, b, threads=1))
    theirs, answer = timed(lambda: matching(a, b, thresh=0.500001), 2)
    what = "Label masks, 4096 x 4096, one core"
    yield Row(what, "stardist", theirs, ours, 20, sound=abs(answer.panoptic_quality - result.pq) < 1e-6)
    theirs, answer = timed(lambda: sparse_count(a, b))
    yield Row(what, "sparse count in NumPy", theirs, ours, 2, sound=abs(answer - result.pq) < 1e-9)


CASES: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    "areas": areas,
    "regions": regions,
    "masks": masks,
    "parquet": lambda options: whole_process(options, "parquet", {"DuckDB spatial": DUCKDB}, 6),
    "parquet-geopandas": lambda options: whole_process(options, "parquet", {"geopandas + shapely": GEOPANDAS}, 6),
    "geojson": lambda options: whole_process(options, "geojson", {"geopandas + shapely": GEOPANDAS}, 20),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/pathology")
    parser.add_argument("--objects", type=int, default=1_000_000, help="on each side of a slide")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--keep", type=Path, help="a folder to keep the slides in, for the next run")
    parser.add_argument("--device", default="auto", help="for the whole processes")
    options, missed = parser.parse_args(), False
    print("| Case | Peer | Peer, s | biolanes, s | Ratio | Target | |\n|---|---|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        options.keep = options.keep or Path(scratch)
        for case in options.cases or CASES:
            for what, peer, theirs, ours, target, remark, sound in CASES[case](options):
                verdict = "WRONG OR TOO LARGE: " if not sound else "MISSED: " if theirs / ours < (target or 1) else ""
                missed |= bool(verdict)
                figures = f"{theirs:.3g} | {ours:.3g} | {theirs / ours:,.1f}x | {f'{target}x' if target else ''}"
                print(f"| {what} | {peer} | {figures} | {verdict}{remark} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
