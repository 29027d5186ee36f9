"""Comparison of segmentations, beside shapely, DuckDB, SedonaDB, stardist and plain NumPy.

biolanes computes all its default scores. A peer computes one: as a rule the mean pair IoU of outlines, or
the PQ of masks.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import _overlay as peers
from cases import _slides as slides
from harness import BIOLANES, Case, Growth, Process, Setting, Trial

FORMATS = {
    "qupath.geojson": "QuPath's GeoJSON with measurements",
    "geoarrow.parquet": "GeoArrow",
    "feather": "Feather",
    "wkt.csv": "WKT",
    "xenium.parquet": "Xenium Parquet",
    "xenium.csv": "Xenium CSV",
    "cosmx.csv": "CosMx",
    "merscope.parquet": "MERSCOPE",
    "hovernet.json": "HoVer-Net",
    "quip.csv": "QuIP",
    "challenge.json": "Grand Challenge",
    "dsa.json": "DSA",
    "aperio.xml": "Aperio XML",
    "asap.xml": "ASAP XML",
    "rois.zip": "ImageJ ROIs",
}
COMMAND_FORMATS = ("wkt.csv", "xenium.csv", "merscope.parquet", "dsa.json", "aperio.xml", "rois.zip")
"""The slowest format of each reader also races as a command; the others do so with --large."""
MASK_FORMATS = {"npy": "npy", "png": "PNG", "tif": "striped TIFF", "tiled.tif": "tiled TIFF", "zarr": "Zarr"}

close = partial(math.isclose, rel_tol=1e-7)


class Bench:
    """Makes the inputs and the contestants of each case."""

    def __init__(self, setting: Setting) -> None:
        from biolanes import InputWarning, pathology

        warnings.simplefilter("ignore", InputWarning)
        self.setting = setting
        self.threads = setting.threads
        self.library = pathology
        self.compare = partial(pathology.compare, threads=setting.threads)

    def random(self) -> Any:
        return np.random.default_rng(self.setting.seed)

    # Inputs, each as a reference and a prediction

    def slide(self, objects: int, kind: str = "smooth") -> Iterator[Any]:
        return slides.slide(self.setting.data("pathology"), kind, objects, self.setting.seed)

    def regions(self, vertices: int, holes: int, distance: float) -> list[Any]:
        """The same tissue twice, some way apart."""
        region = np.array([slides.tissue(random := self.random(), vertices, holes)])
        return [region, slides.redrawn(random, region, distance)]

    def region_and_nuclei(self, vertices: int, nuclei: int, among: bool = False) -> list[Any]:
        ours, theirs = self.slide(nuclei)
        region = slides.tissue(self.random(), vertices, 100, 0.9 * slides.TILE)
        return [np.append(ours if among else [], region), theirs]

    def piles(self, spots: int, depth: int, both: bool) -> list[Any]:
        random = self.random()
        return [slides.piles(random, spots, depth if both else 1), slides.piles(random, spots, depth)]

    def masks(self, side: int = 4096, dtype: str = "u2", sparse: bool = False) -> list[Any]:
        """A part of the real pair, or copies of it side by side."""
        import tifffile

        random = self.random()
        masks = []
        top, left = random.integers(max(4096 - side, 1), size=2)
        for number in "12":
            tile = tifffile.imread(self.setting.data(f"pathology/sccg/derived_labels_alg{number}.tif")).astype("i4")
            across = range(-(-side // 4096))
            mask = np.block([[tile + (tile > 0) * np.int32(6000 * (9 * y + x)) for x in across] for y in across])
            mask = mask[top : top + side, left : left + side]
            if sparse:
                mask = np.append(0, 1 + random.choice(2**31 - 1, mask.max(), replace=False))[mask]
            masks.append(mask.astype(dtype))
        return masks

    def files(self, name: str, suffix: str, sides: Callable[[], Any]) -> list[Path]:
        paths = [self.setting.scratch / f"{name}-{side}.{suffix}" for side in "ab"]
        if not paths[1].exists():
            for path, side in zip(paths, sides(), strict=True):
                slides.WRITERS.get(suffix, slides.write_mask)(path, side)
        return paths

    def slide_files(self, objects: int, suffix: str, kind: str = "smooth") -> list[Path]:
        return self.files(f"{kind}-{objects}", suffix, partial(self.slide, objects, kind))

    def mask_files(self, side: int, suffix: str) -> list[Path]:
        return self.files(f"mask-{side}", suffix, partial(self.masks, side, "u2" if side <= 4096 else "i4"))

    def folders(self, images: int, suffix: str) -> list[Path]:
        """Patches of 256 pixels, as PanNuke has them, or tiles of 100 outlines."""
        folders = [self.setting.scratch / f"{images}-{suffix}-{side}" for side in "ab"]
        if suffix == "geojson":
            sides = [np.split(side, images) for side in self.slide(100 * images)]
        else:
            a, b = (mask.reshape(16, 256, 16, 256).swapaxes(1, 2).reshape(-1, 256, 256) for mask in self.masks())
            filled = [at for at in range(len(a)) if min(len(np.unique(a[at])), len(np.unique(b[at]))) > 2]
            sides = [side[np.resize(filled, images)] for side in (a, b)]
        for folder, side in zip(folders, sides, strict=True):
            folder.mkdir(exist_ok=True)
            for number, image in enumerate(side):
                slides.WRITERS.get(suffix, slides.write_mask)(folder / f"{number}.{suffix}", image)
        return folders

    # Contestants

    def command(self, paths: Sequence[Path], *options: object, score: Callable[[Any], float] | None = None) -> Process:
        output = self.setting.scratch / "scores.json"
        words = [BIOLANES, "compare", *paths, "--quiet", "--threads", self.threads, "--json", "-", *options]
        pick = score or (lambda scores: scores["mean_pair_iou"])
        written = [option for option in options if isinstance(option, Path) and option.stem == "written"]
        return Process(words, lambda: pick(json.loads(output.read_text())), output, written)

    def script(self, engine: str, *paths: Path) -> Process:
        output = self.setting.scratch / f"{engine}.txt"
        words = [sys.executable, peers.__file__, engine, self.threads, *paths]
        return Process(words, lambda: float(output.read_text()), output)

    # Trials

    def outline_command(self, objects: int, suffix: str, kind: str = "smooth") -> Trial:
        paths = self.slide_files(objects, suffix, kind)
        engines = ["shapely", "DuckDB", "SedonaDB"] if suffix == "parquet" else ["shapely"]
        ours = self.command(paths, "--vertices", "corners")  # as the peers take them
        return Trial(ours, {engine: self.script(engine, *paths) for engine in engines}, close)

    def reading(self, suffix: str, objects: int) -> Trial:
        import shapely

        path = str(self.slide_files(objects, suffix)[0])
        return Trial(
            lambda: self.library.read(path, vertices="corners", threads=self.threads).areas,
            {"a parser and shapely": lambda: shapely.area(peers.read_outlines(path))},
            np.allclose,
        )

    def outlines(self, sides: Callable[[], Any]) -> Trial:
        a, b = sides()
        theirs = partial(peers.mean_pair_iou, a, b, self.threads)
        return Trial(lambda: self.compare(a, b).mean_pair_iou, {"shapely": theirs}, close)

    def jaccard(self, sides: Callable[[], Any]) -> Trial:
        a, b = sides()
        return Trial(lambda: self.compare(a, b).jaccard, {"shapely": partial(peers.jaccard, a, b, self.threads)}, close)

    def areas(self, objects: int, kind: str) -> Trial:
        import shapely

        a, b = self.slide(objects, kind)
        left, right = (side[places] for side, places in zip((a, b), shapely.STRtree(b).query(a), strict=True))
        ours = partial(self.library.intersection_area, left, right, threads=self.threads)
        theirs = partial(peers.shared_areas, left, right, self.threads)
        return Trial(ours, {"shapely": theirs}, partial(np.allclose, atol=1e-6))

    def within(self) -> Trial:
        import shapely

        a, b = self.slide(5000)
        region = slides.tissue(self.random(), 100_000, 100, 0.9 * slides.TILE)

        def theirs() -> float:
            parts = (peers.parts_inside(side, region) for side in (a, b))
            return peers.mean_pair_iou(*(side[shapely.area(side) > 0] for side in parts), self.threads)

        return Trial(lambda: self.compare(a, b, within=[region]).mean_pair_iou, {"shapely": theirs}, close)

    def hausdorff(self, sides: Callable[[], Any]) -> Trial:
        a, b = sides()
        theirs = partial(peers.mean_hausdorff, a, b, self.threads)
        ours = partial(self.compare, a, b, metrics="all")
        return Trial(lambda: ours().mean_hausdorff, {"shapely": theirs}, partial(math.isclose, rel_tol=0.02))

    def output(self, option: str, suffix: str, objects: int) -> Trial:
        """The peer writes only a table of pairs."""
        paths = self.slide_files(objects, "geojson")
        scratch = self.setting.scratch
        theirs = self.script("shapely", *paths, scratch / "theirs.csv")
        return Trial(self.command(paths, option, scratch / f"written.{suffix}"), {"shapely": theirs}, close)

    def arrays(self, sides: Callable[[], Any], plane: int | None = None, stardist: bool = False) -> Trial:
        a, b = sides()
        planes = (a, b) if plane is None else (a[plane], b[plane])
        others = {"NumPy": partial(peers.sparse_count, *planes)}
        if stardist:  # its threshold is nudged, since it also matches at exactly 0.5
            from stardist.matching import matching

            others["stardist"] = lambda: matching(*planes, thresh=0.500001).panoptic_quality
        ours = partial(self.compare, a, b, z_plane=plane, mask="objects")
        return Trial(lambda: ours().pq, others, partial(math.isclose, rel_tol=1e-6))

    def binary(self) -> Trial:
        from scipy import ndimage

        a = slides.blotches(self.random(), 2048, 60)
        b = np.roll(a, 2, axis=0)
        theirs = {"SciPy": lambda: peers.sparse_count(ndimage.label(a)[0], ndimage.label(b)[0])}
        return Trial(lambda: self.compare(a, b).pq, theirs, close)

    def mask_and_outlines(self) -> Trial:
        """The peer is spared the tracing: it gets the mask's outlines."""
        mask = self.masks()[0]
        a, b = slides.tile_pair(self.setting.data("pathology"), "staircase", 0)
        theirs = partial(peers.mean_pair_iou, a, b, self.threads)
        return Trial(lambda: self.compare(mask, b).mean_pair_iou, {"shapely": theirs}, close)

    def mask_command(self, side: int, suffix: str) -> Trial:
        paths = self.mask_files(side, suffix)
        return Trial(self.command(paths, score=lambda s: s["pq"]), {"NumPy": self.script("NumPy", *paths)}, close)

    def study(self, images: int, suffix: str) -> Trial:
        folders = self.folders(images, suffix)
        peer, key = ("shapely", "mean_pair_iou") if suffix == "geojson" else ("NumPy", "pq")
        ours = self.command(folders, "--mask", "objects", score=lambda scores: scores["mean_over_images"][key])
        return Trial(ours, {peer: self.script("folders", *folders)}, close)


