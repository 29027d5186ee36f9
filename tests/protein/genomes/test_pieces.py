"""Whatever the fragments and the size of the pieces, they hold the database once, and are cut where HMMER cuts."""

from itertools import pairwise

import numpy as np
import pytest

from biolanes import InputError, InputWarning
from biolanes.protein.alphabet import DNA
from biolanes.protein.formats.ranges import FASTA_RECORD, RecordFile
from biolanes.protein.formats.sequences import fragments
from biolanes.protein.formats.sequences.fragments import Outline
from biolanes.protein.pipeline.genomes.pieces import Blocks, Cutter
from biolanes.protein.pipeline.genomes.strands import strands_of
from tests.protein.genomes import genomes

BLOCK = 20_000
OVERLAP = 300


def blocks_one_by_one(lengths, serial):
    """(sequence, start, end) of what is searched, read as HMMER reads it."""
    found = []
    filled = count = 0
    for sequence, length in enumerate(lengths):
        if serial or filled >= BLOCK or count == 1000:
            filled = count = 0
        at = min(length, max(BLOCK - filled, BLOCK // 20))
        found += [(sequence, 0, at)] * bool(at)
        filled += at
        count += 1
        while at < length:
            filled = min(BLOCK, length - at)
            count = 1
            found.append((sequence, at, at + filled))
            at += filled
    return found


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    for name, size in ("FRAGMENT_BYTES", 4096), ("_STREAMED_BYTES", 8192), ("_PROBE_BYTES", 256):
        monkeypatch.setattr(fragments, name, size)


def outlines(path, by_spans):
    if not by_spans:
        return [Outline.of(each, each) for each in fragments.read_fragments(path, DNA, None)], None
    file = RecordFile(path, FASTA_RECORD)

    def read(span):
        return fragments.read_span(file, span, DNA, None, print)

    spans = [span for start in range(0, file.size, 8192) for span in fragments.spans_of(file, start, start + 8192)]
    return [Outline.of(read(span), span) for span in spans], read


@pytest.mark.parametrize(
    ("seed", "serial", "by_spans", "width"),
    [(0, False, False, 60), (1, True, True, 70), (2, False, True, 10**6), (3, False, False, 10**6)],
)
def test_pieces_hold_hmmers_blocks(tmp_path, seed, serial, by_spans, width):
    rng = np.random.default_rng(seed)
    lengths = [0, BLOCK, 0, *rng.integers(0, 12, 2300), *rng.choice([0, 5, 900, 7000, BLOCK, 2 * BLOCK, 65_000], 14), 0]
    sequences = {
        f"s{number}" + "_x" * (9000 * (number == 2305)): genomes.bases(rng, n) for number, n in enumerate(lengths)
    }
    (tmp_path / "genome.fa").write_text(genomes.fasta(sequences, width))
    found, read = outlines(tmp_path / "genome.fa", by_spans)
    texts = list(sequences.items())
    searched = []
    for piece in Cutter(Blocks(BLOCK, serial), lambda at: 30_000 + at % 7000, OVERLAP).pieces(found):
        piece = piece.loaded(read)
        strands = strands_of(piece, True, False)
        for sequence, start, end, room, _ in zip(strands.sequence, *strands.segments, strict=True):
            target = piece.first_target + sequence
            origin = piece.starts[sequence] - piece.offset * (sequence == 0)
            name, text = texts[target]
            assert piece.label(target).name == name and room >= min(OVERLAP, start - origin)
            letters = "".join(DNA.symbols[code] for code in strands.block.residues[start - room : end])
            assert letters == text[start - room - origin : end - origin]
            searched.append((target, start - origin, end - origin))
    assert searched == blocks_one_by_one(lengths, serial)
    assert piece.first_target + len(piece.starts) - 1 == len(lengths)


def test_no_fragment_holds_a_whole_chromosome(tmp_path):
    (tmp_path / "genome.fa").write_text(">one\n" + "ACGT" * 50_000 + "\r\n>two\r\n" + "ACGT\r\n" * 20_000)
    sizes = [len(each.residues) for each in fragments.read_fragments(tmp_path / "genome.fa", DNA, None)]
    assert sum(sizes) == 280_000 and max(sizes) <= 16_384
    assert all(a or b for a, b in pairwise(sizes))


def test_messages_have_the_line_and_the_name(tmp_path):
    path = tmp_path / "genome.fa"
    path.write_text(">one\nAC\n>two\n" + "ACGT\n" * 9000 + "AC-GT\n" + "ACGT\n" * 9000 + "ACET\n")
    with (
        pytest.warns(InputWarning, match="two has gaps"),
        pytest.raises(InputError, match="line 18005: two has the amino"),
    ):
        list(fragments.read_fragments(path, DNA, None))
