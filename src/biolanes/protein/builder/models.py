"""Builds an uncalibrated model from an alignment or from one sequence."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.errors import InputError
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.builder import estimation, weights
from biolanes.protein.builder.estimation import Parameters
from biolanes.protein.builder.kernels import counting, estimates
from biolanes.protein.builder.kernels.counting import Extent
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.weights import Codes, Doubles
from biolanes.protein.formats.hmm.header import MOST_NODES
from biolanes.protein.formats.msa.reading import GAPS, digitize
from biolanes.protein.formats.msa.records import MASK, REFERENCE, STRUCTURE
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM, UNCALIBRATED, Model
from biolanes.protein.statistics import Floats


class BuiltModel(NamedTuple):
    """A model, with the path and the weight with which each row of its alignment was counted."""

    model: Model
    paths: StatePaths
    weights: Doubles


def checksum(codes: Codes) -> int:
    """The alignment's checksum, by which hmmalign --mapali recognises it."""
    out = np.zeros(1, np.uint32)
    counting.checksum(1, codes.ravel(), out)
    return int(out[0])


def extents_of(codes: Codes, alignment: Alignment, alphabet: Alphabet) -> NDArray[Extent]:
    """Measure each row, and refuse one that has "missing" in its middle."""
    if not codes.size:
        raise InputError("it is empty")
    extents = np.empty(len(codes), Extent)
    counting.measure_extents(len(codes), codes, symbols_of(alphabet), extents)
    for row in np.flatnonzero(extents["has_hole"]).tolist():
        raise InputError(f"{alignment.labels[row].name} has ~, which marks a fragment's missing ends, in its middle")
    return extents


def is_residue(codes: Codes, alphabet: Alphabet) -> NDArray[np.bool_]:
    """Whether each symbol is neither a gap nor "missing"."""
    return (codes != alphabet.gap) & (codes != len(alphabet.symbols) - 1)


def paths_of(codes: Codes, alphabet: Alphabet, is_node: NDArray[np.bool_], *, repair: bool) -> StatePaths:
    """Derive each row's state path from the choice of consensus columns. `repair` is explained in `follow_rows`."""
    missing = len(alphabet.symbols) - 1
    bounds = ragged.offsets(is_residue(codes, alphabet).sum(axis=1, dtype=np.int32))
    slots = np.empty(bounds[-1], np.int32)
    residues = np.empty(bounds[-1], np.uint8)
    paths = StatePaths(
        bounds, slots, residues, np.zeros(bounds[-1], np.float32), codes.take([0, -1], axis=1) == missing
    )
    column_slots = 2 * is_node.cumsum(dtype=np.int32) - is_node
    counting.follow_rows(len(codes), codes, symbols_of(alphabet), column_slots, repair, paths)
    return paths


def _annotation(alignment: Alignment, tag: str) -> NDArray[np.uint8]:
    return np.frombuffer(alignment.annotation[tag], np.uint8)


def _weights(
    alignment: Alignment,
    codes: Codes,
    alphabet: Alphabet,
    extents: NDArray[Extent],
    marked: NDArray[np.bool_] | None,
    options: BuilderOptions,
) -> Doubles:
    """Weight the rows by the method that the options choose. The default is position-based weights."""
    if options.wgiven and alignment.weights is not None:
        for row in np.flatnonzero(np.isnan(alignment.weights)).tolist():
            raise InputError(f"{alignment.labels[row].name} has no weight (#=GS WT), but other sequences have one")
        return alignment.weights
    if options.wnone or options.wgiven or len(codes) == 1:
        return np.ones(len(codes))
    if options.wblosum:
        return weights.by_cluster(codes, alphabet, options.wid)
    return weights.by_tree(codes, alphabet) if options.wgsc else weights.by_position(codes, alphabet, extents, marked)


