"""Reads HMMER2 models, as text or in HMMER2's binary form, into the probabilities that HMMER 2.3.2 holds."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.hmm.header import HMMER2, Header
from biolanes.protein.formats.hmm.parsing import Outline, fill_tables, parse_runs
from biolanes.protein.formats.hmm.reading import read_text
from biolanes.protein.formats.kernels.parse_models import EMISSION, INSERTION, MARK, NODE, REST, TRANSITION, Layout, Run
from biolanes.protein.formats.reading import decode
from biolanes.protein.hmmer2.kernels.scores import FILE_TRANSITIONS, NULL_LOOP, Probabilities, to_probabilities
from biolanes.protein.hmmer2.records import MAGIC, NUCLEIC, ModelInfo, ModelPack

_ZERO_PROBABILITY = b"-999999"  # a score that stands in for `*` on a header's line
_LEAST_NULL = 1e-20


def read_packs(path: FilePath) -> list[ModelPack]:
    """Read all the models of a file, which must have one alphabet."""
    with open_input(path) as stream:
        if stream.peek(4)[:4] in (MAGIC.to_bytes(4, "little"), MAGIC.to_bytes(4, "big")):
            from biolanes.protein.hmmer2.binary import read_binary

            packs = list(read_binary(stream))
        else:
            packs = read_text(stream, partial(parse_runs, read=_read_run))
    for pack in packs:
        if pack.alphabet != packs[0].alphabet:
            raise InputError(
                f"{stream.name}: models {packs[0].infos[0].name} and {pack.infos[0].name} differ in alphabet"
            )
        if (info := _out_of_range(pack)) is not None:
            raise InputError(f"{stream.name}: model {info.name} has a score that is out of range")
    return packs


def _out_of_range(pack: ModelPack) -> ModelInfo | None:
    """A model that has a probability or a slope out of range, if there is one."""
    models = pack.models
    null_loop = pack.models.specials[:, NULL_LOOP]
    sound = (models.null > _LEAST_NULL).all(axis=1) & (null_loop > _LEAST_NULL) & (null_loop < 1)
    for table in models.match, models.inserts, models.transitions, models.specials, models.null:
        if not 0 <= table.min() <= table.max() <= 1.001:
            row = np.argmin(((table >= 0) & (table <= 1.001)).all(axis=1))
            sound[row if len(table) == len(sound) else np.searchsorted(models.first, row, "right") - 1] = False
    if unsound := [info for info in pack.infos if info.calibration and not info.calibration[1] > 0]:
        return unsound[0]
    return None if sound.all() else pack.infos[np.argmin(sound)]


@cache
def _layout(residues: int) -> Layout:
    mark = (MARK, 1)
    rest = (REST, 1)
    begin = [(TRANSITION, 3), rest]
    node = [
        (NODE, 1),
        (EMISSION, residues),
        rest,
        mark,
        (INSERTION, residues),
        rest,
        mark,
        (TRANSITION, FILE_TRANSITIONS),
    ]
    return Layout(np.array([*begin, *node, rest], Run), len(begin), False)


def _read_run(outlines: list[Outline]) -> Iterator[ModelPack]:
    """Read consecutive models of one layout into a pack."""
    header = outlines[0].header
    if header.version != HMMER2:
        raise header.error("is in HMMER 3's format: use hmmsearch or hmmscan, or convert it with `hmmconvert -2`")
    alphabet = AMINO if header.alphabet == AMINO else NUCLEIC
    infos = []
    specials = []
    nulls = []
    for header, tables, first, _ in fill_tables(outlines, _layout(alphabet.size), True, FILE_TRANSITIONS):
        # The file gives neither for node 0, and unset bytes would change the digest that names a checkpoint.
        tables.inserts[first] = 0
        tables.marks[first] = 0
        if b"XT" in header.values:
            header.values[b"XT"] = header.values[b"XT"].replace(b"*", _ZERO_PROBABILITY)
        specials.append(header.numbers(b"XT", 8) + header.numbers(b"NULT", 2))
        nulls.append(header.numbers(b"NULE", alphabet.size))
        infos.append(_model_info(header))
    special_scores = np.array(specials, np.float32)
    null = np.array(nulls, np.float32)
    models = Probabilities(
        tables.first_rows, tables.emissions, tables.inserts, tables.transitions, special_scores, null, tables.marks
    )
    to_probabilities(len(infos), models)
    yield ModelPack(alphabet, infos, models)


def _model_info(header: Header) -> ModelInfo:
    name, accession, description = (decode(header.values.get(tag, b"").rstrip()) for tag in (b"NAME", b"ACC", b"DESC"))
    calibration = None
    if b"EVD" in header.values:
        mu, slope = header.numbers(b"EVD", 2)
        calibration = mu, slope
    annotated = header.flag(b"RF"), header.flag(b"CS")
    return ModelInfo(name, accession, description, header.nodes, *annotated, header.cutoffs(), calibration)
