"""The slides of a study as coarse steps, for a cluster or for checkpoints. Each step reads its own files."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from biolanes import InputError, flow
from biolanes.flow.coarse import distribute_cases
from biolanes.flow.coarse.files import with_paths, without_paths
from biolanes.pathology.comparison import Inputs, Outcome, outcome_of
from biolanes.pathology.options import NEEDS_FOLDERS, CompareOptions
from biolanes.pathology.studies.cohorts import Case


def compare_slide(files: list[flow.File | None], options: CompareOptions, pairs: bool) -> Outcome:
    """Compares one slide, as a coarse step. `files` are the fields of its `Inputs`.

    The table of pairs is returned as bytes in Arrow's IPC format, because a checkpoint holds only plain data. Paths are
    taken out of the messages, so that a checkpoint still serves when the files have moved.
    """
    inputs = Case([], Inputs(*(file and file.path for file in files))).opened()
    outcome = outcome_of(inputs, options, () if pairs else None)
    outcome = _reworded(outcome, lambda text: without_paths(text, [file for file in files if file]))
    if outcome.pairs is None:
        return outcome
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, outcome.pairs.schema) as writer:
        writer.write_table(outcome.pairs)
    return outcome._replace(pairs=sink.getvalue().to_pybytes())


def compare_slides(cases: Sequence[Case], options: CompareOptions, pairs: bool) -> Iterator[Outcome | str]:
    """Yields each slide's outcome, or the message of its failure."""
    for inputs in (case.inputs for case in cases):
        if not all(source is None or isinstance(source, str | os.PathLike) for source in inputs[:2]):
            raise InputError(NEEDS_FOLDERS)
        if not all(source is None or flow.File.can_be(source) for source in inputs[2:]):
            raise InputError("with a cluster or checkpoints, the regions to score within must be a file or a folder")
    shared_file = cache(flow.File)  # so that regions which all share are digested once

    def arguments_of(case: Case) -> tuple[Any, ...]:
        if case.fault:
            raise InputError(case.fault)
        return [path and shared_file(path) for path in case.inputs], options, pairs

    with closing(distribute_cases(compare_slide, arguments_of, cases)) as results:
        for case, result in zip(cases, results, strict=True):
            paths = [os.fspath(path) for path in case.inputs if path]
            if not isinstance(result, InputError):
                yield _received(result.value, case.images[0], paths)
                continue
            message = str(result)
            for path in paths:  # workers know files by their absolute paths
                message = message.replace(os.path.abspath(path), path)
            yield message if case.fault or any(path in message for path in paths) else f"{case.roles[1]}: {message}"


def _received(outcome: Outcome, image: str, paths: list[str]) -> Outcome:
    """Restores the table of pairs and the paths that `compare_slide` encoded."""
    if outcome.pairs is not None:
        import pyarrow

        from biolanes.pathology.formats.pair_tables import labelled

        outcome = outcome._replace(pairs=labelled(pyarrow.ipc.open_stream(outcome.pairs).read_all(), "image", image))
    return _reworded(outcome, lambda text: with_paths(text, paths))


def _reworded(outcome: Outcome, reword: Callable[[str], str]) -> Outcome:
    """Applies `reword` to every text of an outcome that can name a file."""
    reference, prediction = map(reword, outcome.formats)
    warnings = list(map(reword, outcome.warnings))
    return outcome._replace(warnings=warnings, formats=(reference, prediction))
