"""Writes a HMMER3 model as HMMER2 text, configured for glocal, multihit search (HMMER2's "ls" mode)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.hmm.text import CUTOFF_TAGS, TRANSITION_NAMES, inserts_of, yes_or_no
from biolanes.protein.formats.kernels.print_models import print_scored_nodes
from biolanes.protein.formats.writing import HMMER_VERSION, encode, one_line
from biolanes.protein.records import MD, MM, Model

_SCORES_PER_NAT = 1442.695  # thousandths of a bit, to the digits that HMMER has


def hmmer2_text(model: Model) -> bytes:
    """A whole record, as HMMER 3.4's `hmmconvert -2` writes it. HMMER2's `hmmcalibrate` has yet to calibrate it."""
    return encode("".join(f"{one_line(line)}\n" for line in _header(model))) + _nodes(model) + b"//\n"


def _scores(probabilities: Any, null: Any = 1) -> NDArray[np.float64]:
    with np.errstate(divide="ignore"):
        ratios = np.asarray(probabilities, np.float32) / np.asarray(null, np.float32)
        return np.floor(0.5 + _SCORES_PER_NAT * np.log(ratios, dtype=np.float64))


def _line(probabilities: Any, null: Any = 1) -> str:
    return "".join(f" {int(score) if abs(score) < 1e6 else '*':>6}" for score in _scores(probabilities, null).tolist())


def _header(model: Model) -> Iterator[str]:
    alphabet = model.alphabet
    yield f"HMMER2.0  [converted from {HMMER_VERSION}]"
    fields = [
        ("NAME", model.name),
        ("ACC", model.accession),
        ("DESC", model.description),
        ("LENG", model.nodes),
        ("ALPH", "Amino" if alphabet == AMINO else "Nucleic"),
        ("RF", yes_or_no(model.reference)),
        ("CS", yes_or_no(model.structure)),
        ("MAP", yes_or_no(model.map)),
        *(("COM", f" {command}") for command in model.commands),
        ("NSEQ", model.sequences),
        ("DATE", model.date),
        *(
            (tag, "{:.1f} {:.1f}".format(*model.cutoffs[kind]))
            for kind, tag in CUTOFF_TAGS.items()
            if kind in model.cutoffs
        ),
    ]
    yield from (f"{tag:5} {value}" for tag, value in fields if value is not None)
    length = 350 if alphabet == AMINO else 1000  # of the null model's mean sequence
    flank = [1 / (length + 1), length / (length + 1)]
    yield "XT     " + _line([*flank, 0.5, 0.5, *flank, *flank])
    yield "NULT   " + _line(flank[::-1])
    yield "NULE   " + _line(alphabet.background, 1 / alphabet.size)
    yield "HMM      " + "".join(f"  {residue}    " for residue in alphabet.symbols[: alphabet.size])
    yield " " * 6 + "".join(f"{name:>7}" for name in (*TRANSITION_NAMES, "b->m", "m->e"))
    skip = float(model.transitions[0, MD])
    yield " " * 6 + _line([1 - skip, 0, skip])


def _nodes(model: Model) -> bytes:
    """Print the nodes' lines. HMMER2 has no insert state before the first node or after the last."""
    inserts = inserts_of(model)[1:].copy()
    transitions = np.zeros((model.nodes, 9), np.float32)
    inserts[-1] = 0
    transitions[:-1, :7] = model.transitions[1:-1]
    transitions[0, 7] = model.transitions[0, MM]
    transitions[-1, 8] = 1
    columns = np.ascontiguousarray([] if model.map is None else model.map, np.int32)
    marks = np.frombuffer(
        encode("".join(line or "-" * model.nodes for line in (model.reference, model.structure))), np.uint8
    )
    scores = *(_scores(table, model.alphabet.background) for table in (model.match[1:], inserts)), _scores(transitions)
    text = np.full(model.nodes * (8 * (2 * model.alphabet.size + 9) + 40), ord(" "), np.uint8)
    end = np.zeros(1, np.int64)
    print_scored_nodes(1, *scores, columns, marks.reshape(2, model.nodes), text, end)
    return text[: end[0]].tobytes()
