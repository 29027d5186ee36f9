"""The plain records that pass between the readers, the search and the writers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.protein.alphabet import Alphabet

MM, MI, MD, IM, II, DM, DD = range(7)
"""The columns of `Model.transitions`."""

MATCH, INSERT, DELETE = range(3)
"""The states of an alignment column."""

SEQUENCE_PADDING = 64
"""How many bytes past its last residue `SequenceBlock.residues` extends, so that kernels may load whole vectors."""


class Calibration(NamedTuple):
    """A model's E-value parameters, in bits: Gumbel distributions for MSV and Viterbi, and an exponential tail for
    Forward.

    The values are exactly representable in float32.
    """

    msv_mu: float
    msv_lambda: float
    viterbi_mu: float
    viterbi_lambda: float
    forward_tau: float
    forward_lambda: float


UNCALIBRATED = Calibration(*[math.nan] * 6)
"""The calibration of a model whose file gives no E-value parameters. Test for it with `is`."""


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """A profile HMM, as probabilities. Row 0 of each table is the begin state and rows 1 to `nodes` are the nodes.

    The annotation strings have one character for each node, node 1 first. A search needs none of the fields from
    `inserts` to `commands`, so they are read only on request.
    """

    name: str
    accession: str | None
    description: str | None
    alphabet: Alphabet
    match: NDArray[np.float32]  # (nodes + 1, alphabet.size)
    transitions: NDArray[np.float32]  # (nodes + 1, 7)
    composition: NDArray[np.float32]  # (alphabet.size,): the mean emission, for the bias filter; zeros if not given
    calibration: Calibration
    cutoffs: dict[str, tuple[float, float]]  # "gathering", "noise", "trusted" -> sequence and domain bits
    consensus: str
    reference: str | None = None
    structure: str | None = None
    mask: str | None = None
    inserts: NDArray[np.float32] | None = None  # (nodes + 1, alphabet.size)
    map: NDArray[np.int32] | None = None  # (nodes,): each node's column in the source alignment, from 1
    sequences: int | None = None  # NSEQ
    effective_sequences: float | None = None  # EFFN
    checksum: int | None = None  # of the source alignment
    date: str | None = None
    commands: tuple[str, ...] = ()  # the command lines that made it
    max_length: int | None = None  # MAXL: the longest match that is to be expected of a nucleotide model

    @property
    def nodes(self) -> int:
        return len(self.match) - 1

    @property
    def label(self) -> "Label":
        return Label(self.name, self.accession or "", self.description or "")


class Label(NamedTuple):
    """The name, accession and description of a sequence or a model. A missing one is ""."""

    name: str
    accession: str
    description: str


@dataclass(frozen=True, slots=True, eq=False)
class SequenceBlock:
    """Consecutive sequences of a database. Sequence i is `residues[starts[i]:starts[i + 1]]`.

    Labels stay bytes until a hit asks for one. Label i is `text[text_starts[i]:text_starts[i + 1]]`: the name, a NUL,
    the accession, a NUL and the description.
    """

    first: int  # how many sequences of the database come before this block
    residues: NDArray[np.uint8]  # indices into alphabet.symbols, followed by SEQUENCE_PADDING more that mean nothing
    starts: NDArray[np.int64]
    text: bytes
    text_starts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts) - 1

    def label(self, index: int) -> Label:
        raw = self.text[self.text_starts[index] : self.text_starts[index + 1]]
        return Label(*raw.decode(errors="surrogateescape").split("\0", 2))


@dataclass(frozen=True, slots=True)
class Filters:
    """The options that decide what is computed, as opposed to what is reported. The defaults are HMMER's."""

    msv: float = 0.02  # --F1
    viterbi: float = 1e-3  # --F2
    forward: float = 1e-5  # --F3
    bias: bool = True  # --nobias turns it off
    null2: bool = True  # --nonull2 turns it off
    seed: int = 42  # 0 asks for an arbitrary one
    seq_limit: int | None = None  # if given, only a model's best so many hits need be held
    least_score: Callable[[Model], float] | None = None  # if given, a model's hits of fewer bits may be left out


class Counts(NamedTuple):
    """How many targets one query was compared with, and how many of them passed each filter."""

    targets: int
    residues: int  # or nodes, where the targets are models
    past_msv: int
    past_bias: int
    past_viterbi: int
    past_forward: int


HIT = np.dtype(
    [
        ("target", np.int64),  # its index in the database
        ("length", np.int64),
        ("score", np.float32),  # bits, after the null2 correction
        ("uncorrected", np.float32),  # bits, before it
        ("log_p", np.float64),
        ("expected", np.float32),  # the expected number of domains
        ("regions", np.int32),
        ("clustered", np.int32),
        ("overlaps", np.int32),
        ("envelopes", np.int32),
        ("domains", np.int32),  # how many rows of Comparison.domains it has: at least 1
    ],
    align=True,
)

DOMAIN = np.dtype(
    [
        ("env_from", np.int32),  # coordinates count from 1 and include both ends
        ("env_to", np.int32),
        ("ali_from", np.int32),
        ("ali_to", np.int32),
        ("hmm_from", np.int32),
        ("hmm_to", np.int32),
        ("score", np.float32),  # bits
        ("bias", np.float32),  # nats
        ("log_p", np.float64),
        ("expected_correct", np.float32),  # the optimal-accuracy score: posteriors summed over the envelope
        ("columns", np.int32),  # how many rows of Comparison.columns it has
    ],
    align=True,
)


class Column(ln.Record):
    """One column of a domain's alignment."""

    state: np.uint8  # MATCH, INSERT or DELETE; an alignment starts and ends with MATCH
    residue: np.uint8  # the target's symbol; the gap symbol under DELETE
    posterior: np.uint8  # the character that HMMER prints: 0 to 9, * or, under DELETE, a full stop


COLUMN: np.dtype[Any] = np.dtype(Column)


@dataclass(frozen=True, slots=True, eq=False)
class Comparison:
    """One model's hits in a whole database, before any reporting threshold.

    Hits are in database order. Their domains follow one another in `domains`, each hit's in envelope order, and the
    domains' alignments follow one another in `columns`.
    """

    model: Model
    counts: Counts
    labels: list[Label]  # one for each hit
    hits: NDArray[np.void]  # HIT
    domains: NDArray[np.void]  # DOMAIN
    columns: NDArray[np.void]  # COLUMN
    # The scores of the hits that `Filters.seq_limit` has dropped.
    surplus: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))


class ScanResult(NamedTuple):
    """The hits of a library of models in a block of sequences, before any reporting threshold.

    The tables are those of `Comparison`, but a hit's `target` is its model's index in the library.
    """

    block: SequenceBlock
    library_size: tuple[int, int]  # models and nodes
    passed: NDArray[np.int64]  # (sequences, 4): how many models passed each filter
    models: dict[int, Model]  # the models that have hits, by their indices in the library
    sequence: NDArray[np.int64]  # the index in the block of each hit's sequence
    hits: NDArray[np.void]
    domains: NDArray[np.void]
    columns: NDArray[np.void]
