"""Records: the element types of structured arrays, whose fields a kernel reads and writes by name."""

import typing
from typing import Annotated, Any

import numpy as np


def element_of(array_annotation: Any) -> Any:
    """The `T` of `NDArray[T]`."""
    element = typing.get_args(array_annotation)[-1]
    return typing.get_args(element)[0] if typing.get_origin(element) is np.dtype else element


def _field_dtype(name: str, annotation: Any) -> np.dtype[Any]:
    shape = ()
    if typing.get_origin(annotation) is Annotated:
        if typing.get_args(annotation.__origin__):
            shape = annotation.__metadata__
            annotation = element_of(annotation.__origin__)
        else:
            (annotation,) = annotation.__metadata__
    if not isinstance(annotation, type) or not issubclass(annotation, int | float | np.bool_ | np.number | Record):
        raise TypeError(f"{name} needs an annotation such as int, np.float32 or Annotated[NDArray[np.float32], 4]")
    return np.dtype((annotation, shape))


class RecordClass(type):
    """Gives each subclass of `Record` the attribute by which NumPy takes a class for a dtype."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = [(field, _field_dtype(f"{name}.{field}", hint)) for field, hint in hints.items()]
        cls.dtype = np.dtype(fields, align=True)


# A type checker must take a record for an `np.void`, which can't be subclassed. A base of unknown type has that effect.
_Base: Any = RecordClass("_Base", (), {})


class Record(_Base):
    """The base of a class whose annotations are the fields of a structured dtype, laid out as in a C struct.

    A field is a number, another record, or a fixed array such as `Annotated[NDArray[np.float32], 2, 3]`.
    `Annotated[int, np.int32]` is an int32 to which a type checker lets any int be assigned.

    On the host the class stands for its dtype, as in `np.zeros(n, Segment)`, and has no instances. In a kernel,
    `segments[i]` refers to one record, and `segments["score"]` is a column for `gather` and `scatter`.
    """
