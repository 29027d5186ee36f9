"""hmmfetch: models from a file by name or accession, through an index if it has one."""

import mmap
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress

from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, input_name, kinds
from biolanes.files.mapping import Mapped
from biolanes.files.reading import open_input, read_whole
from biolanes.files.writing import open_output
from biolanes.protein.formats.hmm.binary import parse_binary
from biolanes.protein.formats.hmm.freshness import Source, index_matches, is_indexed, is_pressed
from biolanes.protein.formats.hmm.header import ModelError
from biolanes.protein.formats.hmm.index import Index, Indexed, Key, index_bytes
from biolanes.protein.formats.hmm.parsing import parse_models
from biolanes.protein.formats.hmm.reading import BINARY_MARK, model_entries
from biolanes.protein.formats.reading import HOLE
from biolanes.protein.records import Model

_LONGEST_KEYS = 1 << 25  # a million keys, with room for a note beside each
_FIRST_WORD = re.compile(r"(?m)^[^\S\n]*+([^\s#]\S*)")
_RECORD_END = re.compile(rb"[\r\n][ \t]*//")


def fetch(path: FilePath, keys: str | Iterable[str]) -> list[Model]:
    """The complete models that have these names or accessions.

    >>> [model.name for model in fetch("examples/models.hmm", "fn3")]
    ['fn3']

    As in HMMER, they come in the order of the keys if the file is pressed or indexed, and otherwise in the file's.

    Raises:
        InputError: Some key is not in the file.
    """
    return list(fetch_each(path, [keys] if isinstance(keys, str) else list(keys), lenient=False))


def fetch_each(path: FilePath, keys: list[str], *, lenient: bool) -> Iterator[Model]:
    """Yield the models of `fetch` one at a time. If `lenient`, a key that an unindexed file lacks is only a warning."""
    name = os.fspath(path)
    if is_pressed(name, (".h3i", ".h3m")):
        return _look_up(f"{name}.h3m", f"{name}.h3i", keys)
    if is_indexed(name):
        return _look_up(name, f"{name}.ssi", keys)
    return _read_through(name, keys, lenient)


def read_keys(path: FilePath) -> list[str]:
    """Read a list of keys: the first word of each line that is not a comment."""
    content = read_whole(path, _LONGEST_KEYS, "a list of keys")
    if b"\0" in content:
        raise InputError(f"{input_name(path)}: is not a list of keys in UTF-8 text")
    keys: dict[str, None] = {}
    for word in _FIRST_WORD.finditer(content.decode("utf-8-sig", "surrogateescape").replace("\r", "\n")):
        if word[1] in keys:
            raise InputError(f"{input_name(path)}: has the key {word[1]} more than once")
        if _first_cell(word[1]):  # a spreadsheet saves an empty row as separators
            keys[word[1]] = None
    if not keys:
        warnings.warn(f"{input_name(path)}: holds no keys", InputWarning, stacklevel=2)
    return list(keys)


def write_index(path: FilePath) -> Indexed:
    """Write `path` with .ssi added. A stale or damaged index is replaced; a current one is refused."""
    name = os.fspath(path)
    with open_input(name) as stream:
        if name == "-" or stream.size is None:
            raise InputError(f"{stream.name}: only a regular file that is not compressed can be indexed")
        if not stream.size:
            raise InputError(f"{name}: is empty, so it can't be indexed")
    is_current = False
    with suppress(InputError):  # the index is missing or damaged
        is_current = os.path.isfile(f"{name}.ssi") and index_matches(name)
    if is_current:
        raise InputError(f"{name}.ssi exists already; remove it to make a new one")
    source = Source(name)
    with open_output(f"{name}.ssi", kinds.INDEX, inputs=[name], swap=True) as file:
        keys = [Key(*entry[:3]) for entry in model_entries(name)]
        file.write(index_bytes(keys, name))
    source.note_made(".ssi")
    return Indexed.of(keys)


def _first_cell(key: str) -> str:
    """The first cell of a key that may be a spreadsheet's row. It is tried if no model has the whole key."""
    return re.split("[,;]", key, maxsplit=1)[0].strip("\"'")


def _note_cell(path: str, key: str) -> None:
    message = f"{input_name(path)}: has no key {key}, so {_first_cell(key)} is taken, as from a table's first column"
    warnings.warn(message, InputWarning, stacklevel=2)


def _absence(path: str, missing: list[str], known: Iterable[str]) -> str:
    """The message for missing keys. It suggests a known key that differs only in letter case or in its version."""
    stem = _first_cell(missing[0]).lower().partition(".")[0]
    near = next((f" (it has {key})" for key in known if key.lower().partition(".")[0] == stem), "")
    others = f", nor {len(missing) - 1} more of the keys" if missing[1:] else ""
    return f"{input_name(path)}: has no model with the name or accession {missing[0]}{near}{others}"


def _look_up(path: str, index_path: str, keys: list[str]) -> Iterator[Model]:
    """Fetch the models through an index, in the order of the keys."""
    index = Index(index_path)
    models = Mapped(path)
    with index.file.unchanged():
        cells = {key: _first_cell(key) for key in keys if index.offset(key) is None}
        if missing := [key for key, cell in cells.items() if index.offset(cell) is None]:
            raise InputError(_absence(path, missing, index))
        keys = [cells.get(key, key) for key in keys]
        offsets = [index.offset(key) or 0 for key in keys]
    if cells:
        _note_cell(path, next(iter(cells)))
    for key, offset in zip(keys, offsets, strict=True):
        try:
            with models.unchanged():
                model = _model_at(models.data, offset)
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
    if HOLE in text:
        raise ModelError("the model has zero bytes in place of text", offset)
    if not (models := parse_models(text + b"\n", complete=True)):
        raise ModelError("there is no whole model", offset)
    return models[0]


def _read_through(path: str, keys: list[str], lenient: bool) -> Iterator[Model]:
    """Fetch the models by reading the file in order.

    If `lenient`, every model that has a key is fetched, as with HMMER's -f. Otherwise reading stops when all are found.
    """
    wanted = set(keys)
    missing = dict.fromkeys(keys)
    known = []
    cells = {cell: key for key in keys if (cell := _first_cell(key)) != key}
    stand_ins = []
    for entry in model_entries(path):
        known += (own := list(filter(None, (entry.name, entry.accession))))
        if wanted.intersection(own):
            yield entry.read()
            for key in own:
                missing.pop(key, None)
            if not (missing or lenient):
                return
        stand_ins += [(cells[key], entry.read()) for key in own if key in cells][:1]
    if taken := [(key, model) for key, model in stand_ins if key in missing]:
        _note_cell(path, taken[0][0])
    for key, model in taken:
        missing.pop(key, None)
        yield model
    if missing and not lenient:
        raise InputError(_absence(path, list(missing), known))
    if missing:
        warnings.warn(_absence(path, list(missing), known), InputWarning, stacklevel=2)
