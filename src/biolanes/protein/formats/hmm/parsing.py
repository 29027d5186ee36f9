"""Parses a text of whole models: first the headers in Python, then the tables of numbers in a kernel."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.formats.hmm import hmmer2
from biolanes.protein.formats.hmm.header import ANNOTATIONS, HMMER2, Header, ModelError
from biolanes.protein.formats.kernels import parse_models as kernel
from biolanes.protein.formats.kernels.parse_models import COLUMN, EMISSION, END, INSERTION, MARK, NODE, REST, TRANSITION
from biolanes.protein.formats.reading import decode, quote, skip_blank
from biolanes.protein.records import Model

T = TypeVar("T")

_LEAST_NODE_BYTES = 16
_FAULTS = {
    kernel.TOO_FEW: "the line has too few fields",
    kernel.TOO_MANY: "the line has too many fields",
    kernel.NOT_A_NUMBER: "expected a number, but found {}",
    kernel.OUT_OF_RANGE: "a probability is above 1, at {}",
    kernel.WRONG_NODE: "expected the node's number, but found {}",
}


class Outline(NamedTuple):
    """A model whose header is parsed, and whose table of numbers is located but not yet read."""

    header: Header
    start: int  # the table's first word
    end: int  # the closing //, or the end of the text
    form: tuple[bytes, int, bool, bool]  # the arguments of `_layout`

    @property
    def rows(self) -> int:
        """The rows to allocate. The text's size caps it, so that a false LENG can't exhaust memory."""
        return 1 + min(self.header.nodes, 1 + (self.end - self.start) // _LEAST_NODE_BYTES)


def outlines_of(text: bytes, complete: bool = False) -> tuple[list[Outline], ModelError | None]:
    """Outline the models up to the first faulty header. Returns them, and that header's error if there is one."""
    outlines: list[Outline] = []
    error = None
    at = 0
    try:
        while (at := skip_blank(text, at, len(text))) < len(text):
            outlines.append(_outline(Header(text, at), complete))
            at = min(outlines[-1].end + 2, len(text))
    except ModelError as caught:
        error = caught
    return outlines, error


def parse_models(text: bytes, complete: bool = False) -> list[Model]:
    """Parse the models of a text that ends in a line feed. Of several faults, the first is raised."""
    return parse_runs(text, lambda alike: _read_tables(alike, complete), complete)


def parse_runs(text: bytes, read: Callable[[list[Outline]], Iterable[T]], complete: bool = False) -> list[T]:
    """Apply `read` to each run of consecutive models whose tables have the same layout, and join the results."""
    outlines, error = outlines_of(text, complete)
    runs = (list(alike) for _, alike in groupby(outlines, lambda each: each.form))
    models = [model for alike in runs for model in read(alike)]
    if error:
        raise error
    return models


def _outline(header: Header, complete: bool) -> Outline:
    text = header.text
    at = start = _after_line(text, _after_line(text, header.end + 1))  # two lines name the columns
    # A search for one byte is many times faster than a search for two.
    while (end := text.find(b"/", at)) >= 0:
        if text.startswith(b"//", end) and not text[text.rfind(b"\n", 0, end) : end].strip():
            break
        at = text.index(b"\n", end)
    mapped = complete and header.version == HMMER2 and header.flag(b"MAP")  # HMMER3 has the field in any case
    form = header.version, header.alphabet.size, text.startswith(b"COMPO", start), mapped
    return Outline(header, start, len(text) if end < 0 else end, form)


@cache
def _layout(version: bytes, residues: int, composition: bool, mapped: bool) -> kernel.Layout:
    number = (NODE, 1)
    emissions = (EMISSION, residues)
    inserts = (INSERTION, residues)
    mark = (MARK, 1)
    transitions = (TRANSITION, 7)
    end = (END, 1)
    rest = (REST, 1)
    if version == HMMER2:
        begin = [(TRANSITION, 3), rest]
        node = [number, emissions, *[(COLUMN, 1)] * mapped, rest, mark, rest, mark, transitions, rest]
    else:
        begin = [mark, emissions, end] * composition + [inserts, end, transitions, end]
        marks = [mark] * len(ANNOTATIONS[version])
        node = [number, emissions, (COLUMN, 1), *marks, rest, inserts, end, transitions, end]
    return kernel.Layout(np.array(begin + node, kernel.Run), len(begin), version != HMMER2)


def _after_line(text: bytes, at: int) -> int:
    """The first word of the next line that has any."""
    return skip_blank(text, text.find(b"\n", at) + 1 or len(text), len(text))


