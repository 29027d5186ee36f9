"""Streams a sequence database in blocks of residue codes."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from itertools import repeat, takewhile

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning, LeniencyWarning
from biolanes.files import FilePath
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.formats import reading
from biolanes.protein.formats.kernels import parse_sequences as kernel
from biolanes.protein.formats.reading import FORMATS
from biolanes.protein.formats.symbols import coding, describe_bad_symbol
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock

# The keywords of a flat file, the column of its descriptions, and what ends its names.
_FLAT_SYNTAX = {
    reading.EMBL: ((b"ID   ", b"AC   ", b"DE   ", b"SQ   ", b"//"), 5, ";"),
    reading.GENBANK: ((b"LOCUS ", b"VERSION ", b"DEFINITION ", b"ORIGIN", b"//"), 12, " "),
}

_WINDOW_BYTES = 1 << 20
_RECORDS_PER_CALL = 4096
_LEAST_LABEL_BYTES = 1 << 20
_NUCLEOTIDE_SAMPLE = 4096
_FEWEST_NUCLEOTIDES = 40
_ONLY_IN_PROTEINS = "EFIJLOPQZ"
_WORD = 12  # bases, which are too many to recur in a sample by chance

NO_FM_INDEX = "an FM-index from makehmmerdb is not supported; search the sequences that it was made of"

Warn = Callable[[InputWarning], None]


def give_warning(warning: InputWarning) -> None:
    warnings.warn(warning, stacklevel=2)


def checked_format(format: str | None) -> str | None:
    """The key of `FORMATS` that the user means."""
    if format is None or (format := format.lower()) in FORMATS:
        return format
    if format == "fmindex":
        raise InputError(NO_FM_INDEX)
    if format == "ncbi":
        advice = "write it as FASTA with `blastdbcmd -db NAME -entry all`"
        raise InputError(f"the format 'ncbi', a binary database of BLAST, is not supported; {advice}")
    raise InputError(f"{format!r} is not a sequence format that can be read; these are: {', '.join(FORMATS)}")


def read_sequences(
    path: FilePath,
    alphabet: Alphabet,
    *,
    block_residues: int,
    format: str | None = None,
    progress: Callable[[float], None] | None = None,
    warn: Warn = give_warning,
) -> Iterator[SequenceBlock]:
    """Read a database once, from start to end. Nothing is opened or checked until the first block is asked for.

    A block has at most `block_residues` residues, unless it is one longer sequence, and about as many bytes of labels
    at most. An empty database has no blocks. `format` is one of `FORMATS`, and is detected if it is None. `progress` is
    told before each block what fraction of the file has been read, unless the file is a pipe. `warn` gets the warnings
    about repaired records.
    """
    format = checked_format(format)
    with open_input(path) as stream, reading.within_memory(stream.name):
        for block in read_stream(stream, alphabet, block_residues, format, warn):
            if progress and (fraction := stream.fraction_read()) is not None:
                progress(fraction)
            yield block


def read_stream(
    stream: reading.Source,
    alphabet: Alphabet,
    block_residues: int,
    format: str | None = None,
    warn: Warn = give_warning,
) -> Iterator[SequenceBlock]:
    """`read_sequences` for text that is already open."""
    empty = True
    for block in blocks_in(reading.Window(stream, _WINDOW_BYTES), alphabet, block_residues, format, warn):
        if empty and alphabet == AMINO and _is_nucleotide(block):
            raise InputError(f"{stream.name}: holds nucleotide sequences, but the models are of proteins")
        empty = False
        yield block
    if empty:
        warn_of_emptiness(stream.name)


def warn_of_emptiness(name: str) -> None:
    warnings.warn(f"{name}: holds no sequences", LeniencyWarning, stacklevel=3)


def read_continuation(
    stream: reading.Source, alphabet: Alphabet, block_residues: int, format: str | None, warn: Warn
) -> Iterator[SequenceBlock]:
    """`read_stream` for some records of a database whose start has been checked."""
    return blocks_in(reading.Window(stream, _WINDOW_BYTES), alphabet, block_residues, format, warn)


def blocks_in(
    window: reading.Window, alphabet: Alphabet, limit: int, format: str | None, warn: Warn
) -> Iterator[SequenceBlock]:
    format = checked_format(format)
    kind = window.recognise()
    if window.final and not window.end:
        return
    if kind in (reading.MODELS, reading.BINARY_MODELS):
        raise window.refusal(kind, "sequences", reading.SWAPPED)
    if format and kind != FORMATS[format]:
        raise window.refusal(kind, FORMATS[format])
    if kind is None or kind not in FORMATS.values():
        raise window.refusal(kind, "FASTA, UniProt, EMBL, GenBank, Stockholm or Clustal", "; convert it to FASTA")
    if kind in (reading.STOCKHOLM, reading.CLUSTAL):
        from biolanes.protein.formats.msa.reading import read_unaligned

        yield from read_unaligned(window, kind, alphabet, limit)
    else:
        parser = Parser(window, kind, alphabet, format, warn)
        yield from takewhile(len, map(parser.read_block, repeat(limit)))  # no block is held while the next is read


def _is_nucleotide(block: SequenceBlock) -> bool:
    """Whether a block looks like DNA or RNA: it has all four bases, little else, and no sign of a protein."""
    residues = block.residues[: block.starts[-1]]
    sample = residues[:: len(residues) // _NUCLEOTIDE_SAMPLE | 1]
    counts = dict(zip(AMINO.symbols, np.bincount(sample, minlength=len(AMINO.symbols)).tolist(), strict=True))
    bases = counts["A"], counts["C"], counts["G"], counts["T"] + counts["U"]
    unknown = counts["N"] + counts["X"] + counts["-"]
    total = sum(bases)
    if total < max(_FEWEST_NUCLEOTIDES, 0.95 * (len(sample) - unknown)) or min(bases) < 0.02 * total:
        return False
    # Repeats of Gly, Ala, Thr and Cys, as in silks, mucins and antifreeze proteins, have that composition too.
    firsts = block.residues[block.starts[:-1]]
    start_with_methionine = np.mean(firsts == AMINO.symbols.index("M")) >= 0.5
    has_amino_acid = any(counts[letter] for letter in _ONLY_IN_PROTEINS)
    return not (start_with_methionine or has_amino_acid or (total < len(sample) and _is_repeat(sample)))


def _is_repeat(sample: NDArray[np.uint8]) -> bool:
    """Whether over half of the sample's 12-mers occur earlier in it, leaving aside N and X."""
    known = sample.tobytes().translate(None, bytes(map(AMINO.symbols.index, "NX-")))
    words = [known[start : start + _WORD] for start in range(len(known) - _WORD + 1)]
    return len(set(words)) < len(words) / 2


