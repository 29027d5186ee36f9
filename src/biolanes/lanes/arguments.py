"""The annotations that declare a kernel's arguments, and the packing of arguments into 64-bit words.

An array is its address and then its shape. A workspace is its offset in the running item's block and then its shape. A
scalar is one word, an int64 or a float64. A NamedTuple is its fields in order, and a constant takes no word.
"""

import math
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes.lanes.memory import ALIGNMENT, address_of
from biolanes.lanes.records import element_of

_Element = TypeVar("_Element", bound=np.generic)

Array1 = Annotated[NDArray[_Element], "array", 1]
Array2 = Annotated[NDArray[_Element], "array", 2]
Array3 = Annotated[NDArray[_Element], "array", 3]
Array4 = Annotated[NDArray[_Element], "array", 4]
Work1 = Annotated[NDArray[_Element], "work", 1]
Work2 = Annotated[NDArray[_Element], "work", 2]
Work3 = Annotated[NDArray[_Element], "work", 3]
Work4 = Annotated[NDArray[_Element], "work", 4]

Real = TypeVar("Real", np.float32, np.float64)
"""An element type that follows the arrays of the call. Any TypeVar with constraints works in the same way."""

_DLPACK_HOST = (1, 3)  # DLPack's device types for ordinary and for pinned host memory


def work(*sizes: int) -> Any:
    """The shape that a caller passes for a `Work` argument or field, in a form that a type checker accepts there."""
    return sizes


class Parameter(NamedTuple):
    """One argument of a kernel, or one field of a NamedTuple argument."""

    name: str
    role: str  # "array", "work", "scalar", "constant" or "tuple"
    dtype: Any = None  # a NumPy dtype or a TypeVar; for a NamedTuple, its class
    dimensions: int = 0
    fields: tuple["Parameter", ...] = ()


def declare(name: str, annotation: Any) -> Parameter:
    """The parameter that an annotation declares."""
    if typing.get_origin(annotation) is Annotated:
        role, dimensions = annotation.__metadata__
        element = element_of(annotation.__origin__)
        return Parameter(name, role, element if isinstance(element, TypeVar) else np.dtype(element), dimensions)
    if isinstance(annotation, TypeVar):
        return Parameter(name, "scalar", annotation)
    if isinstance(annotation, type) and hasattr(annotation, "_fields"):
        return Parameter(name, "tuple", annotation, fields=declare_all(annotation))
    if isinstance(annotation, type) and issubclass(annotation, int | float | np.bool_ | np.integer | np.floating):
        return Parameter(name, "scalar", np.dtype(annotation))
    raise TypeError(f"{name} needs an annotation such as int, np.float32, Array2[np.float32] or a NamedTuple of those")


def declare_all(owner: Any) -> tuple[Parameter, ...]:
    """The annotated arguments of a function, or the fields of a NamedTuple class."""
    hints = owner.__annotations__
    if any(isinstance(hint, str | typing.ForwardRef) for hint in hints.values()):
        hints = typing.get_type_hints(owner, include_extras=True)
    names = getattr(owner, "_fields", None) or owner.__code__.co_varnames[1 : owner.__code__.co_argcount]
    return tuple(declare(name, hints.get(name)) for name in names)


def leaves(parameters: tuple[Parameter, ...]) -> Iterator[Parameter]:
    """The parameters, with each NamedTuple replaced by its fields."""
    for parameter in parameters:
        if parameter.role == "tuple":
            yield from leaves(parameter.fields)
        else:
            yield parameter


def specialise(parameters: tuple[Parameter, ...], variant: Mapping[Any, Any]) -> tuple[Parameter, ...]:
    """The parameters with each TypeVar replaced by its chosen dtype."""
    return tuple(
        p._replace(dtype=variant.get(p.dtype, p.dtype), fields=specialise(p.fields, variant)) for p in parameters
    )


def word_format(parameters: tuple[Parameter, ...]) -> str:
    """The words of specialised parameters, as a format for `struct`."""
    return "".join(
        ("d" if p.dtype.kind == "f" else "Q" if p.dtype == np.uint64 else "q")
        if p.role == "scalar"
        else "q" * (p.dimensions + 1)
        for p in leaves(parameters)
        if p.role != "constant"
    )


