import pytest

from biolanes import flow, protein
from biolanes.protein.formats.msa import writing
from biolanes.protein.formats.msa.writing import WRITERS
from biolanes.protein.pipeline import msa
from biolanes.protein.programs import hmmalign
from tests.cli.building import assert_same_files, biolanes, family, fasta, stockholm
from tests.cli.commands import MODELS, hmmer, model_text, proteins


@pytest.fixture
def kinase(tmp_path):
    """A model, and proteins with and without its domain."""
    (tmp_path / "model.hmm").write_text(model_text("Pkinase"))
    short = {name: letters for name, letters in proteins().items() if len(letters) < 600}
    odd = {"one a description": "W", "empty": "", "odd": "MKXBZJUO*GEGSFGKVYLA*RHKETGELVAIKIL*"}
    (tmp_path / "in.fa").write_text(fasta(dict(list(short.items())[::12]) | odd))
    return tmp_path / "model.hmm", tmp_path / "in.fa"


@pytest.mark.parametrize(
    "options", [*(f"--outformat {name}" for name in WRITERS if name != "a3m"), "--trim --amino --informat fasta"]
)
def test_the_alignment_is_hmmers(tmp_path, kinase, options):
    assert_same_files(tmp_path, "hmmalign", *options.split(), "-o", "out", *kinase)


@pytest.mark.parametrize("options", ["", "--trim"])
@pytest.mark.parametrize("residues", ["ACDEFGHIKLMNPQRSTVWY", "ACGT"])
def test_the_source_alignment_and_its_mask(tmp_path, residues, options):
    rows = family(2, residues=residues, odd="N")
    (tmp_path / "seed.sto").write_text(stockholm(rows, "seed", "#=GS row1 DE kept", "#=GC MM " + "....m" * 10))
    (tmp_path / "in.fa").write_text(fasta({name: "CA" + row.replace("-", "") + "AC" for name, row in rows.items()}))
    hmmer("hmmbuild", tmp_path / "seed.hmm", tmp_path / "seed.sto")
    arguments = "--mapali", "../seed.sto", "../seed.hmm", "../in.fa"
    assert_same_files(tmp_path, "hmmalign", *options.split(), "-o", "out", *arguments)


def test_several_strong_domains_are_aligned_in_logarithms(tmp_path, kinase, monkeypatch):
    from biolanes.protein.pipeline.kernels import log_space

    lengths, real = [], log_space.find_posteriors
    monkeypatch.setattr(log_space, "find_posteriors", lambda *given: lengths.append(len(given[1])) or real(*given))
    strong = protein.read_models(kinase[0])[0].consensus.upper()
    rows = {"second": strong[:170] + "GSGSGS" + strong + "KK", "third": strong[60:] + strong[:200] + "PP" + strong}
    kinase[1].write_text(fasta(rows))
    theirs = hmmer("hmmalign", "--outformat", "pfam", *kinase).decode().split("\n")
    ours = protein.align(*kinase, threads=1)
    assert lengths
    assert ours.rows == [line.split()[1] for line in theirs if line.startswith(tuple(rows))]
    levels = "".join(line.split()[3] for line in theirs if line.startswith("#=GR")).encode()
    assert sum(a == b for a, b in zip(levels, ours.posteriors.tobytes(), strict=True)) > 0.99 * len(levels)


def test_a_domain_that_follows_one_of_about_110_bits(tmp_path, kinase):
    """The left flank is then a subnormal number, and the second domain's posteriors rest on it."""
    strong = protein.read_models(kinase[0])[0].consensus.upper()
    kinase[1].write_text(
        fasta({f"s{size}": strong[:size] + "GSGSGS" * 5 + strong[: size + 4] for size in range(78, 116, 2)})
    )
    assert_same_files(tmp_path, "hmmalign", "-o", "out", *kinase)


def test_a_sequence_that_cannot_match_stays_in_the_flank(kinase):
    assert protein.align(kinase[0], {"stops": "***"}).rows[0].rstrip("-") == "***"


def test_bad_input_is_named(tmp_path, kinase, monkeypatch):
    model, sequences = kinase
    (tmp_path / "other.sto").write_text(stockholm(family(1)))
    for arguments, cause in (
        ((MODELS, sequences), "models, not one"),
        ((sequences, model), "are the arguments swapped?"),
        (("--dna", model, sequences), "has the amino alphabet"),
        (("--outformat", "msf", model, sequences), "'msf' is not an alignment format"),
        (("--mapali", tmp_path / "other.sto", model, sequences), "is not the alignment that model Pkinase was built"),
        (("-o", sequences, model, sequences), "would overwrite the input"),
    ):
        status, errors = biolanes("hmmalign", *arguments)
        assert (status, cause in errors) == (1, True), errors
    monkeypatch.setattr(hmmalign, "MOST_CELLS", 26_000)
    assert "more than the limit of 100 residues" in biolanes("hmmalign", model, sequences)[1]


def test_no_sequences_give_no_alignment_and_a_warning(tmp_path, kinase):
    kinase[1].write_text("")
    status, errors = biolanes("hmmalign", "-o", tmp_path / "out", *kinase)
    assert (status, "holds no sequences" in errors, (tmp_path / "out").read_text()) == (0, True, "")


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_threads_write_their_own_pieces_after_what_a_file_holds(tmp_path, kinase, monkeypatch, mode):
    expected = b"".join(WRITERS["stockholm"](protein.align(*kinase, threads=1)))
    monkeypatch.setattr(hmmalign, "_FIRST_SEQUENCES", 5)
    monkeypatch.setattr(msa, "_ROWS_PER_RUN", 3)
    monkeypatch.setattr(writing.stockholm, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(writing.stockholm, "_SECONDS_PER_BYTE", 1)
    with flow.Runtime(threads=4), open(tmp_path / "out", mode) as stream:
        stream.write(b"before\n")
        writing.write_to(stream, protein.align(*kinase), "stockholm")
        stream.write(b"after\n")
    assert (tmp_path / "out").read_bytes() == b"before\n" + expected + b"after\n"
