"""hmmpress: HMMER's four binary files beside a file of models, which make a scan of few sequences fast."""

import os

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath, kinds
from biolanes.files.writing import Outputs
from biolanes.protein.formats.hmm.binary import model_binary
from biolanes.protein.formats.hmm.freshness import Source
from biolanes.protein.formats.hmm.index import PRESSED_ENDINGS, Indexed, Key, index_bytes
from biolanes.protein.formats.hmm.reading import model_batches
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.pressing import Profiles, with_offsets
from biolanes.protein.records import Model

_SECONDS_PER_BYTE = 8e-9  # of the text, on one core
_KINDS = (kinds.MODELS, kinds.PRESSED, kinds.PRESSED, kinds.INDEX)  # in the order of the endings


def press(path: FilePath, *, overwrite: bool = False, threads: int | None = None) -> Indexed:
    """Write `path` with .h3m, .h3f, .h3p and .h3i added, as HMMER 3.4's hmmpress writes them.

    None of them appears unless all do. Models that lack E-value parameters are calibrated.

    Raises:
        InputError: The models can't be read, two have one name or accession, or a pressed file exists already.
    """
    name = os.fspath(path)
    if not os.path.isfile(name):
        cause = "is not a regular file" if name == "-" or os.path.exists(name) else "does not exist"
        raise InputError(f"{name}: {cause}, so it can't be pressed")
    if not os.path.getsize(name):
        raise InputError(f"{name}: is empty, so it can't be pressed")
    source = Source(name)
    targets = [name + ending for ending in PRESSED_ENDINGS]
    if not overwrite and (present := list(filter(os.path.lexists, targets))):
        raise InputError(f"{present[0]} exists already; -f (overwrite=True in Python) replaces the pressed files")
    seconds = _SECONDS_PER_BYTE * os.path.getsize(name)
    with flow.Runtime(threads=threads, device="cpu", seconds=seconds) as runtime, Outputs([name]) as outputs:
        # A scan that is running has the old files mapped, so they are swapped for the new ones, not written into.
        *files, index = (outputs.add("", *each, swap=True).stream for each in zip(targets, _KINDS, strict=True))
        keys = []
        offsets = [0, 0, 0]
        for records in runtime.map(_records, model_batches(name, complete=True), name="press"):
            for model, whole, first_filter, remainder in records:
                keys.append(Key(model.name, model.accession, offsets[0]))
                written = zip(files, (whole, with_offsets(first_filter, offsets), remainder), offsets, strict=True)
                offsets = [offset + file.write(record) for file, record, offset in written]
        index.write(index_bytes(keys, name))
    source.note_made(".h3m")
    return Indexed.of(keys)


def _records(models: list[Model]) -> list[tuple[Model, bytes, bytes, bytes]]:
    """Each calibrated model, with its records for the .h3m, .h3f and .h3p files."""
    models = run.with_calibrations(models)
    profiles = Profiles(models)
    return [
        (model, model_binary(model), profiles.first_filter(index), profiles.remainder(index))
        for index, model in enumerate(models)
    ]