class Parser:
    """Feeds the window to a parsing kernel, and gathers the kernel's records into blocks."""

    def __init__(self, window: reading.Window, kind: str, alphabet: Alphabet, format: str | None, warn: Warn) -> None:
        self.window = window
        self.warn = warn
        self.alphabet = alphabet
        self.syntax = None
        if kind in _FLAT_SYNTAX:
            keywords, column, separator = _FLAT_SYNTAX[kind]
            rows = np.array(keywords, "S16").view(np.uint8).reshape(len(keywords), -1)
            self.syntax = kernel.FlatSyntax(rows, column, ord(separator))
        ignored = {"afa": "-._~", "a2m": "-._~Oo"}.get(format or "", "0123456789" if self.syntax else "")
        self.coding = coding(alphabet, ignored)
        self.labels = np.empty(0, np.uint8)
        self.ends = np.empty(_RECORDS_PER_CALL, kernel.Ends)
        self.state = np.zeros(1, kernel.Cursor)
        self.cursor = self.state[0]  # a view, through which the fields are read and written
        self.cursor["line"] = window.first_line
        self.sequences = 0
        self.warned: set[str] = set()
        self.continued: str | None = None  # what messages call the record with which `read_lines` starts

    def read_lines(self, end: int) -> SequenceBlock:
        """The window's text up to `end`, as if the file ended there."""
        window = self.window
        self.window = copy(window)
        self.window.end = end
        self.window.final = True
        self.cursor["position"] = 0
        block = self.read_block(sys.maxsize)
        self.window = window
        return block

    def read_block(self, limit: int) -> SequenceBlock:
        """The next block, which is empty at the end of the file."""
        window = self.window
        cursor = self.cursor
        residues = np.empty(
            (0 if window.final else min(limit, window.stream.size or limit)) + len(window.text), np.uint8
        )
        labels = io.BytesIO()
        ends = [np.zeros(1, kernel.Ends)]
        count = 0
        cursor["residues"] = 0
        while labels.tell() + count * self.ends.itemsize < max(limit, _LEAST_LABEL_BYTES):
            if len(residues) < cursor["residues"] + len(window.text):  # the window has grown
                old = residues
                residues = np.empty(max(limit, cursor["residues"]) + len(window.text), np.uint8)
                residues[: cursor["residues"]] = old[: cursor["residues"]]
            self._parse(residues, limit)
            ends.append(self.ends[: cursor["records"]].copy())
            ends[-1]["label"] += labels.tell()
            labels.write(self.labels[: cursor["label_bytes"]].data)
            count += cursor["records"]
            if cursor["status"] == kernel.BLOCK_FULL or (cursor["status"] == kernel.NEED_TEXT and window.final):
                break
            if cursor["status"] == kernel.NEED_TEXT:
                window.advance(int(cursor["position"]))
                cursor["position"] = 0
        residues = residues[: cursor["residues"] + SEQUENCE_PADDING]
        residues[-SEQUENCE_PADDING:] = 0
        starts = np.concatenate([part["residues"] for part in ends])
        text_starts = np.concatenate([part["label"] for part in ends])
        block = SequenceBlock(self.sequences, residues, starts, labels.getvalue(), text_starts)
        self.sequences += len(block)
        return block

    def _parse(self, residues: NDArray[np.uint8], limit: int) -> None:
        """Call the kernel once, raise its fault if it has one, and give its warnings."""
        window = self.window
        cursor = self.cursor
        if len(self.labels) < len(window.text):  # no label is longer than its record
            self.labels = np.empty(len(window.text), np.uint8)
        for field in "records", "label_bytes", "dropped", "dropped_from", "unsequenced":
            cursor[field] = 0
        source = kernel.Text(window.array, window.end, window.final)
        output = kernel.Output(residues, limit, self.labels, self.ends, self.state)
        if self.syntax:
            kernel.parse_flat(1, source, self.syntax, self.coding, output)
        else:
            kernel.parse_fasta(1, source, self.coding, output)
        if cursor["status"] > kernel.BLOCK_FULL:
            raise InputError(f"{window.name}, line {cursor['line']}: {self._fault()}")
        if dropped := cursor["dropped"]:
            what = {kernel.HAS_DIGITS: "digits", kernel.HAS_DASHES: "gaps"}.get(dropped, "gaps and digits")
            self._warn_once("dropped_from", f"has {what}; gaps and digits are dropped from all sequences")
        if cursor["unsequenced"]:
            self._warn_once("unsequenced", "has no sequence; all such records count as empty sequences")

    def _name(self, record: int) -> str:
        """The name of a record of the latest call, or of the one at which it stopped."""
        label = self.labels[self.ends["label"][record - 1] if record else 0 :].tobytes()
        name = reading.decode(label[: label.index(0)])
        return self.continued if self.continued and name == "-" else name

    def _warn_once(self, field: str, message: str) -> None:
        """Warn about the record that this field of the cursor names, unless an earlier one was warned about."""
        if field not in self.warned:
            self.warned.add(field)
            name = self._name(self.cursor[field] - 1)
            self.warn(InputWarning(f"{self.window.name}: {name} {message}", key=f"repair {field}"))

    def _fault(self) -> str:
        status = self.cursor["status"]
        position = int(self.cursor["position"])
        if status == kernel.NO_NAME:
            return "a record has no name"
        if status == kernel.NO_START:
            return f"found {reading.quote(self.window.text, position)} outside any record"
        name = self._name(self.cursor["records"])
        if status == kernel.NO_END:
            return f"{name} is truncated: it does not end with //"
        return f"{name} has {describe_bad_symbol(self.window.text[position : position + 4], self.alphabet)}"
