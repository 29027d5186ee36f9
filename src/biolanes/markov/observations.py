"""The sequences that a caller gives, laid end to end, and results put back into the same form."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, ragged
from biolanes.errors import InputError
from biolanes.markov.kernels.layout import Sequences
from biolanes.markov.model import Floats, Model, emission_table, estimated_seconds

T = TypeVar("T")

_LARGEST_BATCH_CELLS = 1 << 24  # steps times states
_BATCH_SEQUENCES = 64  # enough to fill the lanes


class Batch(NamedTuple):
    """Consecutive sequences that one step of a map takes."""

    steps: slice  # their steps, among those of all sequences
    members: NDArray[np.int64]  # the numbers of those that are not empty, the longest first
    sequences: Sequences  # the members, with `first` counted from the start of `steps`


class Observations:
    """Checked sequences, laid end to end.

    A step is a symbol, or a row of log-likelihoods if the model has no emissions. The sequences' form is remembered:
    a "single" one, a "list", a "stack" of equally long ones, or "joined" in one array.
    """

    def __init__(self, model: Model, given: Any, lengths: ArrayLike | None) -> None:
        self._states = len(model.start)
        self._is_discrete = model.emissions is not None
        self._form = "single"
        steps, sizes = self._parse(given)
        if lengths is not None:
            sizes = self._checked_lengths(lengths, len(steps))
            self._form = "joined"
        self.lengths = sizes
        self.starts = ragged.offsets(sizes)
        if model.emissions is None:
            self.symbols = np.arange(len(steps))
            self.likelihoods = self._checked_likelihoods(steps)
        else:
            self.symbols = self._checked_symbols(steps, model.emissions.shape[1])

    def log_table(self, model: Model) -> Floats:
        """`Sequences.emissions`, in logarithms."""
        if model.emissions is None:
            return self._padded_likelihoods
        with np.errstate(divide="ignore"):
            return emission_table(np.log(model.emissions))

    @cached_property
    def _padded_likelihoods(self) -> Floats:
        return emission_table(self.likelihoods.T)

    def map(self, step: Callable[[Batch], T], emissions: Floats, runtime: flow.Runtime, cells: int) -> Iterator[T]:
        """Runs a portable step for each batch of about `cells` steps times states."""
        seconds = estimated_seconds(self._states, len(self.symbols))
        return runtime.map(step, self._batches(emissions, cells), portable=True, seconds=seconds)

    def _batches(self, emissions: Floats, cells: int) -> Iterator[Batch]:
        """A batch passes `cells` where that is needed to fill the lanes. The cut depends on the input alone."""
        first = 0
        while first < len(self.lengths):
            limits = (self.starts[first] + size // self._states for size in (cells, _LARGEST_BATCH_CELLS))
            usual, most = (self.starts.searchsorted(limit, "right") - 1 for limit in limits)
            last = max(usual, min(first + _BATCH_SEQUENCES, most), first + 1)
            lengths = self.lengths[first:last]
            steps = slice(self.starts[first], self.starts[last])
            keys = ~lengths.astype(np.uint16) if lengths.max() < 2**16 else -lengths  # short keys get a radix sort
            members = first + keys.argsort(kind="stable")[: np.count_nonzero(lengths)]
            if len(members):
                places = self.starts[members] - steps.start
                yield Batch(steps, members, Sequences(emissions, self.symbols[steps], places, self.lengths[members]))
            first = last

    def steps_of(self, sequences: slice) -> NDArray[Any]:
        """The symbols or log-likelihoods of some sequences, end to end."""
        whole = self.symbols if self._is_discrete else self.likelihoods
        return whole[self.starts[sequences.start] : self.starts[sequences.stop]]

    def mark_impossible(self, values: NDArray[Any], log_p: Floats, mark: float) -> None:
        """Overwrites the values for the steps of the sequences that the model can't emit."""
        if log_p.min(initial=0) == -np.inf:
            values[np.repeat(np.isinf(log_p), self.lengths)] = mark

    def per_step(self, values: NDArray[Any]) -> Any:
        """Values for all the steps, in the form in which the sequences were given."""
        if self._form == "list":
            return [values[first:last] for first, last in pairwise(self.starts.tolist())]
        return values.reshape(*self._stack_shape, *values.shape[1:]) if self._form == "stack" else values

    def per_sequence(self, values: Floats) -> Any:
        """Values for all the sequences, or a number if one sequence was given by itself."""
        return float(values[0]) if self._form == "single" else values

    def _parse(self, given: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Finds the form of what was given, and returns all its steps and each sequence's length."""
        axes = 1 if self._is_discrete else 2
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InputError(f"sequences must be arrays of numbers, not {type(given).__name__}")
        if hasattr(given, "__array__") and (array := np.asarray(given)).dtype != object:
            if array.ndim == axes + 1 and not (self._is_discrete and array.shape[1] == 1):
                self._form = "stack"
                self._stack_shape = array.shape[:2]
                count, length, *step = array.shape
                return array.reshape(count * length, *step), np.full(count, length)
            return self._concatenated([array])
        parts = list(given)
        if parts and np.ndim(parts[0]) == axes - 1 and np.size(parts[0]) and not isinstance(parts[0], str | bytes):
            return self._concatenated([parts])
        self._form = "list"
        return self._concatenated(parts)

    def _concatenated(self, parts: list[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        step = () if self._is_discrete else (self._states,)
        try:
            lengths = np.fromiter(map(len, parts), np.int64, len(parts))
            filled = parts if lengths.all() else [part for part in parts if len(part)]
            filled = filled or [np.empty((0, *step))]
            steps = np.concatenate(filled) if len(filled) > 1 else np.asarray(filled[0])
            steps = steps[:, 0] if self._is_discrete and steps.shape[1:] == (1,) else steps  # hmmlearn's column
            if steps.shape[1:] == step and steps.dtype.kind in "biuf":
                return steps, lengths
        except (TypeError, ValueError):
            pass
        wanted = f"log-likelihoods of the shape steps x {self._states}" if step else "a row of whole numbers"
        culprit = next((number for number, part in enumerate(parts) if not _has_steps(part, step)), 0)
        raise InputError(f"sequence {culprit} must be {wanted}")

    def _checked_lengths(self, given: ArrayLike, steps: int) -> NDArray[np.int64]:
        lengths = np.asarray(given)
        if self._form != "single":
            raise InputError("lengths is for sequences that are joined in one array, but these are given separately")
        if lengths.ndim != 1 or (len(lengths) and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
            raise InputError("lengths must be a row of whole numbers, none of them negative")
        if lengths.sum() != steps:
            raise InputError(f"lengths adds up to {int(lengths.sum()):,}, but there are {steps:,} steps")
        return lengths.astype(np.int64)

    def _checked_symbols(self, steps: NDArray[Any], count: int) -> NDArray[np.int64]:
        with np.errstate(invalid="ignore"):
            symbols = np.ascontiguousarray(steps, np.int64)
        # As an unsigned number, a negative symbol is too large.
        if symbols.view(np.uint64).max(initial=0) >= count or (steps.dtype.kind == "f" and (symbols != steps).any()):
            at = np.argmax((symbols.view(np.uint64) >= count) | (symbols != steps))
            raise InputError(f"{self._place(at)} is {steps[at]}, but the symbols of the emissions are 0 to {count - 1}")
        return symbols

    def _checked_likelihoods(self, steps: NDArray[Any]) -> Floats:
        table = np.ascontiguousarray(steps, np.float64)
        if not table.max(initial=0) < np.inf:
            at = np.argmin(table < np.inf)
            raise InputError(f"{self._place(at // self._states)} has the log-likelihood {table.flat[at]}")
        return table

    def _place(self, step: Any) -> str:
        sequence = np.searchsorted(self.starts, step, "right") - 1
        return f"step {step - self.starts[sequence]} of sequence {sequence}"


def _has_steps(part: Any, step: tuple[int, ...]) -> bool:
    """Whether `part` is a sequence of numbers whose steps have the shape `step`."""
    try:
        array = np.asarray(part)
    except ValueError:
        return False
    return array.shape == (0,) or (array.ndim > 0 and array.shape[1:] == step and array.dtype.kind in "biuf")
