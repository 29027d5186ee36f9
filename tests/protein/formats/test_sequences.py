import gzip
import lzma
import random
import re
import warnings
from pathlib import Path

import pyhmmer
import pytest

from biolanes import InputError, InputWarning
from biolanes.protein.alphabet import AMINO, DNA, RNA
from biolanes.protein.formats import reading
from biolanes.protein.formats.sequences import reading as sequences
from biolanes.protein.formats.sequences.reading import read_sequences
from biolanes.protein.records import SEQUENCE_PADDING
from tests.protein.formats.damage import ROOT, damaged, run_checked

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLE = ROOT / "examples" / "proteins.fa"
FASTA = b">one first protein\nMKVLAW\nEQ*\n>empty\n>two\nPFILXBZJUO\n"
RECORDS = [("one", "", "first protein", "MKVLAWEQ*"), ("empty", "", "", ""), ("two", "", "", "PFILXBZJUO")]
EMBL = b"""\
ID   ONE_TEST                Reviewed;          12 AA.
AC   P00001; P00002;
AC   P00003;
DE   RecName: Full=First;\x20
DE            Short=1;
CC   See https://example.org
SQ   SEQUENCE   12 AA;
     MKVLAWEQPF IL
//
ID   X2; SV 1; linear
SQ   Sequence 4 BP;
     mkvl         4
//
"""
GENBANK = b"""\
GBXXX1.SEQ          Genetic Sequence Data Bank
   a heading

LOCUS       ONE                       12 aa
DEFINITION  a first protein with a definition
            of two lines.
ACCESSION   NP_1
VERSION     NP_1.2  GI:3
FEATURES             Location/Qualifiers
                     /note="ORIGIN"
ORIGIN\x20\x20
        1 mkvlaweqpf il
//

LOCUS       TWO                        4 aa
ORIGIN
        1 mkvl
//
"""
STOCKHOLM = b"""\
# STOCKHOLM 1.0
#=GF ID family
#=GS two/1-5 AC P2.1
#=GS two/1-5 DE the second
#=GS one DE the first

two/1-5 MK..V
one     M-wqV
#=GR one SS HH..H

two/1-5 LA~
one     L_*
#=GR one SS H.H
//
# STOCKHOLM 1.0
one PFIL
//
"""
CLUSTAL = (
    b"CLUSTAL W (1.83) multiple sequence alignment\n\none MK-V\ntwo MKWV\n    ** *\n\none L- 4\ntwo LE 6\n    * \n"
)
SAMPLES = {"fasta": FASTA, "embl": EMBL, "genbank": GENBANK, "stockholm": STOCKHOLM, "clustal": CLUSTAL}


def records(path, alphabet=AMINO, block_residues=1 << 20, **options):
    found = []
    for block in list(read_sequences(path, alphabet, block_residues=block_residues, **options)):
        assert block.first == len(found)
        assert block.residues[block.starts[-1] :].tolist() == [0] * SEQUENCE_PADDING
        assert block.starts[-1] <= block_residues or block.starts[-1] == max(block.starts[1:] - block.starts[:-1])
        letters = "".join(alphabet.symbols[code] for code in block.residues.tolist())
        found += [(*block.label(i), letters[block.starts[i] : block.starts[i + 1]]) for i in range(len(block))]
    return found


def as_hmmer_reads(path, alphabet="amino", format=None):
    alphabet = getattr(pyhmmer.easel.Alphabet, alphabet.lower())()
    with pyhmmer.easel.SequenceFile(path, format, digital=True, alphabet=alphabet) as file:
        return [(s.name, s.accession, s.description, s.textize().sequence) for s in file]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.seq"


@pytest.fixture
def read(path):
    def read_content(content, *arguments, **options):
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return records(path, *arguments, **options)

    return read_content


@pytest.mark.parametrize("block_residues", [1, 5000, 1 << 40])
def test_the_example_in_blocks_of_any_size(block_residues):
    assert records(EXAMPLE, block_residues=block_residues) == as_hmmer_reads(EXAMPLE)


@pytest.mark.parametrize("format", SAMPLES)
def test_each_format_as_hmmer_reads_it_through_any_window(read, path, monkeypatch, format):
    found = read(SAMPLES[format], format=format.upper())
    assert found == as_hmmer_reads(path, format=format)
    monkeypatch.setattr(sequences, "_RECORDS_PER_CALL", 1)
    for size in range(60, 200):
        monkeypatch.setattr(sequences, "_WINDOW_BYTES", size)
        assert (
            read(SAMPLES[format] * (copies := 1 if format == "clustal" else 5), AMINO, size % 20 + 1) == found * copies
        )


