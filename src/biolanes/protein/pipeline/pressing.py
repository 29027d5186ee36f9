"""The pressed profiles of a .h3f file (for the first filter) and of a .h3p file (for the later stages).

They hold scores as HMMER's 16-byte vectors do: of a model with Q vectors, lane z of vector q has node q + z * Q.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.protein.formats.hmm.binary import ALPHABET_CODES, cutoff_bytes, line_bytes
from biolanes.protein.formats.writing import encode
from biolanes.protein.pipeline.filters import MSV_BASE, MSV_EXIT, VITERBI_BASE, VITERBI_EXIT, entry_costs, flank_costs
from biolanes.protein.pipeline.kernels import pressed as kernel
from biolanes.protein.pipeline.kernels.scores import ENTER, LOWEST, MSV_SCALE, VITERBI_SCALE
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import DD, DM, Model

_LENGTH = 400  # of the target that the stored flanks are set for; a search sets its own
_P_MOVE = math.exp(np.float32(math.log(3 / (_LENGTH + 3))))  # by way of a score, which decides its last bits
_MULTIHIT_LOCAL = 1
_MOST_RESIDUES = 20
_BATCH_MODELS = 32


class Profiles:
    """Makes the .h3f and .h3p records of some calibrated models."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._pack = pack = ProfilePack(models)
        self._symbols = len(models[0].alphabet.symbols)
        self._entry = entry_costs(pack.nodes).tolist()
        self._biases = pack.best_emissions().tolist()
        self._rows = {lanes: list(self._stripes(lanes)) for lanes in (16, 8, 4)}
        self._flanks = [int(flank_costs(np.array(_LENGTH), scale)) for scale in (MSV_SCALE, VITERBI_SCALE)]

    def _stripes(self, lanes: int) -> Iterator[NDArray[np.int64]]:
        """For each model, the (Q, lanes) rows of the pack's tables in striped order. Padding is negative."""
        first, rows = self._pack.striped(lanes, 2)
        yield from np.split(rows, first[1:-1])

    def _emissions(self, table: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
        """A table's emission scores in striped order, as (symbols, Q, lanes)."""
        return table.take(rows, axis=0).transpose(2, 0, 1)[: self._symbols]

    def _transitions(self, table: NDArray[Any], rows: NDArray[np.int64], begin: Any) -> bytes:
        """For each vector, the transitions into and out of its nodes. The D->D transitions of all vectors follow."""
        own = table.take(rows, axis=0)
        before = table.take(np.where(rows < 0, -1, rows - 1), axis=0)
        before[0, 0] = begin
        transitions = np.concatenate(
            [own[..., [ENTER]], before[..., kernel.ARRIVING], own[..., kernel.LEAVING]], axis=2
        )
        return transitions.transpose(0, 2, 1).tobytes() + own[..., DD].tobytes()

    def first_filter(self, index: int) -> bytes:
        """The .h3f record, for the MSV filter. `with_offsets` fills in its file offsets."""
        model = self._pack.models[index]
        bias = self._biases[index]
        costs = -self._emissions(self._pack.tables.msv, self._rows[16][index]).astype(np.int32)
        biased = np.minimum(costs + bias, 255)
        repeated = np.minimum(biased - bias, 127).take(
            range(costs.shape[1] + kernel.EXTRA_VECTORS), axis=1, mode="wrap"
        )
        composition = np.zeros(_MOST_RESIDUES, "<f4")
        composition[: model.alphabet.size] = model.composition
        parts = [
            _opening(kernel.FILTER_MAGIC, model),
            struct.pack("<i3B", model.max_length or -1, self._entry[index], MSV_EXIT, self._flanks[0]),
            struct.pack("<f2B", MSV_SCALE, MSV_BASE, bias),
            repeated.astype(np.int8).tobytes(),
            biased.astype(np.uint8).tobytes(),
            struct.pack("<6f24x", *model.calibration),
            composition.tobytes(),
            struct.pack("<I", kernel.FILTER_MAGIC),
        ]
        return b"".join(parts)

    def viterbi_filter(self, index: int) -> bytes:
        """The start of the .h3p record, which is all that the prefilter reads of it."""
        model = self._pack.models[index]
        tables = self._pack.tables
        words = self._rows[8][index]
        lines = (model.reference, model.mask, model.structure, model.consensus)
        parts = [
            _opening(kernel.PROFILE_MAGIC, model),
            *(_text(text) for text in (model.accession, model.description)),
            *(line_bytes(line) if line else bytes(model.nodes + 2) for line in lines),
            self._transitions(tables.transition_scores, words, LOWEST),
            self._emissions(tables.viterbi, words).tobytes(),
        ]
        return b"".join(parts)

    def remainder(self, index: int) -> bytes:
        """The .h3p record, for the Viterbi filter and Forward."""
        model = self._pack.models[index]
        tables = self._pack.tables
        first = self._pack.first_nodes[index]
        own = tables.transition_scores[first : first + model.nodes].astype(np.int32)
        floats = self._rows[4][index]
        # The most that a further delete can gain over a new start, which lets Viterbi skip the deletes.
        bound = (own[1:-2, DD] + own[2:-1, DM] - own[3:, ENTER]).max(initial=LOWEST)
        parts = [
            self.viterbi_filter(index),
            struct.pack("<8h", -VITERBI_EXIT, -VITERBI_EXIT, *(-self._flanks[1], 0) * 3),
            struct.pack("<fhhf", VITERBI_SCALE, VITERBI_BASE, bound.astype(np.int16), 0),
            self._transitions(tables.transitions, floats, 0),
            self._emissions(tables.odds, floats).tobytes(),
            struct.pack("<8f", 0.5, 0.5, *(_P_MOVE, 1 - _P_MOVE) * 3),
            cutoff_bytes(model),
            struct.pack("<fiiI", 1, _MULTIHIT_LOCAL, _LENGTH, kernel.PROFILE_MAGIC),
        ]
        return b"".join(parts)


def in_memory(models: Sequence[Model]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Press the models in memory. Returns the parts of the .h3f and .h3p files that the prefilter reads."""

    def press_some(start: int) -> list[tuple[bytes, bytes]]:
        profiles = Profiles(some := models[start : start + _BATCH_MODELS])
        return [(profiles.first_filter(index), profiles.viterbi_filter(index)) for index in range(len(some))]

    first = bytearray()
    remainder = bytearray()
    for one, other in chain.from_iterable(flow.map(press_some, range(0, len(models), _BATCH_MODELS))):
        first += with_offsets(one, (0, len(first), len(remainder)))
        remainder += other
    return np.frombuffer(first, np.uint8), np.frombuffer(remainder, np.uint8)


def with_offsets(first_filter: bytes, offsets: Sequence[int]) -> bytes:
    """Write into a .h3f record the offsets of its model's records in the .h3m, .h3f and .h3p files."""
    end = len(first_filter) - 4 * (_MOST_RESIDUES + 1)
    return first_filter[: end - 24] + struct.pack("<3q", *offsets) + first_filter[end:]


def _text(text: str | None) -> bytes:
    """Encode a string as its length, which leaves out the closing NUL, and its bytes."""
    return struct.pack("<i", len(content := encode(text))) + content + b"\0" if text else bytes(4)


def _opening(magic: int, model: Model) -> bytes:
    return struct.pack("<Iii", magic, model.nodes, ALPHABET_CODES[model.alphabet.name]) + _text(model.name)
