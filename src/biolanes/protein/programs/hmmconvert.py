"""hmmconvert: models in another of HMMER's formats."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from biolanes.errors import InputError
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.protein.formats.hmm.binary import model_binary
from biolanes.protein.formats.hmm.hmmer2_export import hmmer2_text
from biolanes.protein.formats.hmm.reading import model_batches
from biolanes.protein.formats.hmm.text import VERSIONS, model_text
from biolanes.protein.records import UNCALIBRATED, Model

FORMATS = ("text", "binary", "hmmer2")


def convert(
    models: FilePath | Model | Iterable[Model], output: FilePath, *, format: str = "text", version: str = "3/f"
) -> int:
    """Write models as HMMER 3.4's hmmconvert writes them, and return how many they were.

    Args:
        models: A file of models, or complete models: from `fetch`, or from `read_models` with `complete=True`.
        output: A path, or "-" for standard output.
        format: "text", "binary" or "hmmer2". For the first two, models that lack E-value parameters are calibrated.
        version: Of HMMER3's formats, from "3/a" to "3/f".
    """
    for keyword, value, choices in ("format", format, FORMATS), ("version", version, VERSIONS):
        if value not in choices:
            raise InputError(f"the {keyword} must be one of {', '.join(choices)}, not {value!r}")
    record: Callable[[Model], bytes] = hmmer2_text
    if format != "hmmer2":
        record = partial(model_text if format == "text" else model_binary, version=version)
    inputs = []
    if isinstance(models, str | os.PathLike):
        inputs.append(models)
        models = (model for batch in model_batches(models, complete=True) for model in batch)
    count = 0
    with open_output(output, kinds.MODELS, inputs=inputs) as stream:
        for model in [models] if isinstance(models, Model) else models:
            if model.calibration is UNCALIBRATED and format != "hmmer2":
                from biolanes.protein.pipeline.calibration import calibrated

                model = calibrated(model)
            stream.write(record(model))
            count += 1
    return count