def _read_tables(outlines: list[Outline], complete: bool) -> Iterator[Model]:
    """Read models whose tables have the same layout. Their arrays are views of shared ones."""
    for header, tables, first, last in fill_tables(outlines, _layout(*outlines[0].form), complete):
        marks = tables.marks[first + 1 : last].T
        extras = _extras(header, tables.inserts[first:last], tables.columns[first:last]) if complete else {}
        yield _model(header, tables.emissions[first:last], tables.transitions[first:last], marks, extras)


def fill_tables(
    outlines: list[Outline], layout: kernel.Layout, complete: bool, transitions: int = 7
) -> Iterator[tuple[Header, kernel.Tables, int, int]]:
    """Parse the nodes into shared tables. Yields each model's header, the tables, and the bounds of its rows."""
    version, residues, _, _ = outlines[0].form
    rows = [0, *accumulate(outline.rows for outline in outlines)]
    tables = kernel.Tables(
        np.array(rows, np.int64),
        np.empty((rows[-1], residues), np.float32),
        np.empty((rows[-1], transitions), np.float32),
        np.empty((rows[-1], len(ANNOTATIONS[version])), np.uint8),
        np.empty((rows[-1] * complete, residues), np.float32),
        np.empty(rows[-1] * complete, np.int32),
    )
    # Not every form gives all of node 0.
    tables.emissions[rows[:-1]] = tables.transitions[rows[:-1]] = np.inf if layout.logarithms else 0
    stops = np.array([(outline.start, 0, 0) for outline in outlines], kernel.Stop)
    kernel.parse_nodes(len(outlines), np.frombuffer(outlines[0].header.text, np.uint8), layout, tables, stops)
    for outline, (at, status, node), first, last in zip(outlines, stops.tolist(), rows, rows[1:], strict=False):
        if status != kernel.DONE or at != outline.end or at == len(outline.header.text):
            raise _fault(outline.header, at, status, node)
        yield outline.header, tables, first, last


def _fault(header: Header, at: int, status: int, node: int) -> ModelError:
    text = header.text
    nodes = header.nodes
    on_last_line = text.find(b"\n", at) in (-1, len(text) - 1)
    met_next_model = re.search(rb"HMMER[23][./]", text[header.end : _after_line(text, at) + len(HMMER2)])
    if status == kernel.NO_MORE_LINES or on_last_line or met_next_model:
        return header.error(f"is truncated at node {node} of {nodes}", at)
    if status == kernel.DONE:
        return header.error(f"should end with // after its {nodes} nodes, but goes on with {quote(text, at)}", at)
    return header.error(f"is corrupt at node {node}: {_FAULTS[status].format(quote(text, at))}", at)


def consensus_of(match: NDArray[np.float32], alphabet: Alphabet) -> str:
    """Each node's likeliest residue, in upper case where it is well conserved."""
    letters = np.frombuffer(alphabet.symbols.encode(), np.uint8)[match[1:].argmax(axis=1)]
    conserved = match[1:].max(axis=1) >= np.float32(0.5 if alphabet == AMINO else 0.9)
    return np.where(conserved, letters, letters + (ord("a") - ord("A"))).tobytes().decode()


def _extras(header: Header, inserts: NDArray[np.float32], columns: NDArray[np.int32]) -> dict[str, Any]:
    """The fields of a `Model` that are read only with `complete=True`."""
    if header.version == HMMER2:
        inserts[:] = header.alphabet.background
        hmmer2.normalise(inserts)
    return {"inserts": inserts, "map": columns[1:] if header.flag(b"MAP") else None, **header.history()}


def _model(
    header: Header,
    match: NDArray[np.float32],
    transitions: NDArray[np.float32],
    marks: NDArray[np.uint8],
    extras: dict[str, Any],
) -> Model:
    """Assemble a model. Row 0 of `match` arrives holding the composition, which a HMMER2 file lacks."""
    alphabet = header.alphabet
    composition = match[0].copy()
    if header.version == HMMER2 and not hmmer2.convert(match, transitions, header.numbers(b"NULE", alphabet.size)):
        raise header.error("has a score that is out of range")
    match[0] = 0
    match[0, 0] = 1
    annotations = {
        tag: marks[index].tobytes().decode("ascii", "surrogateescape")
        for index, tag in enumerate(ANNOTATIONS[header.version])
        if header.flag(tag)
    }
    return Model(
        name=decode(header.word(b"NAME")),
        accession=decode(header.word(b"ACC")) or None,
        description=decode(header.values.get(b"DESC", b"").partition(b"\0")[0].rstrip()) or None,
        alphabet=alphabet,
        match=match,
        transitions=transitions,
        composition=composition,
        calibration=header.calibration(),
        cutoffs=header.cutoffs(),
        consensus=annotations.get(b"CONS") or consensus_of(match, alphabet),
        reference=annotations.get(b"RF"),
        structure=annotations.get(b"CS"),
        mask=annotations.get(b"MM"),
        max_length=header.count(b"MAXL"),
        **extras,
    )
