"""The final scores of hits and domains, after the correction for biased composition."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline.domains import Envelopes
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.kernels import optimal_accuracy as alignment
from biolanes.protein.pipeline.kernels import sums
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import COLUMN, DOMAIN, HIT, Label, SequenceBlock
from biolanes.protein.statistics import Floats, bits, null2_bias


class PackHits(NamedTuple):
    """What a pack's models found in a block, model by model. The tables are those of `Comparison`."""

    model: NDArray[np.int32]  # of each hit
    labels: list[Label]
    hits: NDArray[np.void]
    domains: NDArray[np.void]
    columns: NDArray[np.void]


def _sum_runs(values: Floats, first: NDArray[np.int64], end: NDArray[np.int64]) -> Floats:
    out = np.empty(len(first), np.float32)
    sums.sum_runs(len(out), values, first, end, out)
    return out


def _target_log_odds(candidates: Candidates, envelopes: Envelopes, candidate_of: NDArray[np.int64]) -> Floats:
    """Each whole target's log-odds under the second null model; they are 0 outside its regions."""
    first, last, _ = candidates.regions.T.astype(np.int64)
    following = np.where(
        np.diff(candidate_of, append=-1) == 0, np.roll(first, -1), candidates.pairs.length[candidate_of] + 1
    )
    out = np.empty(len(candidates.score), np.float32)
    runs = ragged.offsets(candidates.region_count)
    sums.sum_compensated(
        len(out), envelopes.found.corrections, envelopes.region_bounds, following - last - 1, runs, out
    )
    return out


def _with_flanks(score: Floats, length: NDArray[Any], covered: NDArray[Any]) -> Floats:
    """The score of envelopes that cover so many residues, with the rest of the target left to the flanks."""
    return (score + (length - covered) * statistics.log(statistics.stay_probability(length, 3))).astype(np.float32)


def _overlapping(envelopes: Envelopes, aligned: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each envelope starts inside the last aligned one of its region."""
    before = np.maximum.accumulate(np.append(-1, np.where(aligned, np.arange(len(aligned)), -1)))[:-1]
    inside = envelopes.first < (envelopes.first + envelopes.length)[before]
    return (before >= 0) & (envelopes.region[before] == envelopes.region) & inside


def _domain_table(envelopes: Envelopes, aligned: NDArray[np.bool_]) -> NDArray[np.void]:
    places = envelopes.found.places[aligned].T
    before = envelopes.first[aligned] - 1
    domains = np.zeros(len(before), DOMAIN)
    domains["env_from"] = before + 1
    domains["env_to"] = before + envelopes.length[aligned]
    domains["ali_from"] = before + places[alignment.FIRST]
    domains["ali_to"] = before + places[alignment.LAST]
    domains["hmm_from"] = places[alignment.FIRST_NODE]
    domains["hmm_to"] = places[alignment.LAST_NODE]
    domains["expected_correct"] = envelopes.found.expected_correct[aligned]
    domains["columns"] = places[alignment.COLUMNS]
    return domains


def _columns(envelopes: Envelopes, aligned: NDArray[np.bool_]) -> NDArray[np.void]:
    found = envelopes.found
    sizes = found.places[aligned, alignment.COLUMNS]
    bounds = ragged.offsets(sizes)
    columns = np.empty((bounds[-1], 3), np.uint8)
    sums.copy_runs(len(sizes), found.columns, found.column_end[aligned] - sizes, bounds, columns)
    return columns.ravel().view(COLUMN)


def score_hits(
    pack: ProfilePack,
    block: SequenceBlock,
    candidates: Candidates,
    envelopes: Envelopes,
    *,
    null2: bool,
    alignments: bool,
) -> PackHits:
    """A hit's score is that of the whole target or the sum of its good envelopes, whichever is higher."""
    pairs = candidates.pairs
    count = len(candidates.score)
    null = statistics.null_score(pairs.length)
    tau = pack.calibration.forward_tau[pairs.model]
    slope = pack.calibration.forward_lambda[pairs.model]
    aligned = envelopes.found.places[:, alignment.COLUMNS] > 0
    candidate_of = np.repeat(np.arange(count), candidates.region_count)
    owners = candidate_of[envelopes.region]
    owner = owners[aligned]
    region = envelopes.region[aligned]
    length = envelopes.length[aligned]

    def bias(log_odds: Floats) -> Floats:
        return null2_bias(log_odds) if null2 else np.zeros_like(log_odds)

    domains = _domain_table(envelopes, aligned)
    score = envelopes.found.score[aligned]
    first = envelopes.region_bounds[region] + domains["env_from"] - candidates.regions[region, 0]
    log_odds = _sum_runs(envelopes.found.corrections, first, first + length)
    domains["bias"] = bias(log_odds)
    domains["score"] = bits(_with_flanks(score, pairs.length[owner], length), null[owner] + domains["bias"])
    domains["log_p"] = statistics.log_p(domains["score"], tau[owner], slope[owner])

    hits = np.zeros(count, HIT)
    good = score > (log_odds if null2 else 0)
    hits["domains"] = np.bincount(owner, minlength=count)
    covered = np.bincount(owner, length * good, count)
    bounds = ragged.offsets(hits["domains"])
    summed, summed_log_odds = (_sum_runs(np.where(good, x, 0), bounds[:-1], bounds[1:]) for x in (score, log_odds))
    summed = _with_flanks(summed, pairs.length, covered)
    by_target = bits(candidates.score, null + bias(_target_log_odds(candidates, envelopes, candidate_of)))
    by_domains = bits(summed, null + bias(summed_log_odds))
    better = (covered > 0) & (by_domains > by_target)
    hits["score"] = np.where(better, by_domains, by_target)
    hits["uncorrected"] = bits(np.where(better, summed, candidates.score), null)
    hits["log_p"] = statistics.log_p(hits["score"], tau, slope)

    hits["target"] = pairs.target + np.int64(block.first)
    hits["length"] = pairs.length
    hits["expected"] = candidates.expected
    hits["regions"] = candidates.region_count
    hits["clustered"] = np.bincount(candidate_of, candidates.regions[:, 2], count)
    hits["envelopes"] = np.bincount(owners, minlength=count)
    hits["overlaps"] = np.bincount(owners, _overlapping(envelopes, aligned), count)
    kept = hits["domains"] > 0
    columns = _columns(envelopes, aligned) if alignments else np.empty(0, COLUMN)
    return PackHits(
        pairs.model[kept], [block.label(t) for t in pairs.target[kept].tolist()], hits[kept], domains, columns
    )
