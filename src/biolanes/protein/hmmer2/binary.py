"""HMMER2's binary model files, of either byte order. They hold probabilities, which are used as they are."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.hmm.header import MOST_NODES
from biolanes.protein.formats.reading import decode
from biolanes.protein.hmmer2.kernels.scores import BEGIN, END, FILE_TRANSITIONS, Probabilities
from biolanes.protein.hmmer2.records import MAGIC, NUCLEIC, ModelInfo, ModelPack
from biolanes.protein.records import MD

_DESCRIPTION, _REFERENCE, _STRUCTURE, _CALIBRATED, _MAP, _ACCESSION = (1 << bit for bit in (1, 2, 3, 7, 8, 9))
_CUTOFFS = {"gathering": 1 << 10, "trusted": 1 << 11, "noise": 1 << 12}
_ALPHABETS = {2: NUCLEIC, 3: AMINO}
_LONGEST_TEXT = 1 << 24
_PACK_NODES = 6000


class _Fields:
    """Reads the fields of one model in turn."""

    def __init__(self, stream: BinaryIO, order: str, number: int) -> None:
        self.stream = stream
        self.order = order
        self.name = f"number {number}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.stream.name}: model {self.name} {message}")

    def array(self, kind: str, count: int) -> NDArray[Any]:
        size = count * int(kind[1])
        if len(data := self.stream.read(size)) < size:
            raise self.error("is truncated")
        return np.frombuffer(data, self.order + kind)

    def integer(self, allowed: Any = None) -> int:
        value = int(self.array("u4", 1)[0])
        if allowed is not None and value not in allowed:
            raise self.error("is corrupt")
        return value

    def pair(self) -> tuple[float, float]:
        first, second = self.array("f4", 2).tolist()
        return first, second

    def text(self) -> str:
        return decode(self.array("u1", self.integer(range(_LONGEST_TEXT))).tobytes().partition(b"\0")[0])


def read_binary(stream: BinaryIO) -> Iterator[ModelPack]:
    """Read a binary file's models, in packs that each have one alphabet."""
    waiting: list[ModelPack] = []
    number = nodes = 0
    while magic := stream.read(4):
        number += 1
        fields = _Fields(stream, "<" if magic == MAGIC.to_bytes(4, "little") else ">", number)
        if fields.order == ">" and magic != MAGIC.to_bytes(4, "big"):
            raise fields.error("is corrupt")
        single = _read_model(fields)
        if waiting and (nodes > _PACK_NODES or single.alphabet != waiting[0].alphabet):
            yield _joined(waiting)
            waiting = []
            nodes = 0
        waiting.append(single)
        nodes += single.infos[0].nodes
    yield _joined(waiting)


def _joined(packs: list[ModelPack]) -> ModelPack:
    first = np.cumsum([0, *(len(pack.models.match) for pack in packs)])
    tables = (np.concatenate(parts) for parts in zip(*(pack.models[1:] for pack in packs), strict=True))
    return ModelPack(packs[0].alphabet, [pack.infos[0] for pack in packs], Probabilities(first, *tables))


def _read_model(fields: _Fields) -> ModelPack:
    flags = fields.integer()
    fields.name = fields.text()
    accession, description = (fields.text() if flags & flag else "" for flag in (_ACCESSION, _DESCRIPTION))
    nodes = fields.integer(range(1, MOST_NODES + 1))
    alphabet = _ALPHABETS[fields.integer(_ALPHABETS)]
    marks = np.zeros((nodes + 1, 2), np.uint8)
    for column, flag in enumerate((_REFERENCE, _STRUCTURE)):
        if flags & flag:
            marks[:, column] = fields.array("u1", nodes + 1)
    fields.array("i4", nodes + 1 if flags & _MAP else 0)
    for _ in ("the commands and the number of sequences", "the date and the checksum"):
        fields.text()
        fields.integer()
    cutoffs = {kind: fields.pair() for kind, flag in _CUTOFFS.items() if flags & flag}
    specials = np.array([[*fields.array("f4", 9), 0]], np.float32)
    null = fields.array("f4", alphabet.size).astype(np.float32)[None]
    calibration = fields.pair() if flags & _CALIBRATED else None
    transitions = np.zeros((nodes + 1, FILE_TRANSITIONS), np.float32)
    transitions[0, MD] = fields.array("f4", 1)[0]
    transitions[1:, BEGIN] = fields.array("f4", nodes + 1)[1:]
    transitions[1:, END] = fields.array("f4", nodes + 1)[1:]
    match, inserts = np.zeros((2, nodes + 1, alphabet.size), np.float32)
    for part in match[1:], inserts[1:-1], transitions[1:-1, :BEGIN]:
        part[:] = fields.array("f4", part.size).reshape(part.shape)
    annotated = bool(flags & _REFERENCE), bool(flags & _STRUCTURE)
    info = ModelInfo(fields.name, accession, description, nodes, *annotated, cutoffs, calibration)
    return ModelPack(
        alphabet, [info], Probabilities(np.array([0, nodes + 1]), match, inserts, transitions, specials, null, marks)
    )
