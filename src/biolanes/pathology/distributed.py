"""The slides of a study as coarse steps, for a cluster or for checkpoints. Each step reads its own files."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from biolanes import InputError, flow
from biolanes.flow.coarse import distribute_cases
from biolanes.flow.coarse.files import with_paths, without_paths
from biolanes.pathology.comparison import CompareOptions, Outcome, outcome_of

Slide = tuple[str, str, Any]
"""The paths of the reference, the prediction and the regions, which may be None."""


def compare_slide(files: list[flow.File | None], options: CompareOptions, pairs: bool) -> Outcome:
    """Compares one slide, as a coarse step.

    The table of pairs is returned as bytes in Arrow's IPC format, because a checkpoint holds only plain data. Paths are
    taken out of the messages, so that a checkpoint still serves when the files have moved.
    """
    reference, prediction, within = (file and file.path for file in files)
    outcome = outcome_of(reference, prediction, within, options, pairs)
    outcome = _reworded(outcome, lambda text: without_paths(text, [file for file in files if file]))
    if outcome.pairs is None:
        return outcome
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, outcome.pairs.schema) as writer:
        writer.write_table(outcome.pairs)
    return outcome._replace(pairs=sink.getvalue().to_pybytes())


def compare_slides(slides: list[Slide | str], options: CompareOptions, pairs: bool) -> Iterator[Outcome | str]:
    """Yields each slide's outcome, or the message of its failure. A message among the slides is passed on."""
    if not all(isinstance(slide, str) or slide[2] is None or flow.File.can_be(slide[2]) for slide in slides):
        raise InputError("with a cluster or checkpoints, the regions to score within must be a file or a folder")
    regions: dict[str, flow.File] = {}  # so that regions which all share are digested once

    def arguments_of(slide: Slide | str) -> tuple[Any, ...]:
        if isinstance(slide, str):
            raise InputError(slide)
        within = slide[2] and regions.setdefault(slide[2], flow.File(slide[2]))
        return [flow.File(slide[0]), flow.File(slide[1]), within], options, pairs

    with closing(distribute_cases(compare_slide, arguments_of, slides)) as results:
        for slide, result in zip(slides, results, strict=True):
            if isinstance(slide, str):
                yield slide
            elif isinstance(result, InputError):
                message = _with_given_paths(str(result), slide)
                named = any(os.fspath(path) in message for path in slide if path)
                yield message if named else f"{slide[1]}: {message}"
            else:
                yield _received(result.value, slide)


def _with_given_paths(text: str, slide: Slide) -> str:
    """Replaces the absolute paths by which workers know files with those that the user gave."""
    for path in filter(None, slide):
        text = text.replace(os.path.abspath(path), os.fspath(path))
    return text


def _received(outcome: Outcome, slide: Slide) -> Outcome:
    """Restores the table of pairs and the paths that `compare_slide` encoded."""
    if outcome.pairs is not None:
        import pyarrow

        outcome = outcome._replace(pairs=pyarrow.ipc.open_stream(outcome.pairs).read_all())
    return _reworded(outcome, lambda text: with_paths(text, [path for path in slide if path]))


def _reworded(outcome: Outcome, reword: Callable[[str], str]) -> Outcome:
    """Applies `reword` to every text of an outcome that can name a file."""
    reference, prediction = map(reword, outcome.formats)
    warnings = list(map(reword, outcome.warnings))
    return outcome._replace(warnings=warnings, formats=(reference, prediction))
