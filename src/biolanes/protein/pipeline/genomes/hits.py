"""One step of a search: a group of models against a piece of the targets, from SSV to hits with P-values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline.genomes import envelopes
from biolanes.protein.pipeline.genomes.kernels.backgrounds import BASES, NUCLEOTIDE_SYMBOLS
from biolanes.protein.pipeline.genomes.kernels.seeds import Window
from biolanes.protein.pipeline.genomes.pieces import Piece
from biolanes.protein.pipeline.genomes.profile import GenomePack
from biolanes.protein.pipeline.genomes.strands import Strands, strands_of
from biolanes.protein.pipeline.genomes.windows import Filtered, LongFilters, filter_windows
from biolanes.protein.records import COLUMN, Label, Model

LONG_HIT = np.dtype(
    [
        ("model", np.int64),
        ("target", np.int64),  # its index in the database
        ("length", np.int64),  # of the target, as far as the piece reaches
        ("env_from", np.int64),  # coordinates count from 1 on the top strand, and run backwards on the bottom one
        ("env_to", np.int64),
        ("ali_from", np.int64),
        ("ali_to", np.int64),
        ("log_p", np.float64),
        ("hmm_from", np.int32),
        ("hmm_to", np.int32),
        ("score", np.float32),  # bits
        ("bias", np.float32),  # nats
        ("expected_correct", np.float32),
        ("columns", np.int32),  # how many rows of `Found.columns` it has, if they are kept
        ("background", np.float32, BASES),  # what its alignment was scored against
    ]
)


class Task(NamedTuple):
    """What all the steps of a search have in common."""

    filters: LongFilters
    alignments: bool  # whether their columns are kept
    scans: bool  # whether the sequences are the queries

    def pack(self, models: list[Model]) -> GenomePack:
        """The models' tables. They are not `settled` for nhmmscan, where HMMER reloads each model for each query."""
        return GenomePack(models, settled=self.filters.null2 and not self.scans)


class Found(NamedTuple):
    """Hits before any threshold, and the filters' counts."""

    hits: NDArray[np.void]  # LONG_HIT
    labels: list[Label]  # of each hit's sequence, unless the sequences are the queries
    columns: NDArray[np.void]
    passed: NDArray[np.int64]  # (queries, 4): the residues that passed SSV, the bias filter, Viterbi and Forward

    @classmethod
    def nothing(cls) -> "Found":
        return cls(np.zeros(0, LONG_HIT), [], np.zeros(0, COLUMN), np.zeros((0, 4), np.int64))


def search_piece(models: list[Model], piece: Piece, task: Task) -> Found:
    """One coarse step, for a cluster or for checkpoints."""
    return search_pack(task.pack(models), piece, task)


def search_pack(pack: GenomePack, piece: Piece, task: Task, threads: int | None = None) -> Found:
    """Search a piece that is loaded."""
    chosen = task.filters
    with flow.Runtime(threads=threads) as runtime:
        strands = strands_of(piece, chosen.top, chosen.bottom)
        filtered = filter_windows(pack, strands, chosen, runtime)
        past_forward = np.zeros(len(filtered.windows), np.bool_)
        hits, _, columns, _ = Found.nothing()
        if len(filtered.windows):
            candidates = envelopes.past_forward(pack, strands.block, filtered.windows, chosen, runtime)
            past_forward[candidates.pairs.target] = True
            if len(candidates.regions):
                aligned = envelopes.align(pack, strands.block, candidates, chosen, runtime)
                hits = _hits(pack, piece, strands, filtered, aligned)
                columns = _columns(aligned) if task.alignments else columns
    owners = strands.sequence[filtered.tested["source"]] if task.scans else filtered.tested["model"]
    passed = _passed(filtered, past_forward, owners, len(piece.starts) - 1 if task.scans else len(pack.models))
    targets = [] if task.scans else hits["target"].tolist()
    labels = {target: piece.label(target) for target in set(targets)}
    return Found(hits, [labels[target] for target in targets], columns, passed)


def _passed(filtered: Filtered, past_forward: NDArray[np.bool_], owners: NDArray[Any], count: int) -> NDArray[np.int64]:
    """`Found.passed`. `owners` has the query of each of SSV's windows. Overlaps are counted as HMMER counts them."""
    windows = filtered.windows
    shared = _shared_with_last(windows)
    inner = owners[windows["source"]]
    counted = (
        (owners, filtered.tested["length"] * filtered.past_msv),
        (owners, filtered.tested["length"] * filtered.past_bias),
        (inner, windows["length"] - shared),
        (inner, (windows["length"] - shared * np.roll(past_forward, 1)) * past_forward),
    )
    return np.column_stack([np.bincount(owner, residues, count) for owner, residues in counted]).astype(np.int64)


def _shared_with_last(windows: NDArray[Window]) -> NDArray[np.int64]:
    """How far the window before each one reaches past its start, if they have the same source."""
    shared = np.zeros(len(windows), np.int64)
    last = windows[:-1]
    following = windows[1:]
    reach = np.maximum(last["start"] + last["length"] - following["start"], 0)
    shared[1:] = reach * (last["source"] == following["source"])
    return shared


def _hits(
    pack: GenomePack, piece: Piece, strands: Strands, filtered: Filtered, aligned: envelopes.Aligned
) -> NDArray[np.void]:
    kept = aligned.kept
    coordinates = aligned.alignments.coordinates[kept]
    start = aligned.envelopes.start[kept].astype(np.int64)
    model = aligned.envelopes.model[kept]
    sequence = strands.sequence[filtered.tested["source"][filtered.windows["source"][aligned.window[kept]]]]
    origin = piece.starts[sequence] - piece.offset * (sequence == 0)
    hits = np.zeros(len(kept), LONG_HIT)
    hits["model"] = model
    hits["target"] = sequence + piece.first_target
    hits["length"] = piece.starts[sequence + 1] - origin
    ends: dict[str, Any] = {"env_from": 1, "env_to": aligned.envelopes.length[kept]}
    ends |= {name: coordinates[name] for name in ("ali_from", "ali_to")}
    for name, in_envelope in ends.items():
        hits[name] = strands.on_top(start + in_envelope - 1) - origin + 1
    for name in "hmm_from", "hmm_to", "columns":
        hits[name] = coordinates[name]
    fit = pack.calibration
    hits["log_p"] = statistics.log_p(aligned.score, fit.forward_tau[model], fit.forward_lambda[model])
    hits["score"] = aligned.score
    hits["bias"] = aligned.bias
    hits["expected_correct"] = aligned.alignments.expected_correct[kept]
    hits["background"] = aligned.backgrounds[kept]
    return hits


def _columns(aligned: envelopes.Aligned) -> NDArray[np.void]:
    """The columns of the hits' alignments, end to end, with the usual codes of their residues."""
    alignments = aligned.alignments
    ends = alignments.column_end[aligned.kept]
    columns = alignments.columns.take(ragged.ranges(ends - alignments.coordinates["columns"][aligned.kept], ends))
    columns["residue"] %= NUCLEOTIDE_SYMBOLS
    return columns
