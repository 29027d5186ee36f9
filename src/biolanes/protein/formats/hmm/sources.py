"""The models that a caller gives to a program: a file's path, or models that were already read."""

import io
import os
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name, keeping
from biolanes.protein.formats.hmm.header import ModelError
from biolanes.protein.formats.hmm.reading import read_models
from biolanes.protein.options import CUTOFFS
from biolanes.protein.records import Model

Models = FilePath | Model | Iterable[Any]


def models_of(models: Models, sequences: object) -> list[Model]:
    """Read the models at one or more paths, or check those that were given. `sequences` is the other input."""
    if isinstance(models, str | os.PathLike):
        if models == sequences == "-":
            raise InputError("the models and the sequences can't both come from standard input")
        kept = keeping.shelf and keeping.shelf.get(("models", os.fspath(models)), [models], partial(_within, models))
        return kept or read_models(models)
    listed: list[Model] = []
    for each in models if isinstance(models, Iterable) else [models]:
        listed += models_of(each, sequences) if isinstance(each, str | os.PathLike) else [as_model(each)]
    if not listed:
        raise InputError("there are no models to search with")
    if len(alphabets := {model.alphabet.name for model in listed}) > 1:
        raise InputError(f"the models must have one alphabet, not {' and '.join(sorted(alphabets))}")
    return listed


def _within(path: FilePath, room: int) -> tuple[list[Model], int] | None:
    """The models of a file and their size in bytes, unless that is more than `room`."""
    if os.path.getsize(path) > 4 * room:  # their text is about four times as large
        return None
    models = read_models(path)
    size = sum(model.match.nbytes + model.transitions.nbytes for model in models)
    return (models, size) if size <= room else None


def as_model(model: Any) -> Model:
    """A model of biolanes as it is, or one of pyhmmer by way of HMMER's binary format, which keeps every bit."""
    if isinstance(model, Model):
        return model
    if not hasattr(model, "match_emissions"):
        raise TypeError(
            f"models must be a path, or models from protein.read_models or pyhmmer's HMMs, not {type(model).__name__}"
        )
    from biolanes.protein.formats.hmm.binary import parse_binary

    stream = io.BytesIO()
    model.write(stream, binary=True)
    try:
        return parse_binary(stream.getvalue(), 0, complete=True)[0]
    except ModelError as error:
        raise InputError(f"models: {error}") from None


def source_of(models: Models) -> str:
    """The name by which error messages refer to the models."""
    return input_name(models) if isinstance(models, str | os.PathLike) else "models"


def require_cutoff(models: list[Model], source: str, cutoff: str | None) -> None:
    """Refuse the models if a kind of cutoff was requested, and any of them lacks it."""
    if cutoff and (lacking := [model for model in models if cutoff not in model.cutoffs]):
        refuse_lacking(source, cutoff, lacking[0], len(lacking), len(models))


def refuse_lacking(source: str, cutoff: str, first: Model, lacking: int, models: int) -> NoReturn:
    """Raise the error for `lacking` of `models` models that lack the requested cutoff, of which `first` is one."""
    others = f", and neither have {lacking - 1} more of its {models} models" if lacking > 1 else ""
    raise InputError(f"{source}: model {first.name} has no {cutoff} ({CUTOFFS[cutoff]}) cutoff{others}")
