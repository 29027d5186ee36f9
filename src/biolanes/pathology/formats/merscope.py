"""MERSCOPE's table, which has a row for each cell in each z plane."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.choices import ask
from biolanes.pathology.formats import columns
from biolanes.pathology.formats.source import Batch, OutlineSource


def read(name: str, column: Any, parts: Iterable[Any], geometry: str, z_plane: int | None) -> OutlineSource:
    """Reads one z plane. `column` has the ZIndex of all rows, and `parts` are tables of consecutive rows."""
    depths = columns.numbers(column)
    if not (whole := (depths == np.floor(depths)) & np.isfinite(depths)).all():
        raise InputError(f"{name}: object {whole.argmin() + 1:,}: its ZIndex is not a whole number")
    values, plane_indices = np.unique(depths, return_inverse=True)
    planes = list(map(int, values))
    refusal = f"{name}: choose among its z planes, {', '.join(map(str, planes[:100]))}, with {ask('z_plane', 'N')}"
    if not planes:
        return OutlineSource("MERSCOPE table, empty", [])
    if z_plane not in (None, *planes):
        raise InputError(refusal)

    def batches() -> Iterator[Callable[[], Batch]]:
        # Most runs segment one plane and copy it to the others, which leaves nothing to choose.
        sums = np.zeros(len(planes), np.uint64)
        done = 0
        for rows in parts:
            row_planes = plane_indices[done : done + len(rows)]
            done += len(rows)
            if z_plane is None:
                np.add.at(sums, row_planes, columns.digests(rows[geometry]))
            kept = rows.take(
                columns.to_arrow(np.flatnonzero(row_planes == (0 if z_plane is None else planes.index(z_plane))))
            )
            yield partial(
                columns.geometry_batch, kept, geometry, "", done / len(plane_indices), kept.drop_columns([geometry])
            )
        if (sums != sums[0]).any():
            raise InputError(refusal)

    chosen = f"{planes[0]}, since all {len(planes)} are the same" if z_plane is None else z_plane
    return OutlineSource(f"MERSCOPE table, z plane {chosen}", batches(), columns.names_of_batches)
