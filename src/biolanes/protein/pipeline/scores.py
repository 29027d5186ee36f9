"""The final bit scores and P-values of hits and domains, after the null2 correction (Eddy 2011)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline.domains import Envelopes
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.kernels import sums
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import COLUMN, DOMAIN, HIT, Column, Label, SequenceBlock
from biolanes.protein.statistics import Floats, bits, null2_bias


class PackHits(NamedTuple):
    """The hits of a pack's models in a block, model by model. The tables are those of `Comparison`."""

    model: NDArray[np.int32]  # of each hit
    labels: list[Label]
    hits: NDArray[np.void]
    domains: NDArray[np.void]
    columns: NDArray[np.void]


def _sum_runs(values: Floats, first: NDArray[np.int64], end: NDArray[np.int64]) -> Floats:
    out = np.empty(len(first), np.float32)
    sums.sum_runs(len(out), values, first, end, out)
    return out


def _target_log_odds(candidates: Candidates, envelopes: Envelopes) -> Floats:
    """Each whole target's log-odds under null2. Residues outside its regions add 0."""
    regions = candidates.regions
    candidate_of = regions["candidate"]
    has_next = np.diff(candidate_of, append=-1) == 0
    next_first = np.where(has_next, np.roll(regions["first"], -1), candidates.pairs.length[candidate_of] + 1)
    zeros_after = (next_first - regions["last"] - 1).astype(np.int64)
    runs = ragged.offsets(candidates.region_count)
    out = np.empty(len(candidates.score), np.float32)
    sums.sum_compensated(len(out), envelopes.alignments.corrections, envelopes.region_bounds, zeros_after, runs, out)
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
    """The aligned envelopes as domains, as yet without their scores."""
    coordinates = envelopes.alignments.coordinates[aligned]
    before = envelopes.first[aligned] - 1
    domains = np.zeros(len(before), DOMAIN)
    domains["env_from"] = before + 1
    domains["env_to"] = before + envelopes.length[aligned]
    domains["ali_from"] = before + coordinates["ali_from"]
    domains["ali_to"] = before + coordinates["ali_to"]
    domains["hmm_from"] = coordinates["hmm_from"]
    domains["hmm_to"] = coordinates["hmm_to"]
    domains["expected_correct"] = envelopes.alignments.expected_correct[aligned]
    domains["columns"] = coordinates["columns"]
    return domains


def _columns(envelopes: Envelopes, aligned: NDArray[np.bool_]) -> NDArray[np.void]:
    """The columns of the alignments, end to end."""
    alignments = envelopes.alignments
    sizes = alignments.coordinates["columns"][aligned]
    bounds = ragged.offsets(sizes)
    columns = np.empty(bounds[-1], Column)
    sums.copy_columns(len(sizes), alignments.columns, alignments.column_end[aligned] - sizes, bounds, columns)
    return columns


def _hit_table(
    block: SequenceBlock,
    candidates: Candidates,
    envelopes: Envelopes,
    aligned: NDArray[np.bool_],
) -> NDArray[np.void]:
    """A hit for each candidate, with the counts of HMMER's domain definition and as yet without its scores."""
    count = len(candidates.score)
    candidate_of = candidates.regions["candidate"]
    owners = candidate_of[envelopes.region]
    hits = np.zeros(count, HIT)
    hits["target"] = candidates.pairs.target + np.int64(block.first)
    hits["length"] = candidates.pairs.length
    hits["expected"] = candidates.expected
    hits["regions"] = candidates.region_count
    hits["clustered"] = np.bincount(candidate_of, candidates.regions["is_multidomain"], count)
    hits["overlaps"] = np.bincount(owners, _overlapping(envelopes, aligned), count)
    hits["envelopes"] = np.bincount(owners, minlength=count)
    hits["domains"] = np.bincount(owners[aligned], minlength=count)
    return hits


def score_hits(
    pack: ProfilePack,
    block: SequenceBlock,
    candidates: Candidates,
    envelopes: Envelopes,
    *,
    null2: bool,
    alignments: bool,
) -> PackHits:
    """A hit's score is that of the whole target, or the sum of its envelopes that beat null2, whichever is higher."""

    def bias(log_odds: Floats) -> Floats:
        return null2_bias(log_odds) if null2 else np.zeros_like(log_odds)

    pairs = candidates.pairs
    null = statistics.null_score(pairs.length)
    tau = pack.calibration.forward_tau[pairs.model]
    slope = pack.calibration.forward_lambda[pairs.model]
    aligned = envelopes.alignments.coordinates["columns"] > 0

    domains = _domain_table(envelopes, aligned)
    region = envelopes.region[aligned]
    owner = candidates.regions["candidate"][region]
    length = envelopes.length[aligned]
    score = envelopes.alignments.score[aligned]
    first = envelopes.region_bounds[region] + domains["env_from"] - candidates.regions["first"][region]
    log_odds = _sum_runs(envelopes.alignments.corrections, first, first + length)
    domains["bias"] = bias(log_odds)
    domains["score"] = bits(_with_flanks(score, pairs.length[owner], length), null[owner] + domains["bias"])
    domains["log_p"] = statistics.log_p(domains["score"], tau[owner], slope[owner])

    hits = _hit_table(block, candidates, envelopes, aligned)
    good = score > (log_odds if null2 else 0)
    covered = np.bincount(owner, length * good, len(hits))
    bounds = ragged.offsets(hits["domains"])
    summed = _with_flanks(_sum_runs(np.where(good, score, 0), bounds[:-1], bounds[1:]), pairs.length, covered)
    summed_log_odds = _sum_runs(np.where(good, log_odds, 0), bounds[:-1], bounds[1:])
    by_target = bits(candidates.score, null + bias(_target_log_odds(candidates, envelopes)))
    by_domains = bits(summed, null + bias(summed_log_odds))
    better = (covered > 0) & (by_domains > by_target)
    hits["score"] = np.where(better, by_domains, by_target)
    hits["uncorrected"] = bits(np.where(better, summed, candidates.score), null)
    hits["log_p"] = statistics.log_p(hits["score"], tau, slope)

    kept = hits["domains"] > 0
    labels = [block.label(target) for target in pairs.target[kept].tolist()]
    columns: NDArray[Any] = _columns(envelopes, aligned) if alignments else np.empty(0, COLUMN)
    return PackHits(pairs.model[kept], labels, hits[kept], domains, columns)
