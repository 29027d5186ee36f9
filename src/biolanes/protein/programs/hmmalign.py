"""hmmalign: sequences aligned to one profile HMM. The command and the library call both run `align_with`."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.lanes import Kernel
from biolanes.protein.formats.hmm.reading import read_models
from biolanes.protein.formats.hmm.sources import as_model
from biolanes.protein.formats.msa.records import MASK, REFERENCE
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.database import Sequences, read_blocks
from biolanes.protein.pipeline.domains import Step, plan_steps, room_for_alignments, run_steps
from biolanes.protein.pipeline.filters import ModelTargetPairs
from biolanes.protein.pipeline.forward import whole
from biolanes.protein.pipeline.kernels import whole_targets
from biolanes.protein.pipeline.kernels.layout import STRIPES
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.msa import merge
from biolanes.protein.pipeline.profile import ProfilePack, kept_pack
from biolanes.protein.pipeline.sharding.shards import piece_of
from biolanes.protein.records import Label, Model, SequenceBlock

MOST_CELLS = 1 << 28
"""The limit on nodes times residues for one sequence. A cell takes 9 bytes, or 17 in logarithms."""

_BLOCKS_AT_ONCE = 3
_FIRST_SEQUENCES = 4000
_SECONDS_PER_CELL = 2e-9

_STEPS_PER_LAUNCH = 1000
"""A launch is as large as so many steps of a search, since threads share its batches with almost no Python."""


def align(
    model: FilePath | Model,
    sequences: Sequences,
    *,
    trim: bool = False,
    mapali: FilePath | Alignment | None = None,
    informat: str | None = None,
    threads: int | None = None,
) -> Alignment:
    """Align whole sequences to a profile HMM, as HMMER 3.4's hmmalign does.

    Args:
        model: A file with one model, or a model from `read_models` or `build`.
        sequences: A sequence file, which may be compressed, or a mapping from names to sequences.
        trim: Whether to drop the residues before a sequence's first match and after its last.
        mapali: The alignment that the model was built from, whose rows then come first.
        informat: The sequence file's format, which is otherwise recognised.
        threads: By default, as many as this process may use. The result does not depend on it.

    Raises:
        InputError: A file or the model can't be used.
    """
    if isinstance(model, str | os.PathLike):
        model = only_model(model, sequences)
    with flow.Runtime(threads=threads, device="cpu") as runtime:
        return align_with(as_model(model), sequences, runtime, trim, mapali, informat)


def only_model(path: FilePath, sequences: Sequences) -> Model:
    """Read the model of a file that must hold exactly one."""
    if path == sequences == "-":
        raise InputError("the model and the sequences can't both come from standard input")
    model, *others = read_models(path, complete=True)
    if others:
        raise InputError(f"{input_name(path)}: holds {len(others) + 1} models, not one; hmmfetch can take one out")
    return model


def align_with(
    model: Model,
    sequences: Sequences,
    runtime: flow.Runtime,
    trim: bool,
    mapali: FilePath | Alignment | None,
    format: str | None,
) -> Alignment:
    """Align the sequences, below the rows of `mapali` if it is given. The arguments are those of `align`."""
    labels, parts = ([], []) if mapali is None else _source_rows(model, mapali)
    unscored = len(labels)
    pack = kept_pack([model])

    def align_block(block: SequenceBlock) -> tuple[list[Label], StatePaths]:
        for target in np.flatnonzero(np.diff(block.starts) * model.nodes > MOST_CELLS).tolist():
            limit = f"{MOST_CELLS // model.nodes:,} residues for a model of {model.nodes:,} nodes"
            raise InputError(f"sequence {block.label(target).name} has more than the limit of {limit}")
        return list(map(block.label, range(len(block)))), _paths(pack, block, runtime)

    # The next blocks are prepared, and keep the workers busy, while one ends.
    blocks = _small_first(read_blocks(sequences, model.alphabet, format))
    for own, paths in runtime.map(align_block, blocks, ahead=_BLOCKS_AT_ONCE):
        labels += own
        parts.append(paths)
    if not parts:
        return Alignment([], np.zeros((0, 0), np.uint8))
    merged = merge(parts, labels, model.alphabet, model.nodes, unscored=unscored, trim=trim)
    if not model.mask:
        return merged
    mask = np.frombuffer(merged.annotation[REFERENCE], np.uint8).copy()
    mask[mask != ord(".")] = list(model.mask[:-1].encode() + b".")  # HMMER leaves out the last node's mark
    return replace(merged, annotation=merged.annotation | {MASK: mask.tobytes()})


def _small_first(blocks: Iterator[SequenceBlock]) -> Iterator[SequenceBlock]:
    """Split the start off the first block, so that the workers need not wait until all of that is prepared."""
    for block in islice(blocks, 1):
        bounds = [0, _FIRST_SEQUENCES, len(block)] if len(block) > 2 * _FIRST_SEQUENCES else [0, len(block)]
        yield from (piece_of(block, start, end) for start, end in pairwise(bounds))
    yield from blocks


def _paths(pack: ProfilePack, block: SequenceBlock, runtime: flow.Runtime) -> StatePaths:
    """Find each sequence's optimal-accuracy path, with the whole sequence as one envelope of the pack's only model.

    Three methods are tried in turn, each on the sequences that the one before left unaligned: odds with tiny values
    flushed to zero, odds without flushing, and logarithms. A sequence that can't match at all is left in the flank.
    """
    count = len(block)
    size = int(block.starts[-1])
    targets = whole(ModelTargetPairs.of(block, np.zeros(count), np.arange(count)))
    out = room_for_alignments(np.zeros(count, np.int64), np.full(count, -1), np.zeros(0, np.float32), size)

    def unaligned() -> NDArray[np.intp]:
        return np.flatnonzero((out.coordinates["columns"] == 0) & (out.score != -np.inf) & (targets.length > 0))

    def align_in_odds(flushed: bool, together: Kernel, alone: Kernel) -> None:
        for step in plan_steps(pack, targets, unaligned(), together.lanes(), 1, _STEPS_PER_LAUNCH):
            kernel = alone if step.lanes == STRIPES else together
            arguments = flushed, pack.odds(), block.residues, step.batches, step.alignment_work(), out
            seconds = int(step.batches.length[:, ::STRIPES].sum()) * int(pack.nodes[0]) * _SECONDS_PER_CELL
            runtime.launch(kernel, len(step.batches.model), *arguments, seconds=seconds)

    def align_in_logs(step: Step) -> None:
        from biolanes.protein.pipeline.kernels import log_space

        room = log_space.empty_posteriors(int(pack.nodes[0]), step.rows)
        gap = pack.models[0].alphabet.gap
        align = log_space.align.bind(pack.odds(), *room, block.residues, step.batches, step.alignment_work(), out)
        for item, (start, length) in enumerate(zip(step.batches.start[:, 0], step.batches.length[:, 0], strict=True)):
            log_space.find_posteriors(pack.tables, block.residues[start:][:length], gap, *room)
            align(item, item + 1)

    align_in_odds(True, whole_targets.align, whole_targets.align_alone)
    if len(unaligned()):
        align_in_odds(False, whole_targets.align_again, whole_targets.align_again_alone)
    if len(left := unaligned()):
        run_steps(align_in_logs, plan_steps(pack, targets, left, STRIPES, runtime.threads), runtime)
    return StatePaths(block.starts, out.slots, block.residues[:size], out.posteriors, np.zeros((count, 2), np.bool_))


def _source_rows(model: Model, source: FilePath | Alignment) -> tuple[list[Label], list[StatePaths]]:
    """The labels and the paths of the alignment that the model was built from."""
    from biolanes.protein.builder import models
    from biolanes.protein.formats.msa.reading import digitize, read_alignments

    if model.map is None or model.checksum is None:
        raise InputError(f"model {model.name} has no map or no checksum of its alignment, so that can't be included")
    name = "mapali" if isinstance(source, Alignment) else input_name(source)
    if not isinstance(source, Alignment):
        with closing(read_alignments(source)) as each:
            source = next(each, Alignment([], np.zeros((0, 0), np.uint8)))
    try:
        codes = digitize(source, model.alphabet)
        is_node = np.isin(np.arange(1, codes.shape[1] + 1), model.map)
        if models.checksum(codes) != model.checksum or is_node.sum() != model.nodes:
            raise InputError("their checksums differ")
    except InputError as error:
        raise InputError(f"{name}: is not the alignment that model {model.name} was built from: {error}") from None
    return list(source.labels), [models.paths_of(codes, model.alphabet, is_node, repair=False)]
