"""Writes profile HMMs as HMMER3 text."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.hmm.header import ANNOTATIONS
from biolanes.protein.formats.kernels import print_models as kernel
from biolanes.protein.formats.writing import HMMER_DATE, HMMER_VERSION, encode, one_line
from biolanes.protein.records import Model

VERSIONS = tuple(f"3/{letter}" for letter in "abcdef")

TRANSITION_NAMES = ("m->m", "m->i", "m->d", "i->m", "i->i", "d->m", "d->d")
CUTOFF_TAGS = {"gathering": "GA", "trusted": "TC", "noise": "NC"}
"""The tags of the cutoff lines, in the order in which files have them."""


def model_text(model: Model, version: str = "3/f") -> bytes:
    """A whole record, as HMMER 3.4 writes it. `version` is one of `VERSIONS`."""
    return encode("".join(f"{one_line(line)}\n" for line in _header(model, version))) + _table(model, version) + b"//\n"


def inserts_of(model: Model) -> NDArray[np.float32]:
    """The insert emissions, without which no file can be written."""
    if model.inserts is None:
        raise InputError(f"model {model.name} lacks its insert emissions; read it with complete=True")
    return model.inserts


def _header(model: Model, version: str) -> Iterator[str]:
    yield f"HMMER{version} [{HMMER_VERSION} | {HMMER_DATE}{'; reverse compatibility mode' * (version != '3/f')}]"
    effective = model.effective_sequences
    fields = [
        ("NAME", model.name),
        ("ACC", model.accession),
        ("DESC", model.description),
        ("LENG", model.nodes),
        ("MAXL", model.max_length or None if version >= "3/c" else None),
        ("ALPH", model.alphabet.name),
        ("RF", yes_or_no(model.reference)),
        ("MM", yes_or_no(model.mask) if version >= "3/f" else None),
        ("CONS", "yes" if version >= "3/e" else None),
        ("CS", yes_or_no(model.structure)),
        ("MAP", yes_or_no(model.map)),
        ("DATE", model.date),
        *(("COM", f"[{number}] {command}") for number, command in enumerate(model.commands, 1)),
        ("NSEQ", model.sequences or None),
        ("EFFN", None if effective is None else f"{np.float32(effective):f}"),
        ("CKSUM", model.checksum),
    ]
    yield from (f"{tag:5} {value}" for tag, value in fields if value is not None)
    for kind, tag in CUTOFF_TAGS.items():
        if kind in model.cutoffs:
            yield f"{tag:5}" + "".join(f" {bits:.2f}" for bits in model.cutoffs[kind][: 1 + (model.alphabet == AMINO)])
    yield from _statistics(model, version)
    yield "HMM     " + "".join(f"     {residue}   " for residue in model.alphabet.symbols[: model.alphabet.size])
    yield " " * 7 + "".join(f"{name:>9}" for name in TRANSITION_NAMES)


def yes_or_no(annotation: object) -> str:
    return "no" if annotation is None else "yes"


def _statistics(model: Model, version: str) -> Iterator[str]:
    fit = model.calibration
    if math.isnan(fit.msv_mu):
        return
    if version == "3/a":
        for name, value in ("VLAMBDA", fit.msv_lambda), ("VMU", fit.msv_mu), ("FTAU", fit.forward_tau):
            yield f"STATS LOCAL {name:>11} {value:f}"
    else:
        for name, place, slope in zip(("MSV", "VITERBI", "FORWARD"), fit[::2], fit[1::2], strict=True):
            yield f"STATS LOCAL {name:8} {place:8.4f} {slope:8.5f}"


def _table(model: Model, version: str) -> bytes:
    lines = {b"CONS": model.consensus, b"RF": model.reference, b"MM": model.mask, b"CS": model.structure}
    tags = ANNOTATIONS[b"HMMER" + version.encode()]
    if model.mask and b"MM" in tags:
        anything = model.alphabet.symbols[-3].lower()
        lines[b"CONS"] = "".join(anything if m == "m" else c for c, m in zip(model.consensus, model.mask, strict=True))
    marks = encode("".join(lines[tag] or "-" * model.nodes for tag in tags).replace(" ", "."))
    nodes = kernel.Nodes(
        np.vstack([model.composition, model.match[1:]], dtype=np.float32),
        np.ascontiguousarray(inserts_of(model), np.float32),
        np.ascontiguousarray(model.transitions, np.float32),
        np.full(model.nodes, -1, np.int32) if model.map is None else np.ascontiguousarray(model.map, np.int32),
        np.frombuffer(marks, np.uint8).reshape(len(tags), model.nodes),
    )
    most_per_node = (2 * model.alphabet.size + 7) * (kernel.FIELD + 1) + 3 * kernel.MARGIN + 24
    text = np.full((model.nodes + 1) * most_per_node, ord(" "), np.uint8)
    end = np.zeros(1, np.int64)
    if composition := bool(model.composition.any()):
        text[:7] = list(b"  COMPO")
    kernel.print_nodes(1, nodes, composition, text, end)
    return text[: end[0]].tobytes()