def array_places(parameters: tuple[Parameter, ...]) -> dict[int, str]:
    """Where each array's address is among the words of specialised parameters, and the array's name."""
    places = {}
    place = 0
    for parameter in leaves(parameters):
        if parameter.role == "array":
            places[place] = parameter.name
        place += len(word_format((parameter,)))
    return places


def _foreign(name: str, value: Any, adopt: Callable[[Any], Any] | None) -> Any:
    """A view of another library's array."""
    if not hasattr(value, "__dlpack_device__"):
        raise TypeError(f"{name} must be a NumPy array, not {type(value).__name__}")
    if value.__dlpack_device__()[0] in _DLPACK_HOST:
        return np.from_dlpack(value)
    if adopt is None:
        raise TypeError(f"{name} is in a GPU's memory, but this kernel is running on the CPU")
    return adopt(value)


class PackedArguments:
    """The arguments of one call: their words, the bytes of workspace for each running item, and the variant."""

    __slots__ = ("arrays", "variant", "words", "work_bytes")

    def __init__(self) -> None:
        self.words: list[Any] = []
        self.arrays: dict[int, NDArray[Any]] = {}  # the place of a word -> the NumPy array that was given for it
        self.work_bytes = 0
        self.variant: dict[Any, Any] = {}  # a TypeVar -> its dtype; a constant's name -> its value

    def add(
        self, parameters: tuple[Parameter, ...], values: tuple[Any, ...], adopt: Callable[[Any], Any] | None = None
    ) -> None:
        """Appends the values.

        `adopt` is for a GPU. It views an array in a device's memory as one with NumPy's attributes, and with it the
        arrays themselves stand in the words, since their addresses are not known until the launch.
        """
        words = self.words
        for (name, role, dtype, dimensions, fields), value in zip(parameters, values, strict=True):
            if role == "array":
                if isinstance(value, np.ndarray):
                    self.arrays[len(words)] = value
                else:
                    value = _foreign(name, value, adopt)
                if value.dtype is not dtype or value.ndim != dimensions or not value.flags.c_contiguous:
                    self._check(name, dtype, dimensions, value)
                words.append(value if adopt else address_of(value))
                words += value.shape
            elif role == "scalar":
                words.append(int(value) if isinstance(value, np.bool_) else value)
            elif role == "tuple":
                self.add(fields, value, adopt)
            elif role == "constant":
                self.variant[name] = int(value)
            else:
                self._add_workspace(name, dtype, dimensions, value)

    def _add_workspace(self, name: str, dtype: Any, dimensions: int, value: Any) -> None:
        shape = value if isinstance(value, tuple) else (value,)
        if len(shape) != dimensions or min(shape) < 0:
            raise TypeError(f"{name} must be a shape of {dimensions} sizes, not {value}")
        if type(dtype) is TypeVar:
            dtype = self.variant.get(dtype, np.dtype(np.complex128))  # the widest type, if no array has chosen yet
        self.words += (self.work_bytes, *shape)
        self.work_bytes += -(-math.prod(map(int, shape)) * dtype.itemsize // ALIGNMENT) * ALIGNMENT

    def require_writable(self, kernel: str, written: Mapping[int, str]) -> None:
        """Refuses a read-only array in `written`, the part of `array_places` that the kernel may write.

        Other libraries' arrays pass, since NumPy calls all that come by the older DLPack protocol read-only.
        """
        for place, name in written.items():
            array = self.arrays.get(place)
            if array is not None and not array.flags.writeable and array.size:
                raise ValueError(f"{kernel} writes to {name}, but that array is read-only")

    def _check(self, name: str, dtype: Any, dimensions: int, array: Any) -> None:
        """Refuses an array of the wrong kind. The first array of a TypeVar chooses its dtype."""
        if type(dtype) is TypeVar:
            allowed = array.dtype.type in dtype.__constraints__ and array.dtype.isnative
            dtype = self.variant.setdefault(dtype, array.dtype if allowed else np.dtype(dtype.__constraints__[0]))
        if array.dtype != dtype or array.ndim != dimensions:
            raise TypeError(
                f"{name} must be a {dimensions}-D array of {dtype}, not a {array.ndim}-D one of {array.dtype}"
            )
        if not array.flags.c_contiguous:
            raise TypeError(f"{name} must be C-contiguous")
