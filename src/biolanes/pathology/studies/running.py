"""Running the cases of a study, in this process or in several, and gathering their outcomes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from biolanes import InputError, flow, ragged
from biolanes.pathology.choices import OpenChoiceError
from biolanes.pathology.comparison import Outcome, outcome_of
from biolanes.pathology.formats.opening import is_path
from biolanes.pathology.loading import runtime_for
from biolanes.pathology.options import CompareOptions
from biolanes.pathology.scores import metrics
from biolanes.pathology.scores.agreement import Totals
from biolanes.pathology.studies.cohorts import Case

LARGE_BYTES = 1 << 25
"""Files above this size keep every core busy by themselves, so they are compared one at a time, which bounds memory."""

# What an image costs one core
_INTERPRETER_SECONDS = 2e-3
_SECONDS_PER_BYTE = 4e-9
_COMPRESSION = 50
_COMPRESSED = re.compile(r"\.(png|tiff?|npz|mat|zip|gz|bz2|xz|zst)$", re.IGNORECASE)

_STEPS = 160
_LEAST_STEP_SECONDS = 0.015
_MOST_STEP_SECONDS = 0.2
_SAMPLE = 64


class Results(NamedTuple):
    """The outcomes of consecutive cases, together."""

    images: list[str]
    totals: list[Totals]
    formats: list[tuple[str, str]]  # of each image
    signs: list[tuple[str, str]]  # of each image
    warnings: list[str]
    failures: list[str]
    pairs: list[Any]


def gathered(cases: Sequence[Case], outcomes: Iterable[Outcome | str]) -> Results:
    """Joins the cases' outcomes. A case that failed has a message in place of one."""
    results = Results([], [], [], [], [], [], [])
    for case, outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, str):
            results.failures.append(outcome)
            continue
        results.images.extend(case.images)
        results.totals.append(outcome.totals)
        results.formats.extend([outcome.formats] * len(case.images))
        results.signs.extend([outcome.signs] * len(case.images))
        results.warnings.extend(outcome.warnings if case.inputs.prediction is not None else ())
        results.pairs.append(outcome.pairs)
    return results._replace(totals=[metrics.joined(results.totals)]) if len(results.totals) > 1 else results


def _outcome(case: Case, options: CompareOptions, pairs: bool) -> Outcome | str:
    if case.fault:
        return case.fault
    try:
        inputs = case.opened()
        with runtime_for(inputs, None):
            return outcome_of(inputs, options, case.images if pairs else None, case.roles)
    except InputError as error:
        if isinstance(error, OpenChoiceError):
            raise
        if len(case.images) > 1 or not any(map(is_path, case.inputs[:2])):  # the fault is that of a whole array
            raise
        return str(error)


def _bytes_of(source: Any) -> float:
    """Estimates a file's size when unpacked. A Zarr store counts as large."""
    if not is_path(source):
        return 0
    if not os.path.isfile(source):
        return 2 * LARGE_BYTES if os.path.isdir(source) else 0
    return os.path.getsize(source) * (_COMPRESSION if _COMPRESSED.search(os.fspath(source)) else 1)


def _in_steps(cases: Sequence[Case], options: CompareOptions, pairs: bool) -> Iterator[tuple[int, Results]]:
    """Yields the results of runs of cases, each with its number of cases."""

    def compare_cases(step: slice) -> tuple[int, Results]:
        own = cases[step]
        return len(own), gathered(own, [_outcome(case, options, pairs) for case in own])

    singly = [slice(number, number + 1) for number in range(len(cases))]
    if len(cases[0].images) > 1:
        yield from flow.map(compare_cases, singly)
        return
    sizes = [sum(map(_bytes_of, case.inputs[:2])) for case in cases[:: len(cases) // _SAMPLE + 1]]
    if max(sizes) > 2 * LARGE_BYTES:
        yield from map(compare_cases, singly)
        return
    each = _INTERPRETER_SECONDS + float(np.mean(sizes)) * _SECONDS_PER_BYTE
    step_seconds = min(max(each * len(cases) / _STEPS, _LEAST_STEP_SECONDS), _MOST_STEP_SECONDS)
    count = max(round(step_seconds / each), 1)
    yield compare_cases(singly[0])  # so that the processes inherit the readers and kernels that it loads
    steps = [slice(first, first + count) for first in range(1, len(cases), count)]
    with flow.Processes(compare_cases, seconds=each * len(cases), mostly_python=True) as workers:
        # Threads take turns in the interpreter, so only as many help as can meanwhile be in kernels.
        ahead = None if workers.forked else round(each / _INTERPRETER_SECONDS)
        yield from workers.map(compare_cases, steps, ahead=ahead)


def run_cases(cases: Sequence[Case], options: CompareOptions, pairs: bool, distributed: bool) -> Results:
    """Compares the cases in the current runtime. With `pairs`, their tables of pairs are kept."""
    steps = _in_steps(cases, options, pairs)
    if distributed:
        from biolanes.pathology.studies.distributed import compare_slides

        outcomes = compare_slides(cases, options, pairs)
        steps = ((1, gathered([case], [outcome])) for case, outcome in zip(cases, outcomes, strict=True))
    parts = []
    with flow.progress("Comparing", total=len(cases)) as bar:
        for count, results in steps:
            parts.append(results)
            bar.advance(count)
    return ragged.concatenate(parts)
