"""`intersection_area`: the areas that pairs of outlines share, without any scoring."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology import batches, loading
from biolanes.pathology.choices import Choices
from biolanes.pathology.formats import in_memory
from biolanes.pathology.geometry.areas import shared_areas
from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.segmentation import Segmentation

_PAIRS_PER_STEP = 1 << 15


def _distinct_objects(objects: NDArray[np.object_]) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
    """Returns a mask of the first occurrence of each Python object, and each element's index among those.

    An array that was indexed by a list of pairs may hold one huge region many times, and it should be prepared once.
    """
    addresses = np.frombuffer(objects.tobytes(), np.intp)
    order = np.argsort(addresses)
    starts = np.diff(addresses[order], prepend=0) != 0
    if starts.all():
        return starts, np.arange(len(starts), dtype=np.int32)
    firsts = np.minimum.reduceat(order, np.flatnonzero(starts))
    is_first = np.zeros(len(order), bool)
    is_first[firsts] = True
    indices = np.empty(len(order), np.int32)
    indices[order] = np.cumsum(is_first)[firsts][np.cumsum(starts) - 1] - 1
    return is_first, indices


def _operand(name: str, source: Any) -> tuple[Shapes, NDArray[np.int32]]:
    """Returns the source's distinct shapes, and an array in the source's own shape that indexes them."""
    if (geometries := in_memory.geometries_of(name, source)) is None:
        objects = loading.load(source, name, Choices())
        loading.warn([] if isinstance(source, Segmentation) else objects.warnings)
        return objects.shapes, np.arange(len(objects), dtype=np.int32)
    flat = geometries.ravel()
    distinct, indices = _distinct_objects(flat)
    try:
        found = batches.join_batches(name, in_memory.from_shapely(None, flat[distinct]), Choices())
    except InputError:
        # Reading them all fails too, and names the object by its place in the caller's array.
        found = batches.join_batches(name, in_memory.from_shapely(None, flat), Choices())
    if found.repairs:
        loading.warn([f"{name}: {found.repairs:,} {batches.REPAIRED}"])
    return found.shapes, indices.reshape(geometries.shape)


def intersection_area(
    a: Any, b: Any, method: str = "auto", *, pairs: Any = None, threads: int | None = None, device: Any = "auto"
) -> Any:
    """The area that outlines share: `shapely.area(shapely.intersection(a, b))`, without building the intersections.

    Outlines that cross themselves are filled by non-zero winding. Those that only touch share exactly 0.

    Args:
        a, b: Shapely geometries or arrays of them, which are broadcast together; or anything else that `read` takes
            or returns.
        method: "auto" chooses for each pair. "bitmask" is for small outlines along pixel edges, and "pixelbox" for
            such outlines of any size. "edges" and "index" are the sum over pairs of edges, for any outline.
        pairs: A (2, n) array of places in `a` and in `b`, as `shapely.STRtree.query` gives it. With it, the result has
            an area for each of these pairs.
    """
    with flow.Runtime(threads, device) as runtime:
        with loading.runtime_for((a, b), None):
            first, i = _operand("a", a)
            second, j = _operand("b", b)
        try:
            if pairs is not None:
                rows, columns = np.asarray(pairs, np.int64)
                i = i.ravel()[rows]
                j = j.ravel()[columns]
            i, j = np.broadcast_arrays(i, j)
        except (ValueError, IndexError) as error:
            raise InputError(f"a and b can't be paired: {error}") from error
        pair_list = np.column_stack([i.ravel(), j.ravel()])
        if len(pair_list) <= _PAIRS_PER_STEP and not runtime.has_devices:
            return shared_areas(first, second, pair_list, method).reshape(i.shape)[()]
        bounds = [*range(0, max(len(pair_list), 1), _PAIRS_PER_STEP), len(pair_list)]

        def areas(start: int, stop: int) -> NDArray[np.float64]:
            return shared_areas(first, second, pair_list[start:stop], method)

        return np.concatenate(flow.map_merged(areas, bounds, np.diff(bounds))).reshape(i.shape)[()]