def _outline_cases(bench: Bench) -> Iterator[Case]:
    sizes = [(10, "smooth"), (100_000, "eight")]
    if bench.setting.large:
        sizes += [(1_000_000, kind) for kind in ("eight", "smooth", "staircase")]
    for objects, kind in sizes:
        for suffix, name in (("geojson", "GeoJSON"), ("parquet", "GeoParquet")):
            trial = partial(bench.outline_command, objects, suffix, kind)
            yield Case("compare", f"{objects:,} {kind} outlines, {name}", "command", trial)
    for suffix, name in FORMATS.items():
        yield Case("read", f"10,000 outlines, {name}", "library", partial(bench.reading, suffix, 10_000))
        if suffix in COMMAND_FORMATS or bench.setting.large:
            yield Case("compare", f"10,000 outlines, {name}", "command", partial(bench.outline_command, 10_000, suffix))
    for option, suffix in (("--pairs", "csv"), ("--geojson", "geojson"), ("--report", "html")):
        yield Case(f"compare {option}", "50,000 outlines", "command", partial(bench.output, option, suffix, 50_000))
    yield Case("study", "200 tiles of 100 outlines", "command", partial(bench.study, 200, "geojson"))

    for objects, kind in ((10, "smooth"), (10_000, "eight"), (5000, "staircase"), (5000, "precise")):
        shape = f"{objects:,} {kind} outlines in shapely's arrays"
        avx2 = objects == 5000
        yield Case("compare", shape, "library", partial(bench.outlines, partial(bench.slide, objects, kind)), avx2)
        yield Case("intersection_area", shape, "library", partial(bench.areas, objects, kind))
    shapes = {
        "two regions of 100,000 vertices": partial(bench.regions, 100_000, 0, 500),
        "two regions of a million vertices, 1,000 holes": partial(bench.regions, 1_000_000, 1000, 20),
        "a region of 100,000 vertices, 7,000 nuclei": partial(bench.region_and_nuclei, 100_000, 7000),
        "a region of a million vertices, 7,000 nuclei": partial(bench.region_and_nuclei, 1_000_000, 7000),
        "one region of 100,000 vertices among 7,000 nuclei": partial(bench.region_and_nuclei, 100_000, 7000, True),
        "piles of 8 on each side": partial(bench.piles, 200, 8, True),
        "piles of 100 against single outlines": partial(bench.piles, 50, 100, False),
    }
    for shape, sides in shapes.items():
        yield Case("compare", shape, "library", partial(bench.outlines, sides), "two regions of 100" in shape)
    shape = "piles of 100 against single outlines"
    yield Case("compare, Jaccard", shape, "library", partial(bench.jaccard, shapes[shape]))
    yield Case("compare, within", "5,000 outlines, a region of 100,000 vertices", "library", bench.within)
    for shape, sides in (
        ("5,000 outlines", partial(bench.slide, 5000)),
        ("two regions of 10,000 vertices", partial(bench.regions, 10_000, 10, 200)),
    ):
        yield Case("compare, all metrics", shape, "library", partial(bench.hausdorff, sides))


