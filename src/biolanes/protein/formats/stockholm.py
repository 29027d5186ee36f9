"""The included domains of a search as one multiple alignment, in Stockholm format."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats import alignment_text
from biolanes.protein.formats.writing import HMMER_VERSION, encode
from biolanes.protein.kernels.render_alignments import MODEL, POSTERIOR, TARGET
from biolanes.protein.ranking import Ranking

_BLOCK = 200
_DOT, _DASH = b".-"
_LEVELS = np.frombuffer(b"0123456789*", np.uint8)
_PROBABILITIES = np.zeros(256, np.float32)
_PROBABILITIES[_LEVELS] = [0.01, *(level / 10 for level in range(1, 11))]


def _merge(ranking: Ranking) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.intp]]:
    """The residues and the posteriors, each (domains, columns), and the column of each node.

    Every node has a column, and after it come as many as the longest insertion there needs. The first half of an
    insertion stands at the left of that room and the rest at its right.
    """
    domains, nodes = ranking.included, ranking.model.nodes
    lines, starts, _ = alignment_text.spell(ranking, domains)
    rows = np.arange(len(domains)).repeat(domains.alignment_length)
    is_node = lines[MODEL] != _DOT
    run = is_node.cumsum() - 1  # a run is a node and the residues inserted after it
    run_starts = is_node.nonzero()[0]
    node = run + (domains.hmm_from - 1 - run[starts[:-1]])[rows]  # from 0
    inserted = np.diff(run_starts, append=len(run)) - 1
    room = np.zeros(nodes, np.intp)
    np.maximum.at(room, node[run_starts], inserted)
    node_columns = np.arange(nodes) + room.cumsum() - room

    place = np.arange(len(run)) - run_starts[run]  # 0 for the node itself
    is_letter = (lines[TARGET] >= ord("a")) & (lines[TARGET] <= ord("z"))  # an inserted stop does not count
    at_right = place > np.add.reduceat(is_letter, run_starts, dtype=np.intp)[run] // 2
    columns = node_columns[node] + place + at_right * (room[node] - inserted[run])
    residues, posteriors = np.full((2, len(domains), nodes + room.sum()), _DOT, np.uint8)
    residues[:, node_columns] = _DASH
    residues[rows, columns], posteriors[rows, columns] = lines[TARGET], lines[POSTERIOR]
    return residues, posteriors, node_columns


def _column_annotation(posteriors: NDArray[np.uint8], node_columns: NDArray[np.intp]) -> tuple[bytes, bytes]:
    """The mean posterior of the residues at each node, and the line that marks the nodes."""
    at_nodes = posteriors.take(node_columns, axis=1)
    counts = (at_nodes != _DOT).sum(axis=0)
    means = (_PROBABILITIES[at_nodes].sum(axis=0, dtype=np.float64) / np.maximum(counts, 1)).astype(np.float32)
    levels = _LEVELS[((means + np.float64(0.05)) * 10).astype(np.intp)]
    consensus, reference = np.full((2, posteriors.shape[1]), _DOT, np.uint8)
    consensus[node_columns], reference[node_columns] = np.where(counts > 0, levels, _DOT), ord("x")
    return consensus.tobytes(), reference.tobytes()


def _heading(ranking: Ranking, program: str, names: list[bytes], numbered: bool) -> bytes:
    model, labels = ranking.query, [ranking.labels[hit] for hit in ranking.included.hit.tolist()]
    lines = [b"# STOCKHOLM 1.0"]
    if numbered:
        lines.append(b'# WARNING: seq names have been made unique by adding a prefix of "<seq#>|"')
    fields = {"ID": model.name, "AC": model.accession, "DE": model.description}
    fields["AU"] = f"{program} (HMMER {HMMER_VERSION})"
    lines += [*(encode(f"#=GF {tag} {text}") for tag, text in fields.items() if text), b""]
    for tag, texts in (
        (b"AC", [label.accession for label in labels]),
        (b"DE", [f"[subseq from] {label.description or label.name}" for label in labels]),
    ):
        if any(texts):
            pairs = zip(names, texts, strict=True)
            lines += [*(b"#=GS %s %s %s" % (name, tag, encode(text)) for name, text in pairs if text), b""]
    return b"\n".join(lines) + b"\n"


def alignment(ranking: Ranking, program: str, wrap: bool) -> Iterator[bytes]:
    """The text, in pieces; nothing if no domain is included. Unless `wrap`, each sequence is on one line."""
    if not len(ranking.included):
        return
    spans = zip(*ranking.included.lists("hit ali_from ali_to"), strict=True)
    names = [encode(f"{ranking.labels[hit].name}/{start}-{end}") for hit, start, end in spans]
    if numbered := len(set(names)) < len(names):
        names = [b"%0*d|%s" % (len(str(len(names))), index, name) for index, name in enumerate(names)]
    longest = max(map(len, names))
    names = [name.ljust(longest) for name in names]
    yield _heading(ranking, program, names, numbered)

    residues, posteriors, node_columns = _merge(ranking)
    consensus, reference = _column_annotation(posteriors, node_columns)
    margin = longest + len("#=GR  PP")
    step = _BLOCK if wrap else len(reference)
    for start in range(0, len(reference), step):
        block = slice(start, start + step)
        if start:
            yield b"\n"
        for name, letters, levels in zip(names, residues[:, block], posteriors[:, block], strict=True):
            yield b"%-*s %s\n#=GR %s PP %s\n" % (margin, name, letters.data, name, levels.data)
        yield b"%-*s %s\n%-*s %s\n" % (margin, b"#=GC PP_cons", consensus[block], margin, b"#=GC RF", reference[block])
    yield b"//\n"
