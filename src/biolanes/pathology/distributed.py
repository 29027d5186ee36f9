"""The slides of a study as coarse steps, for a cluster or for checkpoints. Each step reads its own files."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from biolanes import InputError, flow
from biolanes.flow.coarse import distribute_cases
from biolanes.flow.coarse.files import with_paths, without_paths
from biolanes.pathology.comparison import Settings
from biolanes.pathology.studies import _Outcome, _outcome

Slide = tuple[str, str, Any]
"""The paths of the reference, the prediction and the regions, which may be None."""


def compare_slide(files: list[flow.File | None], settings: Settings, pairs: bool) -> _Outcome:
    """The table of pairs comes as bytes in Arrow's own format, since a checkpoint holds only plain data."""
    reference, prediction, within = (file and file.path for file in files)
    outcome = _outcome(reference, prediction, within, settings, pairs)
    outcome = _reworded(outcome, lambda text: without_paths(text, [file for file in files if file]))
    if outcome.pairs is None:
        return outcome
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, outcome.pairs.schema) as writer:
        writer.write_table(outcome.pairs)
    return outcome._replace(pairs=sink.getvalue().to_pybytes())


def compare_slides(slides: list[Slide | str], settings: Settings, pairs: bool) -> Iterator[_Outcome | str]:
    """Each slide's outcome, or why it has none. One that is given as such a reason is passed on."""
    if not all(isinstance(slide, str) or slide[2] is None or flow.File.can_be(slide[2]) for slide in slides):
        raise InputError("with a cluster or checkpoints, the regions to score within must be a file or a folder")
    regions: dict[str, flow.File] = {}  # so that regions which all share are digested once

    def arguments_of(slide: Slide | str) -> tuple[Any, ...]:
        if isinstance(slide, str):
            raise InputError(slide)
        within = slide[2] and regions.setdefault(slide[2], flow.File(slide[2]))
        return [flow.File(slide[0]), flow.File(slide[1]), within], settings, pairs

    with closing(distribute_cases(compare_slide, arguments_of, slides)) as results:
        for slide, result in zip(slides, results, strict=True):
            if isinstance(slide, str):
                yield slide
            elif isinstance(result, InputError):
                message = _as_given(str(result), slide)
                named = any(os.fspath(path) in message for path in slide if path)
                yield message if named else f"{slide[1]}: {message}"
            else:
                yield _received(result.value, slide)


def _as_given(text: str, slide: Slide) -> str:
    """Workers know files by their absolute paths."""
    for path in filter(None, slide):
        text = text.replace(os.path.abspath(path), os.fspath(path))
    return text


def _received(outcome: _Outcome, slide: Slide) -> _Outcome:
    if outcome.pairs is not None:
        import pyarrow

        outcome = outcome._replace(pairs=pyarrow.ipc.open_stream(outcome.pairs).read_all())
    return _reworded(outcome, lambda text: with_paths(text, [path for path in slide if path]))


def _reworded(outcome: _Outcome, reword: Callable[[str], str]) -> _Outcome:
    """With `reword` applied to all the text that can name a file."""
    reference, prediction = map(reword, outcome.formats)
    said = list(map(reword, outcome.warnings))
    return outcome._replace(warnings=said, formats=(reference, prediction))