def _filled_columns(codes: Codes, alphabet: Alphabet, weight: Doubles, least: float) -> NDArray[np.bool_]:
    """Choose the consensus columns: those in which residues have at least the share `least` of the weight."""
    filled, present = np.zeros((2, codes.shape[1]), np.float32)
    counting.weigh_columns(1, codes, symbols_of(alphabet), weight, filled, present)
    return (filled > 0) & (filled / np.where(filled > 0, present, 1) >= np.float32(least))


def _scale_to_effective(
    counts: Parameters, codes: Codes, alphabet: Alphabet, options: BuilderOptions
) -> tuple[Parameters, float]:
    """Scale the counts to the effective number of sequences. Returns the counts and that number."""
    if options.eentexp:
        counts = estimation.flattened(counts, alphabet, options)
        return counts, float(estimation.row_sums(counts.match[1:]).mean(dtype=np.float64))
    if options.eclust:
        number = float(len(set(weights.clusters(codes, alphabet, options.eid).tolist())))
    elif options.enone:
        number = len(codes)
    else:
        number = options.eset or estimation.effective_number(counts, len(codes), alphabet, options)
    return counts.scaled(float(np.float32(number)) / len(codes)), number


def _weigh_and_choose_columns(
    alignment: Alignment, codes: Codes, alphabet: Alphabet, options: BuilderOptions
) -> tuple[Doubles, NDArray[Any]]:
    """Return the rows' weights, and whether each column is a consensus column.

    `codes` is changed in place: a fragment's outer gaps become "missing", and masked residues become "any".
    """
    extents = extents_of(codes, alignment, alphabet)
    missing = len(alphabet.symbols) - 1
    marked = None
    if options.hand:
        if REFERENCE not in alignment.annotation:
            raise InputError("it has no #=GC RF line to mark the model's columns by hand")
        marked = (_annotation(alignment, REFERENCE)[:, None] != list(GAPS[:3])).all(axis=1)
    weight = _weights(alignment, codes, alphabet, extents, marked, options)
    for row in np.flatnonzero(extents["residues"] <= options.fragthresh * codes.shape[1]).tolist():
        codes[row, : extents["first"][row]] = missing
        codes[row, extents["end"][row] :] = missing
    is_node = _filled_columns(codes, alphabet, weight, options.symfrac) if marked is None else marked
    if not is_node.any():
        raise InputError("no column is marked" if options.hand else f"no column has {options.symfrac:.0%} residues")
    if MASK in alignment.annotation:
        codes[(_annotation(alignment, MASK) == ord("m")) & is_residue(codes, alphabet)] = missing - 2
    return weight, is_node


def from_alignment(alignment: Alignment, alphabet: Alphabet, options: BuilderOptions) -> BuiltModel:
    """Build a model as hmmbuild does. Errors call the alignment "it", for the caller to prefix with its name."""
    codes = digitize(alignment, alphabet)
    digest = checksum(codes)
    weight, is_node = _weigh_and_choose_columns(alignment, codes, alphabet, options)
    paths = paths_of(codes, alphabet, is_node, repair=True)
    nodes = check_size(int(is_node.sum()), "it")
    counts = Parameters(*(np.zeros((nodes + 1, size), np.float32) for size in (alphabet.size, alphabet.size, 7)))
    counting.count_paths(1, paths, symbols_of(alphabet), weight.astype(np.float32), *counts)
    if options.maxinsertlen:
        inner = counts.transitions[1:-1]
        inner[:, II] = np.minimum(inner[:, II], options.maxinsertlen * inner[:, MI])
    counts, effective = _scale_to_effective(counts, codes, alphabet, options)
    tables = estimation.probabilities(counts, alphabet, options)
    likeliest = tables.match[1:].argmax(axis=1)
    lines = {tag: _annotation(alignment, tag)[is_node].tobytes().decode() for tag in alignment.annotation}
    model = replace(
        _model(alignment.name, alphabet, tables, likeliest, options),
        accession=alignment.accession or None,
        description=alignment.description.rstrip() or None,
        cutoffs=alignment.cutoffs,
        reference=lines.get(REFERENCE),
        structure=lines.get(STRUCTURE),
        mask=lines[MASK].replace(".", "-") if MASK in lines else None,
        map=np.flatnonzero(is_node).astype(np.int32) + 1,
        sequences=len(codes),
        effective_sequences=effective,
        checksum=digest,
    )
    return BuiltModel(model, paths, weight)


