"""hmmfetch: models from a file by name or accession, through an index if it has one."""

import mmap
import os
import re
import warnings
from collections.abc import Iterable, Iterator

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name, open_input, open_output
from biolanes.protein.formats.model_binary import mapped, parse_binary
from biolanes.protein.formats.model_header import ModelError
from biolanes.protein.formats.model_index import Index, Indexed, Key, index_bytes, is_current
from biolanes.protein.formats.model_record import parse_models
from biolanes.protein.formats.models import BINARY_MARK, model_entries
from biolanes.protein.records import Model

_RECORD_END = re.compile(rb"[\r\n][ \t]*//")


def fetch(path: FilePath, keys: str | Iterable[str]) -> list[Model]:
    """The complete models that have these names or accessions.

    >>> [model.name for model in fetch("examples/models.hmm", "fn3")]
    ['fn3']

    As in HMMER, they come in the order of the keys if the file is pressed or indexed, and otherwise in the file's.

    Raises:
        InputError: Some key is not in the file.
    """
    return list(fetched(path, [keys] if isinstance(keys, str) else list(keys), lenient=False))


def fetched(path: FilePath, keys: list[str], *, lenient: bool) -> Iterator[Model]:
    """`fetch`, a model at a time. If `lenient`, keys that a file without an index lacks give only a warning."""
    name = os.fspath(path)
    if is_current(name, [f"{name}.h3i", f"{name}.h3m"], "hmmpress -f"):
        return _look_up(f"{name}.h3m", f"{name}.h3i", keys)
    if is_current(name, [f"{name}.ssi"], "hmmfetch --index"):
        return _look_up(name, f"{name}.ssi", keys)
    return _read_through(name, keys, lenient)


def write_index(path: FilePath) -> Indexed:
    """Write `path` with .ssi added. An index that is older than the file is replaced; a current one is refused."""
    name = os.fspath(path)
    with open_input(name) as stream:
        if name == "-" or stream.size is None:
            raise InputError(f"{stream.name}: only a regular file that is not compressed can be indexed")
    if os.path.exists(f"{name}.ssi") and os.stat(f"{name}.ssi").st_mtime >= os.stat(name).st_mtime:
        raise InputError(f"{name}.ssi exists already; remove it to make a new one")
    keys = [Key(*entry[:3]) for entry in model_entries(name)]
    with open_output(f"{name}.ssi") as file:
        file.write(index_bytes(keys, name))
    return Indexed.of(keys)


def _absence(path: str, missing: list[str]) -> str:
    others = f", nor {len(missing) - 1} more of the keys" if missing[1:] else ""
    return f"{input_name(path)}: has no model with the name or accession {missing[0]}{others}"


def _look_up(path: str, index_path: str, keys: list[str]) -> Iterator[Model]:
    index = Index(index_path)
    offsets = [index.offset(key) for key in keys]
    if missing := [key for key, offset in zip(keys, offsets, strict=True) if offset is None]:
        raise InputError(_absence(path, missing))
    data = mapped(path)
    for key, offset in zip(keys, offsets, strict=True):
        assert offset is not None
        try:
            model = _model_at(data, offset)
        except ModelError as error:
            raise InputError(f"{path}, byte {offset}, where {index_path} places {key}: {error}") from None
        if key not in (model.name, model.accession):
            raise InputError(f"{index_path}: places {key} where {path} has {model.name}; remove it, or make it anew")
        yield model


def _model_at(data: mmap.mmap | bytes, offset: int) -> Model:
    if data[offset + 1 : offset + 4] == BINARY_MARK:
        return parse_binary(data, offset, complete=True)[0]
    end = _RECORD_END.search(data, offset)
    text = data[offset : end.end() if end else offset].replace(b"\r", b"\n")
    if not (models := parse_models(text + b"\n", complete=True)):
        raise ModelError("there is no whole model", offset)
    return models[0]


def _read_through(path: str, keys: list[str], lenient: bool) -> Iterator[Model]:
    """A list of keys gets every model that has one, as in HMMER. Otherwise the reading stops when all are found."""
    wanted, missing = set(keys), dict.fromkeys(keys)
    for entry in model_entries(path):
        if entry.name in wanted or entry.accession in wanted:
            yield entry.read()
            missing.pop(entry.name, None)
            missing.pop(entry.accession or entry.name, None)
            if not (missing or lenient):
                return
    if missing and not lenient:
        raise InputError(_absence(path, list(missing)))
    if missing:
        warnings.warn(_absence(path, list(missing)), InputWarning, stacklevel=2)
