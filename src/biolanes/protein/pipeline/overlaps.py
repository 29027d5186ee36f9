"""The option best_per_region: of the domains that claim one region of a sequence, keeps the best."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from biolanes.protein.pipeline.tophits import Ranking, narrowed


class _Claim(NamedTuple):
    """A reported domain. The fields are in the order in which domains are sorted, best first."""

    log_p: float
    negated_score: float
    model: str
    first: int
    last: int
    sequence: int  # its index in its file
    ranking: int
    row: int  # in the domains of that ranking


def best_per_region(rankings: list[Ranking]) -> list[Ranking]:
    """Take the reported domains from the lowest P-value up, and drop those that clash with one already taken.

    Two clash if their alignments share more than half of the shorter one: neighbours often share a few residues. Ties
    go by score and then by the model's name, so that a search and a scan keep the same domains.
    """
    claims = []
    for number, ranking in enumerate(rankings):
        if len(ranking.domains):
            models, _ = ranking.model_and_sequence_labels()
            places = ranking.sequence_places()
            rows = zip(*ranking.domains.lists("hit log_p score ali_from ali_to"), strict=True)
            for row, (hit, log_p, score, first, last) in enumerate(rows):
                claims.append(_Claim(log_p, -score, models[hit].name, first, last, places[hit], number, row))
    kept = [np.zeros(len(ranking.domains), np.bool_) for ranking in rankings]
    taken: defaultdict[int, list[_Claim]] = defaultdict(list)
    for claim in sorted(claims):
        if not any(_clash(claim, other) for other in taken[claim.sequence]):
            taken[claim.sequence].append(claim)
            kept[claim.ranking][claim.row] = True
    return [ranking if rows.all() else narrowed(ranking, rows) for ranking, rows in zip(rankings, kept, strict=True)]


def _clash(one: _Claim, other: _Claim) -> bool:
    shared = min(one.last, other.last) - max(one.first, other.first) + 1
    return 2 * shared > min(one.last - one.first, other.last - other.first) + 1