def test_real_files(shared, path):
    files = [shared / "protein/seq/7LESS_DROME.xz", shared / "protein/seq/prodigal_proteome.faa.xz"]
    for file in *files, *shared.glob("protein/msa/*.xz"):
        path.write_bytes(lzma.decompress(file.read_bytes()))
        assert records(file) == as_hmmer_reads(path)


@pytest.mark.parametrize("alphabet", [AMINO, DNA, RNA], ids=lambda alphabet: alphabet.name)
def test_lines_and_titles_of_every_length_on_every_target(read, path, alphabet, target):
    rng = random.Random(3)
    letters = alphabet.symbols.replace("-", "._") + ("" if alphabet == AMINO else "TUXI")
    weights = [20 if letter.isalpha() else 1 for letter in letters] * 2
    content = ""
    for length in range(200):
        lines = ("".join(rng.choices(letters + letters.lower(), weights, k=length)) for _ in range(length % 3 + 1))
        title = "".join(rng.choices("abc>é \t\1", [40, 40, 40, 2, 2, 9, 1, 0.3], k=rng.randrange(200)))
        content += f">{' ' * (length % 2)}{'n' * (length + 1)} {title}\n" + "\n".join(lines) + "\n"
    assert read(content.encode(), alphabet) == as_hmmer_reads(path, alphabet.name, "fasta")


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b"\n\n \n"),
        lambda text: b"\xef\xbb\xbf\n; a remark\n# another\n" + text,
        lambda text: text.rstrip(),
        gzip.compress,
    ],
)
def test_files_as_people_save_them(read, format, resave):
    assert read(resave(SAMPLES[format])) == read(SAMPLES[format])


@pytest.mark.parametrize("format", ["fasta", "embl", "genbank", "stockholm"])
def test_joined_files(read, format):
    assert read((b"\xef\xbb\xbf" + SAMPLES[format]) * 2) == read(SAMPLES[format]) * 2


def test_messy_fasta(read):
    assert read(FASTA) == RECORDS
    assert (
        read(b"> one\tfirst protein\n;a > remark\n mkv\xc2\xa0LAW\t\nEQ*>empty\n;\n  >two\nPFILXBZJUO\x1a") == RECORDS
    )
    assert read(b">last") == [("last", "", "", "")]
    assert read(b">caf\xe9 \xff\nM") == [("caf\udce9", "", "\udcff", "M")]


@pytest.mark.parametrize("format", SAMPLES)
def test_a_title_is_skipped_with_a_warning(read, format):
    with pytest.warns(InputWarning, match="line 1: skipped the title 'Exported in May'"):
        assert read(b"Exported in May\n\n" + SAMPLES[format]) == read(SAMPLES[format])


def test_gaps_and_digits_are_dropped_with_one_warning(read):
    with pytest.warns(InputWarning, match="in.seq: b has gaps;") as caught:
        found = read(b">a\nMK.\n>b\nM.K\nW-*~_\n>c\n1 MK.\n>d\nM-K\n", block_residues=1)
    assert [record[3] for record in found] == ["MK-", "MKW*", "MK-", "MK"]
    assert len(caught) == 1


@pytest.mark.parametrize("format", ["afa", "a2m"])
def test_aligned_fasta_that_is_declared_needs_no_warning(read, path, format):
    assert read(b">a x\nMK..V\n>b\nM-wqV\n>c\nMOKv.V\n".replace(b"O", b"O" * (format == "a2m")), format=format) == (
        as_hmmer_reads(path, format=format)
    )


@pytest.mark.parametrize(
    "content", [b"", b"\n \n", b"\xef\xbb\xbf", b"; nothing", gzip.compress(b""), b"\n" * 600_000], ids=len
)
def test_an_empty_database_warns(read, content):
    with pytest.warns(InputWarning, match="holds no sequences"):
        assert read(content) == []


def test_a_record_without_a_sequence_does_not_swallow_the_next(read):
    with pytest.warns(InputWarning, match="BARE has no sequence"):
        assert read(b"LOCUS       BARE\nCONTIG      join(A)\n//\n" + GENBANK) == [("BARE", "", "", ""), *read(GENBANK)]


def test_a_long_sequence_has_its_own_block(path):
    path.write_bytes(b">a\nMK\n>long\n" + b"W" * 2_000_000 + b"\n>b\nMK\n>c\nMK\n")
    fractions = []
    blocks = read_sequences(path, AMINO, block_residues=1000, progress=fractions.append)
    assert [block.starts.tolist() for block in blocks] == [[0, 2], [0, 2_000_000], [0, 2, 4]]
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.parametrize("title", [b"a", b"a " + b"description" * 50], ids=len)
def test_labels_alone_fill_blocks(path, title):
    count = 5_000_000 // (len(title) + 18)
    path.write_bytes((b">" + title + b"\n") * count)
    blocks = list(read_sequences(path, AMINO, block_residues=1 << 20))
    assert sum(map(len, blocks)) == count
    assert max(len(block.text) + block.starts.nbytes + block.text_starts.nbytes for block in blocks) < 1.3 * 2**20


