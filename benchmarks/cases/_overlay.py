"""What people use to compare segmentations without biolanes. Each imports only what it needs, so a process is fair.

    python _overlay.py ENGINE THREADS REFERENCE PREDICTION [OUTPUT]

It prints one score: the mean pair IoU of outlines, or the PQ of masks.
"""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_SLIVER = 1e-8
_LARGE = 1000  # vertices
_QUERY = """
    SELECT avg(shared / (total - shared)) FROM (
        SELECT ST_Area(ST_Intersection(a.geometry, b.geometry)) shared, ST_Area(a.geometry) + ST_Area(b.geometry) total
        FROM a JOIN b ON {}(a.geometry, b.geometry) OFFSET 0
    ) WHERE shared > 1e-8"""


def _from_lists(rings: list[Any]) -> Any:
    from itertools import chain

    import numpy as np
    import shapely

    points = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float).reshape(-1, len(rings[0][0]))[:, :2]
    return shapely.polygons(shapely.linearrings(points, indices=np.repeat(range(len(rings)), list(map(len, rings)))))


def _from_json(path: str) -> Any:
    import msgspec

    with open(path, "rb") as file:
        text = file.read()
    if path.endswith("geojson"):  # typed, so that measurements are skipped
        geometry = msgspec.defstruct("Geometry", [("coordinates", list[list[tuple[float, float]]])])
        collection = msgspec.defstruct("All", [("features", list[msgspec.defstruct("One", [("geometry", geometry)])])])
        return _from_lists(
            [item.geometry.coordinates[0] for item in msgspec.json.decode(text, type=collection).features]
        )
    content = msgspec.json.decode(text)
    if "nuc" in content:
        return _from_lists([record["contour"] for record in content["nuc"].values()])
    if "elements" in content:
        return _from_lists([element["points"] for element in content["elements"]])
    return _from_lists([polygon["path_points"] for polygon in content["polygons"]])


def _from_table(path: str) -> Any:
    import numpy as np
    import pyarrow.compute as pc
    import shapely
    from pyarrow import csv, ipc, parquet

    readers = {"csv": csv.read_csv, "parquet": parquet.read_table, "feather": lambda p: ipc.open_file(p).read_all()}
    table = readers[path.rpartition(".")[2]](path)
    if "ZIndex" in table.column_names:
        return shapely.from_wkb(table.filter(pc.field("ZIndex") == 0)["Geometry"])
    if "geometry" in table.column_names:
        return (shapely.from_wkt if path.endswith("csv") else shapely.from_wkb)(table["geometry"])
    if "Polygon" in table.column_names:
        lists = pc.split_pattern(pc.utf8_trim(table["Polygon"], "[]"), ":").combine_chunks()
        points = lists.values.cast("f8").to_numpy().reshape(-1, 2)
        owners = pc.list_parent_indices(lists).to_numpy()[::2]
    else:
        key, *axes = (
            ("cellID", "x_global_px", "y_global_px") if "cosmx" in path else ("label_id", "vertex_x", "vertex_y")
        )
        points = np.column_stack([table[axis] for axis in axes])
        keys = table[key].to_numpy()
        owners = np.cumsum(np.diff(keys, prepend=keys[0]) != 0)
    return shapely.polygons(shapely.linearrings(points, indices=owners))


def read_outlines(path: str) -> Any:
    if path.endswith("json"):
        return _from_json(path)
    if path.endswith("geoarrow.parquet"):
        import geopandas

        return geopandas.read_parquet(path).geometry.to_numpy()
    if path.endswith(".xml"):
        from lxml import etree

        groups = etree.parse(path).iter("Vertices", "Coordinates")
        return _from_lists([[(float(point.get("X")), float(point.get("Y"))) for point in group] for group in groups])
    if path.endswith(".zip"):
        import roifile

        return _from_lists([roi.coordinates().tolist() for roi in roifile.roiread(path)])
    return _from_table(path)


def shared_areas(left: Any, right: Any, threads: int = 1) -> Any:
    """GEOS, on every thread."""
    import numpy as np
    import shapely

    def measure(own: slice) -> Any:
        return shapely.area(shapely.intersection(left[own], right[own]))

    if threads == 1 or len(left) < 100:
        return measure(slice(None))
    step = len(left) // (8 * threads) + 1
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(measure, [slice(at, at + step) for at in range(0, len(left), step)])))


def parts_inside(objects: Any, region: Any) -> Any:
    """The region is prepared and halved in turn, so that only objects on its edge meet it, in small pieces."""
    import numpy as np
    import shapely

    region = shapely.transform(region, lambda points: points)  # a copy, or the next run would find it prepared
    shapely.prepare(region)
    inside = shapely.contains_properly(region, objects)
    parts = np.where(inside, objects, shapely.Polygon())
    boxes = shapely.bounds(objects)

    def descend(piece: Any, chosen: Any) -> None:
        piece = shapely.clip_by_rect(piece, *boxes[chosen, :2].min(axis=0) - 1, *boxes[chosen, 2:].max(axis=0) + 1)
        if len(chosen) > 4 and shapely.get_num_coordinates(piece) > 100:
            order = chosen[np.argsort(boxes[chosen, np.ptp(boxes[chosen, :2], axis=0).argmax()])]
            for half in np.array_split(order, 2):
                descend(piece, half)
        else:
            parts[chosen] = shapely.intersection(objects[chosen], piece)

    rest = np.flatnonzero(~inside)
    if len(edge := rest[shapely.intersects(region, objects[rest])]):
        descend(region, edge)
    return parts


