"""The models that a caller gives to a program: a file's path, or models that were already read."""

import os
from collections.abc import Iterable
from typing import NoReturn

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.protein.formats.hmm.reading import read_models
from biolanes.protein.options import CUTOFFS
from biolanes.protein.records import Model

Models = FilePath | Model | Iterable[Model]


def models_of(models: Models, sequences: object) -> list[Model]:
    """Read the models of a file, or check those that were given. `sequences` is the program's other input."""
    if isinstance(models, str | os.PathLike):
        if models == sequences == "-":
            raise InputError("the models and the sequences can't both come from standard input")
        return read_models(models)
    listed = [models] if isinstance(models, Model) else list(models)
    if not all(isinstance(model, Model) for model in listed):
        raise TypeError("models must be a path, or models from protein.read_models")
    if not listed:
        raise InputError("there are no models to search with")
    if len(alphabets := {model.alphabet.name for model in listed}) > 1:
        raise InputError(f"the models must have one alphabet, not {' and '.join(sorted(alphabets))}")
    return listed


def source_of(models: Models) -> str:
    """The name by which error messages refer to the models."""
    return input_name(models) if isinstance(models, str | os.PathLike) else "models"


def refuse_lacking(source: str, cutoff: str, first: Model, lacking: int, models: int) -> NoReturn:
    """Raise the error for `lacking` of `models` models that lack the requested cutoff, of which `first` is one."""
    others = f", and neither have {lacking - 1} more of its {models} models" if lacking > 1 else ""
    raise InputError(f"{source}: model {first.name} has no {cutoff} ({CUTOFFS[cutoff]}) cutoff{others}")
