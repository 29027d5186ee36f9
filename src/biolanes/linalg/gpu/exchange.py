"""Lets a routine take CuPy's and other libraries' arrays on a GPU, and give its results as the same kind."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from biolanes.errors import InputError
from biolanes.flow import arrays
from biolanes.lanes import DeviceArray
from biolanes.linalg.gpu.memory import on_gpu

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN = frozenset((np.ndarray, DeviceArray, str, bool, int, float, type(None)))
"""Arguments of these types are no other library's arrays. A `DeviceArray` comes from a routine that calls another."""


def takes_gpu_arrays(routine: Function) -> Function:
    """The routine sees arrays on a GPU as `DeviceArray`. All its results go to that GPU, wherever it computed them."""

    @functools.wraps(routine)
    def call(*arguments: Any, **options: Any) -> Any:
        if _PLAIN.issuperset(map(type, (*arguments, *options.values()))):
            return routine(*arguments, **options)
        given = [each for value in (*arguments, *options.values()) for each in _members(value) if _is_foreign(each)]
        if not given:
            return routine(*arguments, **options)
        from biolanes.flow.device import with_leaves

        home = _home_of(given, options.get("device"))
        arguments, options = on_gpu(home, with_leaves, (arguments, options), _viewed)
        return with_leaves(routine(*arguments, **options), functools.partial(_exported, home, given[0]))

    return cast(Function, call)


def _members(value: Any) -> tuple[Any, ...]:
    """Factors come as a pair."""
    return value if isinstance(value, tuple) and len(value) == 2 else (value,)


def _is_foreign(value: Any) -> bool:
    return type(value) not in _PLAIN and arrays.device_of(value) is not None


def _home_of(given: list[Any], device: Any) -> str:
    homes = sorted({str(arrays.device_of(each)) for each in given})
    if len(homes) > 1:
        raise InputError(f"the arrays must be on one GPU, and they are on {' and '.join(homes)}")
    if device not in (None, "auto", "cuda", homes[0]):
        raise InputError(f"the arrays are on {homes[0]}, so device can't be {device!r}")
    return homes[0]


def _viewed(value: Any) -> Any:
    from biolanes.lanes.cuda import view_of

    return view_of(value) if _is_foreign(value) else value


def _exported(home: str, like: Any, result: Any) -> Any:
    """A result as an array of the library that `like` is from, if that takes DLPack, and otherwise as CuPy's."""
    if not hasattr(result, "__array__"):
        return result
    array = on_gpu(home, arrays.export, result)
    if isinstance(like, type(array)):
        return array
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules.get(type(like).__module__.partition(".")[0])
    return library.from_dlpack(array) if hasattr(library, "from_dlpack") else array