def pair_ious(a: Any, b: Any, threads: int) -> tuple[Any, Any, Any]:
    """The places of the pairs that share area, and their IoUs."""
    import numpy as np
    import shapely

    i, j = shapely.STRtree(b).query(a)
    shared = np.empty(len(i))
    plain = np.ones(len(i), bool)
    for large in np.flatnonzero(shapely.get_num_coordinates(a) > _LARGE):
        if len(own := np.flatnonzero(i == large)) > 10:
            shared[own] = shapely.area(parts_inside(b[j[own]], a[large]))
            plain[own] = False
    shared[plain] = shared_areas(a[i[plain]], b[j[plain]], threads)
    real = shared > _SLIVER
    return i[real], j[real], (shared / (shapely.area(a)[i] + shapely.area(b)[j] - shared))[real]


def mean_pair_iou(a: Any, b: Any, threads: int) -> float:
    return float(pair_ious(a, b, threads)[2].mean())


def jaccard(a: Any, b: Any, threads: int) -> float:
    import shapely

    with ThreadPoolExecutor(threads) as pool:
        first, second = pool.map(shapely.disjoint_subset_union_all, (a, b))
    both = first.intersection(second).area
    return both / (first.area + second.area - both)


def mean_hausdorff(a: Any, b: Any, threads: int) -> float:
    """GEOS looks only at vertices, so its distances may fall a little short."""
    import shapely

    i, j, ious = pair_ious(a, b, threads)
    return float(shapely.hausdorff_distance(a[i[ious > 0.5]], b[j[ious > 0.5]]).mean())


def read_mask(path: str, threads: int) -> Any:
    if path.endswith(".npy"):
        import numpy as np

        return np.load(path)
    if path.endswith(".png"):
        import imagecodecs

        return imagecodecs.imread(path)
    if path.endswith(".zarr"):
        import zarr

        return zarr.open_array(path, mode="r")[:]
    import tifffile

    return tifffile.imread(path, maxworkers=threads)


def sparse_count(a: Any, b: Any) -> float:
    """PQ in plain NumPy, from a count of the pairs that occur. Labels are below 2^31."""
    import numpy as np

    on_a = a != 0
    on_b = b != 0
    keys, shared = np.unique(a[both := on_a & on_b].astype(np.int64) << 32 | b[both], return_counts=True)
    unions = -shared
    objects = 0
    for pixels, own in ((a[on_a], keys >> 32), (b[on_b], keys & 0xFFFFFFFF)):
        if pixels.max() < 4 * len(pixels):
            areas = np.bincount(pixels)
        else:
            labels, areas = np.unique(pixels, return_counts=True)
            own = np.searchsorted(labels, own)
        unions = unions + areas[own]
        objects = objects + np.count_nonzero(areas)
    ious = shared / unions
    return float(2 * ious[ious > 0.5].sum() / objects)


def with_duckdb(threads: int, *paths: str) -> float:
    import duckdb
    import duckdb_extensions

    duckdb_extensions.import_extension("spatial")
    duckdb.sql(f"LOAD spatial; SET enable_progress_bar = false; SET threads = {threads}")
    for name, path in zip("ab", paths, strict=True):
        duckdb.read_parquet(path).create_view(name)
    return duckdb.sql(_QUERY.format("ST_Intersects_Extent")).fetchone()[0]


def with_sedonadb(threads: int, *paths: str) -> float:
    import sedonadb

    base = sedonadb.connect()
    base.sql(f"SET datafusion.execution.target_partitions = {threads}").execute()
    for name, path in zip("ab", paths, strict=True):
        base.read_parquet(path).to_view(name)
    return base.sql(_QUERY.format("ST_Intersects")).to_arrow_table()[0][0].as_py()


def with_shapely(threads: int, reference: str, prediction: str, output: str | None = None) -> float:
    i, j, ious = pair_ious(read_outlines(reference), read_outlines(prediction), threads)
    if output:
        import pyarrow.csv

        pyarrow.csv.write_csv(pyarrow.table({"reference": i, "prediction": j, "iou": ious}), output)
    return float(ious.mean())


def with_numpy(threads: int, *paths: str) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return sparse_count(*pool.map(read_mask, paths, [threads] * 2))


def over_folders(threads: int, *folders: str) -> float:
    """The mean over images."""

    def score(name: str) -> float:
        paths = [os.path.join(folder, name) for folder in folders]
        return with_shapely(1, *paths) if name.endswith("json") else sparse_count(*map(read_mask, paths, (1, 1)))

    names = os.listdir(folders[0])
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(score, names)) / len(names)


ENGINES = {
    "shapely": with_shapely,
    "DuckDB": with_duckdb,
    "SedonaDB": with_sedonadb,
    "NumPy": with_numpy,
    "folders": over_folders,
}

if __name__ == "__main__":
    gc.disable()
    print(ENGINES[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:]))
