"""The alignments of domains, as lines of letters and as the blocks of HMMER's main output."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein.output.kernels import render_alignments
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.pipeline.tophits import Ranking
from biolanes.protein.records import Model

_NARROWEST_BLOCK = 40
_POWERS_OF_TEN = 10 ** np.arange(19)


class Lines(NamedTuple):
    """Domain d's alignment is `lines[:, starts[d]:starts[d + 1]]`, in the kernel's order of lines."""

    lines: NDArray[np.uint8]
    starts: NDArray[np.int64]


def lines_of(ranking: Ranking) -> Lines:
    """The unbroken lines of the reported domains' alignments. HMMER 3.4 leaves the model's mask out of them."""
    models = ranking.models
    domains = ranking.domains
    alphabet = models[0].alphabet
    background, stands_for = symbols_of(alphabet)

    def joined(texts: Iterable[str]) -> NDArray[np.uint8]:
        return _array("".join(texts).encode("ascii", "replace"))

    letters = render_alignments.Letters(
        symbols=joined(alphabet.symbols),
        consensus=joined(model.consensus for model in models),
        structure=joined(model.structure or model.consensus for model in models),
        reference=joined(model.reference or model.consensus for model in models),
        match=np.concatenate([_unmasked(model) if ranking.long_targets else model.match[1:] for model in models]),
        stands_for=stands_for,
        backgrounds=np.ascontiguousarray(domains.background) if ranking.long_targets else background[None],
    )
    starts = ragged.offsets(domains.alignment_length)
    lines = np.empty((render_alignments.LINES, starts[-1]), np.uint8)
    model_starts = ragged.offsets(np.array([model.nodes for model in models]))
    first_nodes = model_starts[ranking.hits.model_row[domains.hit]] + domains.hmm_from
    render_alignments.fill_lines(
        len(domains), letters, ranking.columns, domains.alignment_start, first_nodes, starts, lines
    )
    return Lines(lines, starts)


def _unmasked(model: Model) -> NDArray[np.float32]:
    """The match emissions, with 0 at masked nodes, which score no more than any background."""
    return model.match[1:] * np.array([[mark != "m"] for mark in model.mask]) if model.mask else model.match[1:]


def strings(ranking: Ranking) -> dict[str, list[str]]:
    """The four lines of each reported domain's alignment, unbroken."""
    model, sequence = ("target", "query") if ranking.scanned else ("query", "target")
    names = (f"{model}_alignment", "middle_line", f"{sequence}_alignment", "posteriors")
    if not len(ranking.domains):
        return {name: [] for name in names}
    lines, starts = lines_of(ranking)
    bounds = list(pairwise(starts.tolist()))
    texts = (line.tobytes().decode() for line in lines[: len(names)])
    return {name: [text[start:end] for start, end in bounds] for name, text in zip(names, texts, strict=True)}


def blocks(ranking: Ranking, models: list[bytes], sequences: list[bytes], line_width: int | None) -> list[memoryview]:
    """Each reported domain's alignment as it is printed. `models` and `sequences` have a name for each hit."""
    domains = ranking.domains
    names = [name for pair in zip(models, sequences, strict=True) for name in pair]
    name_starts = ragged.offsets(np.fromiter(map(len, names), np.int64, len(names)))
    model_rows = ranking.hits.model_row[domains.hit]
    layouts = np.empty(len(domains), render_alignments.Layout)
    layouts["model_name"] = name_starts[2 * domains.hit]
    layouts["sequence_name"] = name_starts[2 * domains.hit + 1]
    layouts["names_end"] = name_starts[2 * domains.hit + 2]
    layouts["first_node"] = domains.hmm_from
    layouts["first_residue"] = domains.ali_from
    layouts["direction"] = np.where(domains.ali_from > domains.ali_to, -1, 1)
    layouts["has_structure"] = np.array([bool(model.structure) for model in ranking.models])[model_rows]
    layouts["has_reference"] = np.array([bool(model.reference) for model in ranking.models])[model_rows]

    # The size of each alignment's text is worked out as `lay_out` describes it.
    digits = _POWERS_OF_TEN.searchsorted(
        np.max([domains.hmm_to, domains.ali_from, domains.ali_to], axis=0), side="right"
    )
    margins = np.diff(name_starts).reshape(-1, 2).max(axis=1)[domains.hit] + digits + 4
    annotations = layouts["has_structure"].astype(np.int64) + layouts["has_reference"]
    lengths = domains.alignment_length
    widths = lengths if line_width is None else np.maximum(line_width - margins - digits - 1, _NARROWEST_BLOCK)
    per_block = (4 + annotations) * margins + 4 * annotations + 2 * digits + 10
    offsets = ragged.offsets(-(-lengths // widths) * per_block + (4 + annotations) * lengths)
    layouts["digits"] = digits
    layouts["width"] = widths
    layouts["offset"] = offsets[:-1]

    text = np.full(offsets[-1], ord(" "), np.uint8)
    render_alignments.lay_out(len(domains), *lines_of(ranking), _array(b"".join(names)), layouts, text)
    view = text.data
    return [view[start:end] for start, end in pairwise(offsets.tolist())]


def _array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)
