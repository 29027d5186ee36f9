"""The sequences that a caller gives, laid end to end, and results put back into the same form."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, ragged
from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.markov.checks import Floats
from biolanes.markov.families import Family, new_logs
from biolanes.markov.kernels.layout import Sequences
from biolanes.markov.model import Model, check_steps, estimated_seconds, width_of

T = TypeVar("T")

_LARGEST_BATCH_CELLS = 1 << 24  # steps times states
_LARGEST_FEATURE = 1e150  # whose square is finite


class Batch(NamedTuple):
    """Consecutive sequences that one step of a map takes."""

    steps: slice  # their steps, among those of all sequences
    members: NDArray[np.int64]  # the numbers of those that are not empty, the longest first
    first: NDArray[np.int64]  # each member's first step, counted from the start of `steps`
    length: NDArray[np.int64]


class Observations:
    """Checked sequences, laid end to end.

    A step is a symbol, a row of features for a `Family`, or a row of log-likelihoods if the model has no emissions. The
    sequences' form is remembered: a "single" one, a "list", a "stack" of equally long ones, or "joined" in one array.

    Attributes:
        steps: The symbols or the rows. A missing step has the symbol after the last one, or a row of zeros.
        missing: Which steps were masked, or None if none was.
    """

    def __init__(self, model: Model, given: Any, lengths: ArrayLike | None) -> None:
        emissions = model.emissions
        self._states = len(model.start)
        self._width = width_of(model)
        self._step_shape: tuple[int, ...] = (self._states,)
        if emissions is not None:
            self._step_shape = (emissions.features,) if isinstance(emissions, Family) else ()
        self._row_name = "log-likelihoods" if emissions is None else "numbers"
        self._takes_numbers = emissions is not None and self._step_shape in ((), (1,))
        self._form = "single"
        self._scratch = threading.local()
        steps, sizes = self._parse(given)
        if lengths is not None:
            sizes = self._checked_lengths(lengths, len(steps))
            self._form = "joined"
        self.lengths = sizes
        self.starts = ragged.offsets(sizes)
        check_steps(model, sizes.max(initial=0))
        self.missing = self._missing_steps(steps)
        steps = steps.filled(0) if hasattr(steps, "filled") else steps
        if emissions is None:
            self.steps: NDArray[Any] = self._checked_likelihoods(steps)
        elif isinstance(emissions, Family):
            self.steps = self._checked_features(steps, emissions)
        else:
            self.steps = self._checked_symbols(steps, emissions.shape[1])
            if self.missing is not None:
                self.steps = np.where(self.missing, emissions.shape[1], self.steps)

    def scratch(self, make: Callable[..., NDArray[Any]], *arguments: Any) -> NDArray[Any]:
        """`make(*arguments)`, or what it gave this thread last time. Fresh memory takes as long as the kernels do."""
        kept = vars(self._scratch)
        key = make.__name__
        if kept.get(key, (None,))[0] != arguments or ln.current_target().threads > 1:
            kept[key] = arguments, make(*arguments)
        return kept[key][1]

    def log_likelihoods(self, model: Model, batch: Batch) -> Floats:
        """The batch's (steps, states) from `new_logs`, for a model that has no table of symbols."""
        rows = self.steps[batch.steps]
        logs = self.scratch(new_logs, len(rows), self._states)
        if not isinstance(model.emissions, Family):
            return np.positive(rows, out=logs)
        model.emissions.log_likelihoods(rows, logs)
        if self.missing is not None:
            logs[self.missing[batch.steps]] = 0
        return logs

    def sequences(self, batch: Batch, table: Any) -> Sequences:
        """The batch for a kernel. The table has a row for each symbol or, if there are none, for each of its steps."""
        steps = self.steps[batch.steps]
        return Sequences(
            table, self.scratch(np.arange, len(steps)) if self._step_shape else steps, batch.first, batch.length
        )

    def in_logs(self, model: Model, batch: Batch, log_table: Floats | None) -> Sequences:
        """`sequences`, with the log-likelihoods of the batch's steps if there is no table of symbols."""
        table: Any = self.log_likelihoods(model, batch).base if log_table is None else log_table
        return self.sequences(batch, table)

    def map(self, step: Callable[[Batch], T], runtime: flow.Runtime, cells: int, fewest: int = 64) -> Iterator[T]:
        """Runs a portable step for each batch of about `cells` steps times states."""
        seconds = estimated_seconds(self._states, len(self.steps), self._width)
        return runtime.map(step, self._batches(cells, fewest), portable=True, seconds=seconds)

    def _batches(self, cells: int, fewest: int) -> Iterator[Batch]:
        """A batch passes `cells` to have `fewest` sequences for the lanes. The cut depends on the input alone."""
        first = 0
        while first < len(self.lengths):
            limits = (self.starts[first] + size // self._states for size in (cells, _LARGEST_BATCH_CELLS))
            usual, most = (self.starts.searchsorted(limit, "right") - 1 for limit in limits)
            last = max(usual, min(first + fewest, most), first + 1)
            lengths = self.lengths[first:last]
            steps = slice(self.starts[first], self.starts[last])
            keys = ~lengths.astype(np.uint16) if lengths.max() < 2**16 else -lengths  # short keys get a radix sort
            members = first + keys.argsort(kind="stable")[: np.count_nonzero(lengths)]
            if len(members):
                yield Batch(steps, members, self.starts[members] - steps.start, self.lengths[members])
            first = last

    def steps_of(self, sequences: slice) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The steps of some sequences, end to end, and which of them are missing."""
        at = slice(self.starts[sequences.start], self.starts[sequences.stop])
        return self.steps[at], None if self.missing is None else self.missing[at]

    def observed(self) -> NDArray[Any]:
        """All the steps that are not missing."""
        return self.steps if self.missing is None else self.steps[~self.missing]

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
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InputError(f"sequences must be arrays of numbers, not {type(given).__name__}")
        axes = len(self._step_shape) + 1
        if hasattr(given, "__array__") and (array := _array(given)).dtype != object:
            if self._takes_numbers and array.ndim == 2:
                axes = 2 if array.shape[1] == 1 else 1  # hmmlearn's column is one sequence
            if array.ndim == axes + 1:
                self._form = "stack"
                self._stack_shape = array.shape[:2]
                count, length, *step = array.shape
                return self._concatenated([array.reshape(count * length, *step)])[0], np.full(count, length)
            return self._concatenated([array])
        parts = list(given)
        if parts and np.size(parts[0]) and not isinstance(parts[0], str | bytes):
            is_row = np.shape(parts[0]) == self._step_shape
            if is_row or (self._takes_numbers and not np.ndim(parts[0])):
                return self._concatenated([parts])
        self._form = "list"
        return self._concatenated(parts)

    def _concatenated(self, parts: list[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        step = self._step_shape
        try:
            lengths = np.fromiter(map(len, parts), np.int64, len(parts))
            filled = parts if lengths.all() else [part for part in parts if len(part)]
            filled = filled or [np.empty((0, *step))]
            join = (
                np.ma.concatenate if any(hasattr(kind, "filled") for kind in set(map(type, filled))) else np.concatenate
            )
            steps = join(filled) if len(filled) > 1 else _array(filled[0])
            if self._takes_numbers and steps.shape[1:] in ((), (1,)):
                steps = steps.reshape(len(steps), *step)
            if steps.shape[1:] == step and steps.dtype.kind in "biuf":
                return steps, lengths
        except (TypeError, ValueError):
            pass
        wanted = f"{self._row_name} of the shape steps x {step[0]}" if step else "a row of whole numbers"
        culprit = next((number for number, part in enumerate(parts) if not _has_steps(part, step)), 0)
        raise InputError(f"sequence {culprit} must be {wanted}")

    def _missing_steps(self, steps: Any) -> NDArray[np.bool_] | None:
        if not hasattr(steps, "filled") or not steps.mask.any():
            return None
        masks = steps.mask.reshape(len(steps), -1)
        missing = masks.all(axis=1)
        if (is_partial := masks.any(axis=1) & ~missing).any():
            hint = "mask all of a step or none of it, as numpy.ma.mask_rows does"
            raise InputError(f"{self._place(is_partial.argmax())} is partly masked; {hint}")
        return missing

    def _checked_features(self, steps: NDArray[Any], family: Family) -> Floats:
        rows = np.ascontiguousarray(steps, np.float64)
        if not (is_usable := np.abs(rows) < _LARGEST_FEATURE).all():
            at = is_usable.argmin()
            hint = "; to skip such steps, mask them with numpy.ma.masked_invalid"
            raise InputError(f"{self._place(at // family.features)} has {rows.flat[at]}{hint}")
        if (is_wrong := family.check_observations(rows)) is not None and is_wrong.any():
            at = is_wrong.argmax()
            raise InputError(f"{self._place(at // family.features)} has {rows.flat[at]}, which is not a count")
        return rows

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


def _array(given: Any) -> NDArray[Any]:
    """A masked array stays one. A data frame of nullable numbers, which NumPy takes as objects, becomes floats."""
    if hasattr(given, "iloc") and given.ndim == 2 and all(dtype.kind in "biuf" for dtype in given.dtypes):
        return given.to_numpy(np.float64, na_value=np.nan)
    return given if isinstance(given, np.ndarray) and hasattr(given, "filled") else np.asarray(given)


def _has_steps(part: Any, step: tuple[int, ...]) -> bool:
    """Whether `part` is a sequence of numbers whose steps have the shape `step`."""
    try:
        array = np.asarray(part)
    except ValueError:
        return False
    return array.shape == (0,) or (array.ndim > 0 and array.shape[1:] == step and array.dtype.kind in "biuf")
