"""What pyhmmer's users bring and expect: its objects, a database in memory, hits query by query, and tables."""

import io
import pickle
from pathlib import Path

import pytest

from biolanes import InputError, protein

pyhmmer = pytest.importorskip("pyhmmer")

MODELS, PROTEINS = (Path(__file__).parents[3] / "examples" / name for name in ("models.hmm", "proteins.fa"))


def their_models():
    with pyhmmer.plan7.HMMFile(MODELS) as file:
        return list(file)


def their_sequences(digital=True):
    with pyhmmer.easel.SequenceFile(PROTEINS, digital=digital) as file:
        return file.read_block()


def text_of(hits, *arguments, **options):
    stream = io.BytesIO()
    hits.write(stream, *arguments, **options)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["targets", "domains", "pfam"])
def test_each_models_table_is_pyhmmers(format):
    models = their_models()
    sequences = their_sequences()
    sequences[0].accession = "P1"
    theirs = list(pyhmmer.hmmsearch(models, sequences, cpus=1))
    for ours in protein.search_each(models, sequences), protein.search(models, sequences).by_query():
        for our, their in zip(ours, theirs, strict=True):
            assert (our.query, len(our.sequences)) == (their.query.name, len(their.reported))
            assert text_of(our, format).split() == text_of(their, format=format).split()


def test_every_form_of_a_database_gives_the_files_hits():
    expected = text_of(protein.search(MODELS, PROTEINS), "domtblout")
    loaded = protein.read_database(PROTEINS)
    with pyhmmer.easel.SequenceFile(PROTEINS) as file, pyhmmer.plan7.HMMFile(MODELS) as models:
        assert text_of(protein.search(models, file), "domtblout") == expected
    for sequences in loaded, loaded, their_sequences(digital=False), protein.read_database(their_sequences()):
        assert text_of(protein.search(MODELS, sequences), "domtblout") == expected


def test_a_scan_is_split_by_query_and_written(tmp_path):
    hits = pickle.loads(pickle.dumps(protein.scan(their_models(), their_sequences())))
    each = list(hits.by_query())
    assert [part.query for part in each] == [sequence.name for sequence in their_sequences()]
    assert all(set(part.domains.query) <= {part.query} for part in each)
    hits.write(tmp_path / "table", "domtblout", header=False)
    assert (tmp_path / "table").read_bytes() == b"".join(text_of(part, "domains", header=False) for part in each)


def test_other_calls_take_one_model_or_sequence():
    sequences = their_sequences()
    assert protein.phmmer(sequences[3], sequences).sequences.target[0] == sequences[3].name
    assert protein.align(their_models()[0], sequences[:2]).names == [each.name for each in sequences[:2]]


def test_what_is_refused():
    dna = pyhmmer.easel.TextSequence(name="d", sequence="ACGT").digitize(pyhmmer.easel.Alphabet.dna())
    with pytest.raises(InputError, match="d does not have the amino alphabet"):
        protein.search(MODELS, [dna])
    with pytest.raises(InputError, match="were read as DNA"):
        protein.search(MODELS, protein.read_database([dna], alphabet="dna"))
    with pytest.raises(TypeError, match="not OptimizedProfile"):
        protein.search(their_models()[0].to_profile().to_optimized(), PROTEINS)


def test_a_loop_over_hits_and_their_domains_is_pyhmmers():
    (theirs,) = pyhmmer.hmmsearch(their_models()[1], their_sequences(), cpus=1)
    ours = protein.search(their_models()[1], their_sequences())
    expected = [(hit.name, [each.env_from for each in hit.domains.reported]) for hit in theirs.reported]
    assert len(ours) == len(expected) > 2
    for hits in ours, ours[:], [ours[row - len(ours)] for row in range(len(ours))]:
        assert [(hit.target, [each.env_from for each in hit.domains]) for hit in hits] == expected
    assert [each.score for each in ours.domains] == ours.domains.score.tolist()


@pytest.mark.parametrize("call", [protein.search, protein.scan])
def test_each_hit_has_its_own_domains_after_overlaps_are_dropped(call):
    hits = call([MODELS, str(MODELS)], PROTEINS, best_per_region=True, domE=1e-3)
    pairs = [((hit.query, hit.target), (each.query, each.target)) for hit in hits for each in hit.domains]
    assert len(pairs) == len(hits.domains) > 100
    assert all(hit == domain for hit, domain in pairs)


def test_a_list_of_paths_is_their_models_in_order():
    once = protein.search(MODELS, PROTEINS).domains.score.tolist()
    assert protein.search([MODELS, str(MODELS)], PROTEINS).domains.score.tolist() == 2 * once


@pytest.mark.parametrize("digital", [False, True])
def test_build_takes_pyhmmers_alignments(tmp_path, digital):
    (tmp_path / "a.sto").write_text("# STOCKHOLM 1.0\n#=GF ID own\na MKVLEF-W\nb MRVLEYAW\n#=GC RF xxxxx..x\n//\n")
    (expected,) = protein.build(tmp_path / "a.sto", hand=True)
    with pyhmmer.easel.MSAFile(
        tmp_path / "a.sto", digital=digital, alphabet=their_models()[0].alphabet if digital else None
    ) as file:
        alignment = file.read()
    for given in alignment, [alignment]:
        (model,) = protein.build(given, hand=True)
        assert (model.name, model.nodes, model.match.tolist()) == ("own", 6, expected.match.tolist())


@pytest.mark.parametrize("call", [protein.search, protein.scan, protein.jackhmmer])
def test_pyhmmers_keywords_are_answered_with_ours(call):
    with pytest.raises(TypeError, match=r"for pyhmmer's cpus, use threads=; the options are .*threads"):
        call(MODELS, PROTEINS, cpus=2)
