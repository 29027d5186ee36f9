"""Whether pressed files or an index belong to the file of models beside them.

Dates can't tell: gunzip, tar and rsync give new content an old date, and touch and cp give old content a new one.
HMMER's formats record nothing about their source, so the models themselves are compared, all of them. For a large file,
a match is noted in the cache under the stamps of both files, and so holds until anything is done to either.
"""

import os
import time
import warnings
from _blake2 import blake2b  # hashlib has the same function, and takes 2 ms to load OpenSSL beside it
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import chain

import numpy as np

from biolanes.errors import InputError, InputWarning
from biolanes.files.changes import Stamp
from biolanes.files.mapping import Mapped
from biolanes.lanes.link import cache
from biolanes.protein.formats.hmm.binary import parse_binary
from biolanes.protein.formats.hmm.header import ModelError
from biolanes.protein.formats.hmm.index import Index
from biolanes.protein.formats.hmm.reading import model_batches, model_entries, stored_at
from biolanes.protein.records import UNCALIBRATED, Model

_NOTED_BYTES = 1 << 18  # a smaller file is compared in a millisecond or two
_TOLERANCE = 4e-6  # relative: more than exp differs by between machines, and less than the text's last digit


def is_pressed(path: str, endings: Sequence[str]) -> bool:
    """Whether the pressed files with these endings can stand in for `path`. Warns if they exist but are unusable."""
    missing = [path + ending for ending in endings if not os.path.isfile(path + ending)]
    if len(missing) == len(endings) or path == "-":
        return False
    if missing:
        return _warn_unusable(f"{missing[0]} is missing", "hmmpress -f")
    if stored_at(path) != path or _matches(path, ".h3m", _has_same_models):
        return True
    return _warn_unusable(f"{path}.h3m was pressed from other models than {path} holds", "hmmpress -f")


def is_indexed(path: str) -> bool:
    """Whether the .ssi file can be used. Warns if it exists but is stale."""
    if path == "-" or not os.path.isfile(f"{path}.ssi"):
        return False
    return index_matches(path) or _warn_unusable(
        f"{path}.ssi is not the index of what {path} holds", "hmmfetch --index"
    )


def index_matches(path: str) -> bool:
    return stored_at(path) == path and _matches(path, ".ssi", _has_same_places)


def _warn_unusable(fault: str, remedy: str) -> bool:
    warnings.warn(f"{fault}, so all the models are read, which is slower; run `{remedy}`", InputWarning, stacklevel=3)
    return False


class _Differs(Exception):
    """Keeps a failed comparison out of the cache."""


class Source:
    """A file of models, stamped before it is read, for which matches with its derived files are cached."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp = Stamp.of(path)
        is_settled = abs(time.time_ns() - self._stamp.changed) / 1e9 > self._stamp.tick
        self._is_worth_caching = is_settled and os.path.getsize(path) > _NOTED_BYTES

    def matches(self, ending: str, compare: Callable[[str], bool]) -> bool:
        """Whether the derived file with this ending matches. `compare` decides, unless a match is in the cache."""
        if not self._is_worth_caching:
            return compare(self._path)

        def make_note() -> bytes:
            if not compare(self._path):
                raise _Differs
            return b"match"

        stamps = repr((self._stamp, Stamp.of(self._path + ending))).encode()
        with suppress(_Differs):
            cache.fetch(f"models{ending}-{blake2b(stamps, digest_size=16).hexdigest()}", make_note)
            return True
        return False

    def note_made(self, ending: str) -> None:
        """Cache a match with the derived file that has this ending, which has just been written."""
        self.matches(ending, lambda _: True)


def _matches(path: str, ending: str, compare: Callable[[str], bool]) -> bool:
    return os.path.isfile(path) and Source(path).matches(ending, compare)


def _has_same_models(path: str) -> bool:
    pressed = Mapped(f"{path}.h3m")
    at = 0
    with pressed.unchanged(), closing(model_batches(path)) as batches:
        for model in chain.from_iterable(batches):
            if 0 < at == len(pressed.data):
                return False
            try:
                stored, at = parse_binary(pressed.data, at, complete=False)
            except ModelError as error:
                raise InputError(f"{pressed.path}: {error}; run `hmmpress -f` on the models again") from None
            if not _are_alike(model, stored):
                return False
    return at == len(pressed.data)


def _are_alike(model: Model, stored: Model) -> bool:
    """Whether two models give the same results. An uncalibrated model was calibrated when it was pressed."""

    def words(each: Model) -> tuple[object, ...]:
        cutoffs = {kind: np.array(bits, np.float32).tolist() for kind, bits in each.cutoffs.items()}
        lines = each.consensus, each.reference, each.mask, each.structure
        return each.label, each.alphabet, each.nodes, cutoffs, lines

    tables = [(model.match[1:], stored.match[1:]), (model.transitions, stored.transitions)]
    tables.append((model.composition, stored.composition))
    if model.calibration is not UNCALIBRATED:
        tables.append((np.array(model.calibration, np.float32), np.array(stored.calibration, np.float32)))
    return words(model) == words(stored) and all(
        ours.tobytes() == theirs.tobytes() or np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0)
        for ours, theirs in tables
    )


def _has_same_places(path: str) -> bool:
    """Whether the index has exactly the file's names and accessions, at their offsets."""
    index = Index(f"{path}.ssi")
    places = {entry.name: entry[1:3] for entry in model_entries(path)}
    keys = [*places, *(accession for accession, _ in places.values() if accession)]
    with index.file.unchanged():
        return sorted(index) == sorted(keys) and all(
            index.offset(name) == offset and (not accession or accession in places or index.offset(accession) == offset)
            for name, (accession, offset) in places.items()
        )
