import math

import numpy as np
import pyhmmer
import pytest

from biolanes.protein.formats.calibration import calibrate
from biolanes.protein.formats.models import read_models
from biolanes.protein.records import Calibration
from tests.protein.formats.test_models import RRM, built, converted


def local_scores(model, block, add):
    """Plan 7's multihit local score in nats: Forward if `add` is logaddexp, and Viterbi if it is maximum."""
    residues = block.residues[: block.starts[-1]].reshape(len(block), -1)
    length = residues.shape[1]
    probabilities = model.transitions.astype(float)
    occupancy = [probabilities[0, :2].sum()]
    for mm, mi, _, _, _, dm, _ in probabilities[1:-1]:
        occupancy.append(occupancy[-1] * (mm + mi) + (1 - occupancy[-1]) * dm)
    entry = np.log(occupancy / np.dot(occupancy, np.arange(model.nodes, 0, -1)))[:, None]
    mm, mi, md, im, ii, dm, dd = np.log(probabilities[1:-1]).T[:, :, None]
    emission = np.log(model.match[1:] / model.alphabet.background)
    loop, move = math.log(length / (length + 3)), math.log(3 / (length + 3))
    match, insert, delete = np.full((3, model.nodes, len(block)), -np.inf)
    cost = 0
    if add is np.maximum:  # the Viterbi filter's loops are free, and it takes off what they would cost at most
        loop, cost = 0, 3
    flank = np.full(len(block), -np.inf)  # C and J, which are equal
    for position, column in enumerate(residues.T):
        arriving = entry + add(position * loop, flank) + move
        arriving[1:] = add.reduce([arriving[1:], match[:-1] + mm, insert[:-1] + im, delete[:-1] + dm])
        insert[:-1] = add(match[:-1] + mi, insert[:-1] + ii)
        match = arriving + emission[:, column]
        for node in range(model.nodes - 1):
            delete[node + 1] = add(match[node] + md[node], delete[node] + dd[node])
        flank = add(flank + loop, add.reduce(add(match, delete)) + math.log(0.5))
    return (flank + move - cost).astype(np.float32)


@pytest.mark.parametrize("alphabet", ["amino", "dna"])
def test_a_hmmer2_model_gets_the_calibration_that_hmmer_gives_it(tmp_path, alphabet):
    path = tmp_path / "old.hmm"
    path.write_bytes(RRM if alphabet == "amino" else built(tmp_path, "dna", "ACGT").read_bytes())
    path.write_bytes(converted(path, "2"))
    (model,) = read_models(path)
    with pyhmmer.plan7.HMMFile(path) as file:
        peer = file.read()

    def msv(block):
        profile = peer.to_profile(L=200).to_optimized()
        rows = block.residues[: block.starts[-1]].reshape(len(block), -1)
        sequences = (pyhmmer.easel.DigitalSequence(peer.alphabet, sequence=row.tobytes()) for row in rows)
        return np.array([profile.msv_filter(sequence) for sequence in sequences], np.float32)

    found = calibrate(
        model,
        msv,
        lambda block: local_scores(model, block, np.maximum),
        lambda block: local_scores(model, block, np.logaddexp),
    ).calibration
    expected = Calibration(*peer.evalue_parameters.as_vector())
    assert (found.msv_mu, found.msv_lambda) == (expected.msv_mu, expected.msv_lambda)
    assert found.viterbi_lambda == found.forward_lambda == found.msv_lambda
    assert found.forward_tau == pytest.approx(expected.forward_tau, abs=1e-4)
    assert found.viterbi_mu == pytest.approx(expected.viterbi_mu, abs=0.01)  # the filter rounds its scores