def _mask_cases(bench: Bench) -> Iterator[Case]:
    def arrays(shape: str, sides: Callable[[], Any], avx2: bool = False, **options: Any) -> Case:
        return Case("compare", f"label arrays, {shape}", "library", partial(bench.arrays, sides, **options), avx2)

    yield arrays("256 x 256", partial(bench.masks, 256), stardist=True)
    yield arrays("1000 x 1000, int64", partial(bench.masks, 1000, "i8"), stardist=True)
    yield arrays("4096 x 4096", bench.masks, avx2=True, stardist=True)
    yield arrays("4096 x 4096, sparse ids", partial(bench.masks, dtype="u4", sparse=True))
    yield arrays("4096 x 4096, transposed", lambda: [mask.T for mask in bench.masks()])
    yield arrays("a plane of 16 x 1024 x 1024", lambda: [m.reshape(16, 1024, 1024) for m in bench.masks()], plane=5)
    yield arrays("1000 x 1000 of noise", lambda: bench.random().integers(0, 3000, (2, 1000, 1000)))
    yield Case("compare", "binary arrays, 2048 x 2048", "library", bench.binary)
    yield Case("compare", "a label array and 5,000 outlines", "library", bench.mask_and_outlines)
    for suffix, name in MASK_FORMATS.items():
        side = 4096 if suffix == "png" else 6000
        yield Case("compare", f"masks, {side} x {side}, {name}", "command", partial(bench.mask_command, side, suffix))
    yield Case("study", "2,000 masks of 256 x 256", "command", partial(bench.study, 2000, "png"))