def test_an_endless_record_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading, "LONGEST_RECORD", 1 << 20)
    with pytest.raises(InputError, match="longer than the limit of 1,048,576 bytes"):
        read(b">a\n" + b"M" * (1 << 21))


@pytest.mark.parametrize("bases", [b"ACGT", b"acgu", b"AAAAATTTTTCGN"])
@pytest.mark.parametrize("unknown", [0, 100_000])
def test_nucleotides_are_not_searched_as_protein(read, bases, unknown):
    content = b">contig\n" + b"N" * unknown + bytes(random.Random(1).choices(bases, k=70 + unknown // 10))
    with pytest.raises(InputError, match="holds nucleotide sequences"):
        read(content)
    assert len(read(content, DNA)) == 1


@pytest.mark.parametrize(
    "protein",
    [
        *("GATTACA", "A" * 500, "GAGAGS" * 100, "GA" * 99, "TCTGSTACTNCA" * 9, "N" * 99),
        *("M" + "GATGCT" * 30, "GATGCT" * 30 + "L", "GATGATGCTGNTGATGAT" * 10, "GATGCTGAT" * 20 + "K"),
    ],
)
def test_short_and_repetitive_proteins_are_proteins(read, protein):
    assert read(b">a\n" + protein.encode()) == [("a", "", "", protein)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (FASTA, {"alphabet": DNA}, "line 2: one has the amino acid 'L', but the models are of DNA"),
        (STOCKHOLM, {"alphabet": RNA}, "line 8: one has the amino acid 'q'"),
        (b"\n" + FASTA + b"MK?V\n", {}, r"line 8: two has '\?' in its sequence"),
        (FASTA * 20_000 + "M…K".encode(), {}, "line 120001: two has '…'"),
        (FASTA + b"\0\0\0", {}, r"line 7: two has '\\x00'"),
        (FASTA + b"> \nMK\n", {}, "line 7: a record has no name"),
        (b"MKVL\n" + FASTA, {}, "line 1: expected FASTA, .* but found 'MKVL'"),
        (EMBL[:-3], {}, "line 12: X2 is truncated"),
        (EMBL.replace(b"//\n", b"", 1), {}, "line 9: ONE_TEST is truncated"),
        (GENBANK.replace(b"//\n", b"", 1), {}, "line 14: ONE is truncated"),
        (GENBANK.replace(b"LOCUS       TWO", b"OCUS"), {}, "line 16: found 'ORIGIN' outside any record"),
        (EMBL + FASTA, {}, "line 14: found '>one first protein' outside any record"),
        (STOCKHOLM[:-3], {}, "line 16: the alignment is truncated"),
        (STOCKHOLM.replace(b"L_*", b"L"), {}, "line 14: one has 6 of the alignment's 8 columns"),
        (b"HMMER3/f\n", {}, "holds profile HMMs, not sequences; are the arguments swapped"),
        (b"@read\nACGT\n+\nIIII\n", {}, "holds FASTQ reads"),
        (b" 2 4\none MKVL\ntwo MKVL\n", {}, "holds a PHYLIP alignment, .* convert it to FASTA"),
        (FASTA.decode().encode("utf-16"), {}, "save it as UTF-8"),
        (FASTA, {"format": "genbank"}, "holds FASTA sequences, not GenBank records"),
        (FASTA, {"format": "selex"}, "'selex' is not a sequence format that can be read"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", value) if isinstance(value, str) else "",
)
def test_bad_input_is_named(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def fuzz(folder, rounds=2000):
    """However a file is cut into windows and blocks, it gives the same records or the same message."""
    warnings.simplefilter("ignore", InputWarning)
    rng, path = random.Random(11), Path(folder, "fuzzed")
    for _ in range(int(rounds)):
        sample = rng.choice(list(SAMPLES.values()))
        path.unlink(missing_ok=True)  # ext4 waits for the disk to replace a file
        path.write_bytes(sample + damaged(sample * 2, rng))
        outcomes = []
        for sequences._WINDOW_BYTES, limit in (1 << 16, 1000), (rng.randint(60, 300), rng.randint(1, 30)):
            try:
                outcomes.append(records(path, AMINO, limit))
            except InputError as error:
                outcomes.append(str(error).split("found")[0])
        assert outcomes[0] == outcomes[1], (path.read_bytes(), outcomes)
        print("refused" if isinstance(outcomes[0], str) else "read")


def test_damaged_files_are_read_or_refused_within_bounds(tmp_path):
    result = run_checked(fuzz, tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"read", "refused"}
