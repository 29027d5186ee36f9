"""A folder of model files, as KOfam, BUSCO and TIGRFAMs are distributed."""

import os
import re
import warnings
from collections.abc import Callable

from biolanes.errors import InputError, InputWarning
from biolanes.files import blaming
from biolanes.protein.records import Model

_MODEL_FILE = re.compile(r"(?is)[^.].*\.hmm[23]?(\.(gz|bz2|xz|zst))?")


def read_folder(folder: str, read_file: Callable[[str], list[Model]]) -> list[Model]:
    """The models of a folder's .hmm files, in the order of the files' names. Folders within it are not read."""
    with blaming(folder, "read"):
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if _MODEL_FILE.fullmatch(name)]
    if not paths:
        raise InputError(f"{folder}: is a folder with no .hmm files")
    models: list[Model] = []
    homes: dict[str, str] = {}
    repeated = []
    for path in paths:
        found = read_file(path)
        if models and found[0].alphabet != models[0].alphabet:
            raise InputError(
                f"{path}: has the {found[0].alphabet.name} alphabet, "
                f"but {paths[0]} has the {models[0].alphabet.name} alphabet"
            )
        repeated += [(path, model.name) for model in found if homes.setdefault(model.name, path) != path]
        models += found
    for path, name in repeated[:1]:
        warnings.warn(f"{path}: model {name} is also in {homes[name]}; both are used", InputWarning, stacklevel=2)
    return models
