"""Calls from a scalar kernel to a compiled routine, such as one of BLAS or LAPACK."""

from typing import Any


def call_fortran(address: int, *arguments: Any) -> None:
    """Calls the routine at `address`, passing every argument by reference.

    An array stands for its first element, so `a[i:]` passes `a[i]`. An integer or a character's code becomes an int32,
    and any other scalar keeps its type. What the routine writes to a scalar is lost: pass an array to keep it.
    """