def with_gaps(transitions: Floats, opening: float | None, extending: float | None) -> Floats:
    """Copy the transitions, and set the probabilities of opening and of extending a gap at every node, where given."""
    changed = transitions.copy()
    if opening is not None:
        changed[:, MM] = 1 - 2 * opening
        changed[:, MI] = opening
        changed[:, MD] = opening
        changed[-1, MM] = 1 - opening
    if extending is not None:
        changed[:, IM:] = 1 - extending, extending, 1 - extending, extending
    changed[-1, [MD, DM, DD]] = 0, 1, 0
    return changed


def from_sequence(
    name: str, residues: Codes, alphabet: Alphabet, substitutions: Floats, options: BuilderOptions
) -> Model:
    """Build a model as phmmer does. Each residue becomes a node that emits its row of `substitutions`."""
    rows = check_size(len(residues), name) + 1
    opening, extending = (0.02, 0.4) if alphabet == AMINO else (1 / 32, 0.75)
    tables = Parameters(
        np.vstack([np.eye(1, alphabet.size, dtype=np.float32), substitutions[residues]]),
        np.broadcast_to(symbols_of(alphabet).background, (rows, alphabet.size)),
        with_gaps(
            np.empty((rows, 7), np.float32),
            opening if options.popen is None else options.popen,
            extending if options.pextend is None else options.pextend,
        ),
    )
    return replace(_model(name, alphabet, tables, residues, options), commands=("[HMM created from a query sequence]",))


def check_size(nodes: int, source: str) -> int:
    """Return `nodes`, or refuse a model that is too long."""
    if nodes > MOST_NODES:
        raise InputError(f"{source} would make a model of {nodes:,} nodes, and the limit is {MOST_NODES:,}")
    return nodes


def _consensus(match: Floats, symbols: NDArray[Any], alphabet: Alphabet) -> str:
    """Upper case where the symbol is likely. HMMER looks for an ambiguity code's probability in the next node's row."""
    places = np.arange(1, len(match)) * alphabet.size + symbols
    likely = (places < match.size) & (match.take(places, mode="clip") >= np.float32(0.5 if alphabet == AMINO else 0.9))
    spelling = np.frombuffer((alphabet.symbols.lower() + alphabet.symbols).encode(), np.uint8)
    return spelling[symbols + likely * len(alphabet.symbols)].tobytes().decode()


def longest_match(transitions: Floats, options: BuilderOptions) -> int:
    """A nucleotide model's MAXL: the length that all but the share w_beta of its matches stay below."""
    nodes = len(transitions) - 1
    if options.w_length or not options.w_beta or nodes == 1:
        return options.w_length or (1 if options.w_beta else 4 * nodes)
    length = np.array([max(nodes, min(20 * nodes, 100_000))])
    estimates.longest_emission(1, transitions, options.w_beta, estimates.LengthWorkspace.sized(nodes), length)
    return int(length[0])


def _model(
    name: str, alphabet: Alphabet, tables: Parameters, consensus: NDArray[Any], options: BuilderOptions
) -> Model:
    """Complete a model with its composition and consensus line."""
    emitted = np.zeros((1, alphabet.size), np.float32)
    estimates.sum_emissions(1, tables.match, tables.inserts.copy(), tables.transitions, emitted[0])
    return Model(
        name=name,
        accession=None,
        description=None,
        alphabet=alphabet,
        match=tables.match,
        transitions=tables.transitions,
        composition=estimation.frequencies(emitted)[0],
        calibration=UNCALIBRATED,
        cutoffs={},
        consensus=_consensus(tables.match, consensus, alphabet),
        inserts=tables.inserts,
        sequences=1,
        date=time.ctime(),
        max_length=None if alphabet == AMINO else longest_match(tables.transitions, options),
    )
