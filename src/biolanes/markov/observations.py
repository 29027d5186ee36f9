"""The sequences that a caller gives, laid end to end, and results put back into the same form."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, ragged
from biolanes import lanes as ln
from biolanes.errors import InputError
from biolanes.flow import arrays
from biolanes.lanes import memory
from biolanes.markov.checks import Floats
from biolanes.markov.families import Family, exponentiate
from biolanes.markov.kernels.layout import PADDING, Sequences
from biolanes.markov.model import Model, check_steps, estimated_seconds, width_of

T = TypeVar("T")

_LARGEST_BATCH_CELLS = 1 << 24  # steps times states
_BATCHES_PER_THREAD = 8  # whose results are held at once
_DEVICE_CELLS = 1 << 23
_LARGEST_DEVICE_CELLS = 1 << 28
_LARGEST_FEATURE = 1e150  # whose square is finite


class Batch(NamedTuple):
    """Consecutive sequences that one step of a map takes."""

    steps: slice  # their steps, among those of all sequences
    members: NDArray[np.int64]  # the numbers of those that are not empty, the longest first
    first: NDArray[np.int64]  # each member's first step, counted from the start of `steps`
    length: NDArray[np.int64]


def warps_wanted() -> int:
    """The warps that a launch must have to fill the GPU that this step is on, or 0 on the CPU."""
    return flow.least_items() if ln.current_target().threads > 1 and flow.current_device() is not None else 0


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
        self._thread = threading.local()
        self._numbers = np.arange(0)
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

    def scratch(self, *shape: int) -> Floats:
        """Uninitialised memory that lasts until the calling step ends. Fresh pages take as long as the kernels do."""
        block = memory.borrow(8 * math.prod(shape))
        self._thread.borrowed.append(block)
        return np.ndarray(shape, np.float64, block)

    def _returning_scratch(self, step: Callable[[Batch], T]) -> Callable[[Batch], T]:
        @functools.wraps(step)
        def run(batch: Batch) -> T:
            self._thread.borrowed = []
            result = step(batch)
            for block in reversed(self._thread.borrowed):  # so the next step borrows each for the same purpose
                memory.give_back(block)
            return result

        return run

    def _table(self, steps: int) -> tuple[Floats, Floats]:
        """A flat table for `Sequences.emissions`, and its rows."""
        table = self.scratch(steps * self._states + PADDING)
        table[-PADDING:] = 0
        return table, table[:-PADDING].reshape(steps, self._states)

    def _log_likelihoods(self, model: Model, batch: Batch) -> Floats:
        """A flat table with a row for each step, for a model that has no table of symbols."""
        steps = self.steps[batch.steps]
        table, logs = self._table(len(steps))
        if not isinstance(model.emissions, Family):
            logs[:] = steps
            return table
        model.emissions.log_likelihoods(steps, logs)
        if self.missing is not None:
            logs[self.missing[batch.steps]] = 0
        return table

    def likelihoods(self, model: Model, batch: Batch) -> tuple[Floats, Floats]:
        """A flat table of each step's likelihoods divided by their largest, and the logarithms of those divisors."""
        steps = self.steps[batch.steps]
        table, rows = self._table(len(steps))
        log_scales = self.scratch(len(steps))
        if isinstance(model.emissions, Family):
            model.emissions.likelihoods(steps, rows, log_scales)
        else:
            rows[:] = steps
            exponentiate(rows, log_scales)
        if self.missing is not None:
            rows[self.missing[batch.steps]] = 1
            log_scales[self.missing[batch.steps]] = 0
        return table, log_scales

    def sequences(self, batch: Batch, table: Any) -> Sequences:
        """The batch for a kernel. The table has a row for each symbol or, if there are none, for each of its steps."""
        symbols = self.steps[batch.steps]
        if self._step_shape:
            numbers = self._numbers
            if len(numbers) < len(symbols):
                numbers = self._numbers = np.arange(len(symbols))
            symbols = numbers[: len(symbols)]
        return Sequences(table, symbols, batch.first, batch.length)

    def in_logs(self, model: Model, batch: Batch, log_table: Floats | None) -> Sequences:
        """`sequences`, with the log-likelihoods of the batch's steps if there is no table of symbols."""
        return self.sequences(batch, self._log_likelihoods(model, batch) if log_table is None else log_table)

    def map(self, step: Callable[[Batch], T], runtime: flow.Runtime, cells: int, fewest: int = 64) -> Iterator[T]:
        """Runs a step for each batch of about `cells` steps times states. A device is offered those that fill it."""
        step = self._returning_scratch(step)
        first = 0
        if runtime.has_devices and (ends := self._ends_for_device()):
            yield from runtime.map(step, itertools.starmap(self._batch, itertools.pairwise([0, *ends])), portable=True)
            first = ends[-1]
        batches = self._batches(first, cells, fewest)
        while some := list(itertools.islice(batches, _BATCHES_PER_THREAD * runtime.threads)):
            seconds = estimated_seconds(self._states, some[-1].steps.stop - some[0].steps.start, self._width)
            if 2 * len(some) > runtime.threads:  # then sharing each batch's launches too would only take the GIL
                yield from flow.each(step, some, seconds=seconds)
            else:
                yield from runtime.map(step, some, seconds=seconds)

    def in_turn(self, step: Callable[[Batch], T], cells: int) -> Iterator[T]:
        """Like `map`, with one batch after another, for a step whose launches keep all the threads busy."""
        return map(self._returning_scratch(step), self._batches(0, cells, 1))

    def _last_within(self, first: int, cells: int) -> int:
        return int(self.starts.searchsorted(self.starts[first] + cells // self._states, "right")) - 1

    def _ends_for_device(self) -> list[int]:
        """Where the batches end that have a sequence for each of the device's warps, and that fit its memory."""
        least = max(flow.least_items(), 1)
        (filled,) = self.lengths.nonzero()
        ends = []
        taken = 0
        while len(filled) - taken >= least:
            first = filled[taken]
            reach = max(taken + least, int(filled.searchsorted(self._last_within(first, _DEVICE_CELLS))))
            taken = reach if len(filled) - reach >= least else len(filled)
            if filled[taken - 1] >= self._last_within(first, _LARGEST_DEVICE_CELLS):
                flow.kept_on_cpu("the sequences are too long for it")
                break
            ends.append(int(filled[taken - 1]) + 1)
        if len(filled) < least:
            flow.kept_on_cpu(f"it takes {least:,} sequences to fill it")
        return ends

    def _batches(self, first: int, cells: int, fewest: int) -> Iterator[Batch]:
        """Batches of about `cells` steps times states, or larger ones if they need that to have `fewest` sequences.

        The cut depends on the input alone.
        """
        while first < len(self.lengths):
            most = self._last_within(first, _LARGEST_BATCH_CELLS)
            last = max(self._last_within(first, cells), min(first + fewest, most), first + 1)
            if self.starts[last] > self.starts[first]:
                yield self._batch(first, last)
            first = last

    def _batch(self, first: int, last: int) -> Batch:
        lengths = self.lengths[first:last]
        steps = slice(self.starts[first], self.starts[last])
        keys = ~lengths.astype(np.uint16) if lengths.max() < 2**16 else -lengths  # short keys get a radix sort
        members = first + keys.argsort(kind="stable")[: np.count_nonzero(lengths)]
        return Batch(steps, members, self.starts[members] - steps.start, self.lengths[members])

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
            return [values[first:last] for first, last in itertools.pairwise(self.starts.tolist())]
        return values.reshape(*self._stack_shape, *values.shape[1:]) if self._form == "stack" else values

    def per_sequence(self, values: Floats) -> Any:
        """Values for all the sequences, or a number if one sequence was given by itself."""
        return float(values[0]) if self._form == "single" else values

    def _parse(self, given: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Finds the form of what was given, and returns all its steps and each sequence's length."""
        if arrays.device_of(given, *(given[:1] if isinstance(given, list | tuple) else ())):
            raise InputError("the sequences are in a GPU's memory, and markov takes NumPy's arrays")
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
            if not {list, tuple}.isdisjoint(map(type, filled)):
                filled = list(map(_with_masks, filled))
            join = np.ma.concatenate if _has_masked_arrays(filled) else np.concatenate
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
        rows = arrays.put(np.asarray(steps), np.float64)
        if rows.size and not np.abs(arrays.extremes(rows)).max() < _LARGEST_FEATURE:
            at = (np.abs(rows) < _LARGEST_FEATURE).argmin()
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
        is_ready = steps.dtype == np.int64 and steps.flags.c_contiguous
        symbols = np.asarray(steps) if is_ready else np.empty(len(steps), np.int64)

        def are_symbols(out: NDArray[np.int64], given: NDArray[Any]) -> bool:
            if not is_ready:
                with np.errstate(invalid="ignore"):
                    out[:] = given
            # As an unsigned number, a negative symbol is too large.
            return out.view(np.uint64).max(initial=0) < count and (given.dtype.kind != "f" or (out == given).all())

        if not all(flow.by_rows(are_symbols, symbols, steps)):
            at = np.argmax((symbols.view(np.uint64) >= count) | (symbols != steps))
            raise InputError(f"{self._place(at)} is {steps[at]}, but the symbols of the emissions are 0 to {count - 1}")
        return symbols

    def _checked_likelihoods(self, steps: NDArray[Any]) -> Floats:
        table = arrays.put(np.asarray(steps), np.float64)
        if table.size and not arrays.extremes(table)[1] < np.inf:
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


def _has_masked_arrays(values: Iterable[Any]) -> bool:
    return any(hasattr(kind, "filled") for kind in set(map(type, values)))


def _with_masks(sequence: Any) -> Any:
    """A list of masked steps becomes a masked array, since NumPy's own conversion would drop their masks."""
    return np.ma.stack(sequence) if isinstance(sequence, list | tuple) and _has_masked_arrays(sequence) else sequence


def _has_steps(part: Any, step: tuple[int, ...]) -> bool:
    """Whether `part` is a sequence of numbers whose steps have the shape `step`."""
    try:
        array = np.asarray(part)
    except ValueError:
        return False
    return array.shape == (0,) or (array.ndim > 0 and array.shape[1:] == step and array.dtype.kind in "biuf")
