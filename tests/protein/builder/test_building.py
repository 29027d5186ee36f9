import doctest
import gzip
import random

import numpy as np
import pytest
from scipy.special import gammaln, softmax

from biolanes import InputError, protein
from biolanes.protein.alphabet import AMINO
from biolanes.protein.builder.estimation import Parameters, probabilities
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.priors import prior_of
from tests.cli.building import family, fasta, stockholm
from tests.cli.commands import EXAMPLES
from tests.protein.formats.damage import damaged

ROWS = family(1, odd="X")
TEXTS = {
    "in.sto": stockholm(ROWS, "in", "#=GC RF " + "x" * 50),
    "in.afa": fasta(ROWS),
    "in.a2m": fasta(ROWS),
    "in.aln": "CLUSTAL W\n\n" + "".join(f"{name} {row}\n" for name, row in ROWS.items()),
}


@pytest.mark.parametrize("nodes", [1, 7, 9, 33])
def test_match_emissions_are_the_mixtures_posterior_means(nodes, target):
    rng = np.random.default_rng(nodes)
    counts = rng.dirichlet(np.full(20, 0.1), nodes + 1) * 10 ** rng.uniform(-3, 6, (nodes + 1, 1))
    counts = counts.astype(np.float32)
    found = probabilities(Parameters(counts, counts, counts[:, :7]), AMINO, BuilderOptions()).match[1:]
    prior = prior_of(AMINO, False).match
    padded = counts[1:, None] + prior.alphas
    shares = softmax(prior.logs + gammaln(padded).sum(axis=2) - gammaln(padded.sum(axis=2)), axis=1)
    assert found == pytest.approx((shares[..., None] * padded / padded.sum(axis=2, keepdims=True)).sum(axis=1), 1e-6)


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
@pytest.mark.parametrize("name", TEXTS)
def test_every_format_as_people_save_it_gives_one_model(tmp_path, name):
    (tmp_path / "clean.sto").write_text(stockholm(ROWS))
    (clean,), text = protein.build(tmp_path / "clean.sto"), TEXTS[name].encode()
    for saved in (
        text.replace(b"\n", b"\r\n"),
        text.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + text.rstrip(),
        b"My alignment, version 2\n\n" + text.replace(b"\n", b" \n\n"),
        gzip.compress(text),
    ):
        (tmp_path / name).write_bytes(saved)
        (model,) = protein.build(tmp_path / name)
        assert (model.name, model.checksum, model.calibration) == ("in", clean.checksum, clean.calibration)
        assert (model.match == clean.match).all()


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
@pytest.mark.parametrize("name", TEXTS)
def test_a_damaged_alignment_gives_a_sound_model_or_a_message(tmp_path, name):
    rng, built = random.Random(name), 0
    for _ in range(100):
        (tmp_path / name).write_bytes(damaged(TEXTS[name].encode(), rng))
        try:
            models = protein.build(tmp_path / name, threads=1, hand=name == "in.a2m")
        except InputError as error:
            message = str(error)
        else:
            message, built = name, built + 1
            assert all(np.allclose(m.match.sum(axis=1), 1) and np.isfinite(m.calibration).all() for m in models)
        assert name in message
    assert built


def test_options_are_checked():
    with pytest.raises(TypeError, match="no option 'symfrak'"):
        protein.build("-", symfrak=0.3)
    with pytest.raises(TypeError, match="no option 'wgsc'"):
        protein.phmmer({}, {}, wgsc=True)
    with pytest.raises(InputError, match="number of rounds"):
        protein.jackhmmer({"a": "MKV"}, {"a": "MKV"}, N=0)


@pytest.mark.parametrize("page", ["hmmbuild", "phmmer"])
def test_the_manual(page, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    failed, attempted = doctest.testfile(f"docs/{page}.md", module_relative=False)
    assert attempted
    assert not failed