def _growths(bench: Bench) -> Iterator[Growth]:
    def growth(shape: str, paths: Callable[[int], list[Path]], *options: object) -> Growth:
        return Growth("compare", shape, lambda times: bench.command(paths(times), *options))

    def made(name: str, sides: Callable[[int], Any]) -> Callable[[int], list[Path]]:
        return lambda times: bench.files(f"{name}-{times}", "parquet", partial(sides, times))

    def nuclei(times: int) -> list[Path]:
        return bench.slide_files(10_000 * times, "geojson", "eight")

    yield growth("10,000 outlines", nuclei)
    yield growth("10,000 outlines, --report", nuclei, "--report", bench.setting.scratch / "written.html")
    regions = made("regions", lambda times: bench.regions(100_000 * times, 100 * times, 20))
    yield growth("two regions of 100,000 vertices, all metrics", regions, "--metrics", "all")
    yield growth("200 piles of 8", made("piles", lambda times: bench.piles(200 * times, 8, True)))
    yield growth("masks of 7 megapixels", lambda times: bench.mask_files(8192 if times > 1 else 2590, "tiled.tif"))
    yield growth("a study of 20 tiles", lambda times: bench.folders(20 * times, "geojson"))


def cases(setting: Setting) -> Iterator[Case | Growth]:
    bench = Bench(setting)
    yield from _outline_cases(bench)
    yield from _mask_cases(bench)
    yield from _growths(bench)
