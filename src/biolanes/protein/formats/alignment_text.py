"""The alignments of domains, as lines of letters and as the blocks of HMMER's main output."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats.writing import encode
from biolanes.protein.kernels import render_alignments as render
from biolanes.protein.profile import match_scores
from biolanes.protein.ranking import Ranking
from biolanes.protein.table import Table

_NARROWEST_BLOCK = 40
_POWERS_OF_TEN = 10 ** np.arange(19)


class Spelled(NamedTuple):
    """Domain d's alignment is `lines[:, starts[d]:starts[d + 1]]`, in the kernel's order of lines."""

    lines: NDArray[np.uint8]
    starts: NDArray[np.int64]
    tags: bytes  # two letters for each line of annotation


def spell(ranking: Ranking, domains: Table) -> Spelled:
    """The letters of some of a ranking's domains."""
    model = ranking.model
    # HMMER 3.4 leaves the model's mask out of its alignments.
    annotations = {tag: line for tag, line in ((b"CS", model.structure), (b"RF", model.reference)) if line}
    nodes = _array("".join([model.consensus, *annotations.values()]).encode("ascii", "replace"))
    symbols = _array(model.alphabet.symbols.encode())
    spelling = render.Spelling(symbols, nodes.reshape(-1, model.nodes), match_scores(model))
    starts = _running_total(domains.alignment_length)
    lines = np.empty((4 + len(annotations), starts[-1]), np.uint8)
    columns = ranking.columns.view(np.uint8).reshape(-1, ranking.columns.itemsize)
    first_nodes = domains.hmm_from.astype(np.int64)
    render.spell(len(domains), spelling, columns, domains.alignment_start, first_nodes, starts, lines)
    return Spelled(lines, starts, b"".join(annotations))


def strings(ranking: Ranking) -> dict[str, list[str]]:
    """The four lines of each reported domain's alignment, unbroken."""
    lines, starts, _ = spell(ranking, ranking.domains)
    bounds = list(pairwise(starts.tolist()))
    names = ("query_alignment", "middle_line", "target_alignment", "posteriors")
    texts = (line.tobytes().decode() for line in lines[: len(names)])
    return {name: [text[start:end] for start, end in bounds] for name, text in zip(names, texts, strict=True)}


def blocks(ranking: Ranking, model_name: str, target_names: list[bytes], line_width: int | None) -> list[memoryview]:
    """Each reported domain's alignment as it is printed. `target_names` has a name for each hit."""
    domains, names = ranking.domains, [encode(model_name), *target_names]
    lines, starts, tags = spell(ranking, domains)
    name_ends = np.fromiter(map(len, names), np.int64, len(names)).cumsum()
    name_start, name_end = name_ends[domains.hit], name_ends[domains.hit + 1]
    digits = _POWERS_OF_TEN.searchsorted(np.maximum(domains.hmm_to, domains.ali_to), side="right")
    margins = np.maximum(name_end - name_start, len(names[0])) + digits + 4
    lengths = widths = domains.alignment_length
    if line_width is not None:
        widths = np.maximum(line_width - margins - digits - 1, _NARROWEST_BLOCK)
    per_block = len(lines) * margins + 2 * len(tags) + 2 * digits + 10
    offsets = _running_total(-(-lengths // widths) * per_block + len(lines) * lengths)
    layout = render.Layout(
        *(_array(b"".join(names)), len(names[0]), name_start, name_end, _array(tags)),
        *(domains.hmm_from.astype(np.int64), domains.ali_from.astype(np.int64), digits, widths, offsets),
    )
    text = np.full(offsets[-1], ord(" "), np.uint8)
    render.lay_out(len(domains), lines, starts, layout, text)
    view = text.data
    return [view[start:end] for start, end in pairwise(offsets.tolist())]


def _array(text: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(text, np.uint8)


def _running_total(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    totals = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=totals[1:])
    return totals
