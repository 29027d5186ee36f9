"""The readers of sequences, models and alignments beside pyhmmer's, and for FASTA beside Biopython's quick one."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from harness import Case, Growth, Process, Setting, Trial

RESIDUES = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)


def wrapped(letters: bytes, width: int) -> list[bytes]:
    return [letters[at : at + width] for at in range(0, len(letters), width)]


def record(format: str, number: int, letters: bytes) -> bytes:
    name = b"P%06d_MADE" % number
    description = b"Made protein %d OS=Some species OX=9606 PE=1 SV=2" % number
    if format == "fasta":
        return b">%s %s\n%s\n" % (name, description, b"\n".join(wrapped(letters, 60)))
    lines = [b" ".join(wrapped(line, 10)) for line in wrapped(letters, 60)]
    if format == "uniprot":
        remarks = b"CC   -!- FUNCTION: What is known of the protein, in a line of the usual length.\n" * 20
        fields = name, len(letters), number, description, remarks, len(letters), b"\n     ".join(lines)
        return b"ID   %s   Reviewed; %d AA.\nAC   Q%05d;\nDE   %s\n%sSQ   SEQUENCE   %d AA;\n     %s\n//\n" % fields
    origin = b"".join(b"%9d %s\n" % (1 + 60 * place, line.lower()) for place, line in enumerate(lines))
    fields = name, len(letters), description, number, origin
    return b"LOCUS       %s %d aa\nDEFINITION  %s\nVERSION     NP_%d.1\nORIGIN\n%s//\n" % fields


def saved(path: Path, text: bytes) -> Path:
    """Compressed, if the name says so."""
    from xopen import xopen

    with xopen(path, "wb", threads=0) as file:
        file.write(text)
    return path


def made_sequences(setting: Setting, format: str, count: int, length: int, ending: str = "") -> Path:
    random = np.random.default_rng(setting.seed)
    sizes = 1 + random.gamma(2, length / 2, count).astype(int)
    text = b"".join(record(format, n, random.choice(RESIDUES, size).tobytes()) for n, size in enumerate(sizes))
    return saved(setting.scratch / f"sequences.{format}{ending}", text)


def made_alignments(setting: Setting, format: str, count: int, rows: int, columns: int) -> Path:
    """As Easel writes them. A third of the columns are insertions."""
    from pyhmmer.easel import TextMSA, TextSequence

    random = np.random.default_rng(setting.seed)
    text = io.BytesIO()
    for number in range(count):
        inserted = random.random(columns) < 0.3
        gaps = random.random((rows, columns)) < np.where(inserted, 0.9, 0.1)
        letters = random.choice(RESIDUES[:-1], gaps.shape) + 32 * inserted
        letters = np.where(gaps, np.where(inserted, ord("."), ord("-")), letters).astype(np.uint8)
        sequences = [
            TextSequence(name=f"P{n}/1-9", accession=f"Q{n:05}.1", sequence=row.tobytes().decode())
            for n, row in enumerate(letters)
        ]
        alignment = TextMSA(name=f"family{number}", description="A made family", sequences=sequences)
        alignment.reference = np.where(inserted, b".", b"x").tobytes().decode()
        alignment.write(text, format)
    return saved(setting.scratch / f"alignments.{format}", text.getvalue())


def made_models(setting: Setting, name: str, copies: int = 1, form: str = "") -> Path:
    """`form` is "binary", "gz" or nothing."""
    from pyhmmer.plan7 import HMMFile

    text = io.BytesIO()
    with HMMFile(source := setting.data(f"protein/{name}")) as models:
        for model in models if form == "binary" else ():
            model.write(text, binary=True)
    return saved(setting.scratch / f"models.{form}", (text.getvalue() or source.read_bytes()) * copies)


def sequence_trial(path: Path, format: str) -> Trial:
    from Bio.SeqIO.FastaIO import SimpleFastaParser
    from pyhmmer.easel import Alphabet, SequenceFile
    from xopen import xopen

    from biolanes.protein.alphabet import AMINO
    from biolanes.protein.formats.sequences.reading import read_sequences

    is_plain = path.suffix == f".{format}"

    def pyhmmer() -> Any:
        source = nullcontext(path) if is_plain else xopen(path, "rb", threads=0)
        with source as stream, SequenceFile(stream, format, digital=True, alphabet=Alphabet.amino()) as file:
            return file.read_block()

    def biopython() -> list[tuple[str, str]]:
        with open(path) if is_plain else xopen(path, threads=0) as file:
            return list(SimpleFastaParser(file))

    def agree(blocks: list[Any], theirs: Any) -> bool:
        symbols = np.frombuffer(AMINO.symbols.encode(), np.uint8)
        labels = [block.label(n) for block in blocks for n in range(len(block))]
        texts = [symbols[b.residues[start:end]].tobytes().decode() for b in blocks for start, end in pairwise(b.starts)]
        if isinstance(theirs, list):
            return theirs == [
                (f"{each.name} {each.description}", text) for each, text in zip(labels, texts, strict=True)
            ]
        wanted = [(each.name, each.accession, each.description) for each in theirs]
        return labels == wanted and texts == [each.textize().sequence for each in theirs]

    peers = {"pyhmmer": pyhmmer} | ({"Biopython": biopython} if format == "fasta" else {})
    return Trial(lambda: list(read_sequences(path, AMINO, block_residues=1 << 20)), peers, agree)


def model_trial(path: Path, threads: int) -> Trial:
    from pyhmmer.plan7 import HMMFile

    from biolanes.protein import read_models

    def theirs() -> list[Any]:
        with HMMFile(path) as file:
            return list(file)

    def agree(ours: list[Any], models: list[Any]) -> bool:
        tables = "match_emissions", "insert_emissions", "transition_probabilities"
        wanted = [(model.name, *(np.asarray(getattr(model, table)).tobytes() for table in tables)) for model in models]
        return [(m.name, m.match.tobytes(), m.inserts.tobytes(), m.transitions.tobytes()) for m in ours] == wanted

    return Trial(partial(read_models, path, complete=True, threads=threads), {"pyhmmer": theirs}, agree)


def alignment_trial(path: Path, format: str) -> Trial:
    from pyhmmer.easel import MSAFile

    from biolanes.protein import read_alignments

    def theirs() -> list[Any]:
        with MSAFile(path, format) as file:
            return list(file)

    def agree(ours: list[Any], alignments: list[Any]) -> bool:
        return [(a.names, a.rows) for a in ours] == [(list(a.names), list(a.alignment)) for a in alignments]

    return Trial(lambda: list(read_alignments(path, format=format)), {"pyhmmer": theirs}, agree)


SEQUENCES = [
    ("fasta", 1, 300, ""),
    ("fasta", 20_000, 400, ""),
    ("fasta", 100_000, 12, ""),
    ("fasta", 3, 3_000_000, ""),
    ("fasta", 10_000, 400, ".gz"),
    ("fasta", 10_000, 400, ".zst"),
    ("fasta", 2000, 400, ".xz"),
    ("uniprot", 5000, 400, ""),
    ("genbank", 5000, 400, ""),
]
MODELS = [
    ("hmm/fn3.hmm", 1, ""),
    ("hmm/pfam179.hmm", 1, ""),
    ("hmm/pfam179.hmm", 1, "binary"),
    ("hmm/pfam179.hmm", 1, "gz"),
    ("hmm/abmotifs.hmm", 10, ""),
    ("hmm/abmotifs.hmm", 10, "binary"),
    ("hmm/FAAL_cd05931.hmm", 1, ""),
    ("hmm2/RREFam.hmm2", 10, ""),
]
ALIGNMENT_FORMATS = "stockholm", "afa", "a2m", "clustal", "selex", "psiblast", "phylip", "phylips"
ALIGNMENTS = [
    ("stockholm", 1, 10, 100),
    ("pfam", 300, 40, 200),
    ("pfam", 1, 20_000, 30),
    *((format, 1, 5000, 600) for format in ALIGNMENT_FORMATS),
]


def cases(setting: Setting) -> Iterator[Case | Growth]:
    def sequences(format: str, *shape: Any) -> Trial:
        return sequence_trial(made_sequences(setting, format, *shape), format)

    def rows() -> Trial:
        return sequence_trial(made_alignments(setting, "stockholm", 1, 5000, 600), "stockholm")

    def models(*shape: Any) -> Trial:
        return model_trial(made_models(setting, *shape), setting.threads)

    def alignments(format: str, *shape: int) -> Trial:
        return alignment_trial(made_alignments(setting, format, *shape), format)

    def growth(reader: str, shape: str, make: Callable[[int], Path]) -> Growth:
        program = f"import sys; from biolanes import protein; list(protein.{reader}(sys.argv[1]))"
        return Growth(reader, shape, lambda times: Process([sys.executable, "-c", program, make(times)]))

    for shape in SEQUENCES:
        name = "{}{ending}, {:,} of {:,} residues".format(*shape, ending=shape[3])
        yield Case("read sequences", name, "library", partial(sequences, *shape), avx2=shape == SEQUENCES[1])
    yield Case("read sequences", "stockholm, 5,000 rows", "library", rows)
    for shape in MODELS:
        name = f"{shape[1]} x {Path(shape[0]).name}, {shape[2] or 'text'}"
        yield Case("read_models", name, "library", partial(models, *shape), avx2=shape == MODELS[1])
    for shape in ALIGNMENTS:
        name = "{}, {} of {:,} rows x {} columns".format(*shape)
        yield Case("read_alignments", name, "library", partial(alignments, *shape), avx2=shape == ALIGNMENTS[3])
    yield growth("read_models", "179 models", partial(made_models, setting, "hmm/pfam179.hmm"))
    yield growth("read_alignments", "5,000 rows", lambda n: made_alignments(setting, "stockholm", 1, 5000 * n, 600))
