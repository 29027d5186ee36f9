"""The sign or phase of a vector, which must not depend on the method: its largest entry is real and positive."""

import functools

import numpy as np

from biolanes.linalg.arrays import Array
from biolanes.linalg.limits import TIE


@functools.lru_cache(maxsize=16)
def _weights(rows: int) -> Array:
    return np.sqrt(1 - TIE * np.arange(rows).clip(max=0.5 / TIE))[:, None]


def _turn_columns(columns: Array) -> Array:
    """Turns each column in place, and returns the phases that it was multiplied by, as a row."""
    if not columns.size:
        return np.ones((*columns.shape[:-2], 1, columns.shape[-1]), columns.dtype)
    sizes = np.abs(columns)
    sizes *= _weights(columns.shape[-2])
    places = sizes.argmax(axis=-2, keepdims=True)
    if columns.ndim == 2:  # `take_along_axis` takes longer than a small matrix's LAPACK call
        largest = columns[places, np.arange(columns.shape[1])]
    else:
        largest = np.take_along_axis(columns, places, -2)
    phases = np.sign(largest).conj()
    columns *= phases
    if columns.dtype.kind == "c":
        np.put_along_axis(columns, places, np.abs(largest), -2)
    return phases


def turn_eigenvectors(values: Array, vectors: Array) -> None:
    _turn_columns(vectors)


def turn_singular_vectors(u: Array, values: Array, vh: Array) -> None:
    """The shorter vector of each pair decides, and in a square matrix the right one."""
    longer, shorter = (vh.mT, u) if u.shape[-2] < vh.shape[-1] else (u, vh.mT)
    order = values.shape[-1]
    longer[..., :order] *= _turn_columns(shorter).conj()
    if longer.shape[-1] > order:
        _turn_columns(longer[..., order:])
