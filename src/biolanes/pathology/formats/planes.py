"""MERSCOPE's table, which has a row for each cell in each z plane."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.choices import ask
from biolanes.pathology.formats import columns
from biolanes.pathology.formats.source import Batch, Source


def read(name: str, column: Any, parts: Iterable[Any], geometry: str, z_plane: int | None) -> Source:
    """`column` has the ZIndex of all rows, and `parts` are tables of consecutive rows, of which one plane is kept."""
    depths = columns.numbers(column)
    if not (whole := (depths == np.floor(depths)) & np.isfinite(depths)).all():
        raise InputError(f"{name}: object {whole.argmin() + 1:,}: its ZIndex is not a whole number")
    values, places = np.unique(depths, return_inverse=True)
    planes = list(map(int, values))
    refusal = f"{name}: choose among its z planes, {', '.join(map(str, planes[:100]))}, with {ask('z_plane', 'N')}"
    if not planes:
        return Source("MERSCOPE table, empty", [])
    if z_plane not in (None, *planes):
        raise InputError(refusal)

    def batches() -> Iterator[Callable[[], Batch]]:
        # Most runs segment one plane and copy it to the others, which leaves nothing to choose.
        sums = np.zeros(len(planes), np.uint64)
        done = 0
        for rows in parts:
            own = places[done : done + len(rows)]
            done = done + len(rows)
            if z_plane is None:
                np.add.at(sums, own, columns.digests(rows[geometry]))
            kept = rows.take(columns.wrapped(np.flatnonzero(own == (0 if z_plane is None else planes.index(z_plane)))))
            yield partial(columns.geometry_batch, kept, geometry, "", done / len(places), kept.drop_columns([geometry]))
        if (sums != sums[0]).any():
            raise InputError(refusal)

    chosen = f"{planes[0]}, since all {len(planes)} are the same" if z_plane is None else z_plane
    return Source(f"MERSCOPE table, z plane {chosen}", batches(), columns.names_of_batches)
