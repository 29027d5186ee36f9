"""The alignments of domains, as lines of letters and as the blocks of HMMER's main output."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein.hits import Table
from biolanes.protein.output.kernels import render_alignments as render
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.pipeline.tophits import Ranking

_NARROWEST_BLOCK = 40
_POWERS_OF_TEN = 10 ** np.arange(19)


class Spelled(NamedTuple):
    """Domain d's alignment is `lines[:, starts[d]:starts[d + 1]]`, in the kernel's order of lines."""

    lines: NDArray[np.uint8]
    starts: NDArray[np.int64]
    annotated: NDArray[np.bool_]  # (domains, 2): whether its model has a structure line, and a reference line


def spell(ranking: Ranking, domains: Table) -> Spelled:
    """The letters of some of a ranking's domains."""
    models = ranking.models
    rows = ranking.hits.model_row[domains.hit]
    alphabet = models[0].alphabet
    # HMMER 3.4 leaves the model's mask out of its alignments.
    texts = [(model.consensus, model.structure, model.reference) for model in models]
    nodes = "".join(lines[kind] or lines[0] for kind in range(3) for lines in texts).encode("ascii", "replace")
    match = np.concatenate([model.match[1:] for model in models])
    spelling = render.Spelling(
        _array(alphabet.symbols.encode()), _array(nodes).reshape(3, -1), match, symbols_of(alphabet)
    )
    starts = ragged.offsets(domains.alignment_length)
    lines = np.empty((render.LINES, starts[-1]), np.uint8)
    columns = ranking.columns.view(np.uint8).reshape(-1, ranking.columns.itemsize)
    first_nodes = ragged.offsets(np.array([model.nodes for model in models]))[rows] + domains.hmm_from
    render.spell(len(domains), spelling, columns, domains.alignment_start, first_nodes, starts, lines)
    return Spelled(
        lines, starts, np.array([(bool(structure), bool(reference)) for _, structure, reference in texts])[rows]
    )


def strings(ranking: Ranking) -> dict[str, list[str]]:
    """The four lines of each reported domain's alignment, unbroken."""
    model, sequence = ("target", "query") if ranking.scanned else ("query", "target")
    names = (f"{model}_alignment", "middle_line", f"{sequence}_alignment", "posteriors")
    if not len(ranking.domains):
        return {name: [] for name in names}
    lines, starts, _ = spell(ranking, ranking.domains)
    bounds = list(pairwise(starts.tolist()))
    texts = (line.tobytes().decode() for line in lines[: len(names)])
    return {name: [text[start:end] for start, end in bounds] for name, text in zip(names, texts, strict=True)}


def blocks(ranking: Ranking, models: list[bytes], sequences: list[bytes], line_width: int | None) -> list[memoryview]:
    """Each reported domain's alignment as it is printed. `models` and `sequences` have a name for each hit."""
    domains = ranking.domains
    names = [name for pair in zip(models, sequences, strict=True) for name in pair]
    lines, starts, annotated = spell(ranking, domains)
    name_bounds = ragged.offsets(np.fromiter(map(len, names), np.int64, len(names)))[
        2 * domains.hit[:, None] + np.arange(3)
    ]
    digits = _POWERS_OF_TEN.searchsorted(np.maximum(domains.hmm_to, domains.ali_to), side="right")
    margins = np.diff(name_bounds).max(axis=1) + digits + 4
    annotations = annotated.sum(axis=1)
    lengths = widths = domains.alignment_length
    if line_width is not None:
        widths = np.maximum(line_width - margins - digits - 1, _NARROWEST_BLOCK)
    per_block = (4 + annotations) * margins + 4 * annotations + 2 * digits + 10
    offsets = ragged.offsets(-(-lengths // widths) * per_block + (4 + annotations) * lengths)
    layout = render.Layout(
        *(_array(b"".join(names)), name_bounds, annotated),
        *(domains.hmm_from.astype(np.int64), domains.ali_from.astype(np.int64), digits, widths, offsets),
    )
    text = np.full(offsets[-1], ord(" "), np.uint8)
    render.lay_out(len(domains), lines, starts, layout, text)
    view = text.data
    return [view[start:end] for start, end in pairwise(offsets.tolist())]


def _array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)
